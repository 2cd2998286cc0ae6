"""A fitted localizer, applied to blocks of decoded images."""

import dataclasses
from typing import Any

import jax
import numpy as np

from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.localization.crop import crop
from jaxlesion.localization.localizer import Lesions, Localizer, Stem, locate
from jaxlesion.model.scorer import map_chunks
from jaxlesion.runtime.programs import stored_jit


@dataclasses.dataclass(frozen=True)
class Localization:
    """What a model keeps of the config's `localize` section."""

    backbone: Backbone
    network: str
    stages: int
    context: bool
    margin: float
    contour_steps: int
    crop: bool
    detail: int

    @property
    def localizer(self) -> Localizer:
        return Localizer(
            Stem(self.backbone, self.stages),
            margin=self.margin,
            contour_steps=self.contour_steps,
            context=self.context,
        )

    @property
    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)[1:]}

    def locate(self, variables: Variables, pixels: np.ndarray) -> Lesions:
        return Lesions(*map_chunks(stored_jit(_locate, self), (variables,), pixels))


def _locate(localization: Localization, variables: Variables, pixels: jax.Array) -> tuple:
    return tuple(locate(localization.localizer, variables, pixels))


def _crop(size: int, pixels: jax.Array, boxes: jax.Array) -> jax.Array:
    return crop(pixels, boxes, size)


def crops(pixels: np.ndarray, boxes: np.ndarray, size: int) -> np.ndarray:
    return map_chunks(stored_jit(_crop, size), (), pixels, boxes)
