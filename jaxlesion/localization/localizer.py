"""From images to lesions: fusion, log stretch, opening, Otsu's threshold, active contour and box."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp

from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.localization import contour, fusion
from jaxlesion.localization.crop import bounding_boxes
from jaxlesion.localization.filters import opening, resize
from jaxlesion.localization.levels import log_stretch, otsu, rescale
from jaxlesion.runtime.precision import float32_jit

# The stem sees at most the paper's 256 pixels, and a multiple of its largest stride, so that its maps align.
LARGEST, STRIDE = 256, 16
# The side of the fused image, and of every picture after it.
SIDE = 64
OPENING_RADIUS = 1
# Below these ranges, of an image's grey levels and of its fused image, stretching would only show noise.
BLANK, FAINT = 4, 0.1


@dataclasses.dataclass(frozen=True)
class Stem:
    """The first `stages` stages of a backbone, as a `Localizer` takes them."""

    backbone: Backbone
    stages: int

    def __call__(self, variables: Variables, images: jax.Array) -> list[jax.Array]:
        return self.backbone.maps(variables, images, self.stages)

    def own(self, variables: Variables) -> Variables:
        return self.backbone.own(variables, self.stages)


@dataclasses.dataclass(frozen=True)
class Localizer:
    """`stem` maps its variables and pixels in [0, 255], `[B, S, S, 3]`, to maps `[B, h, w, C]`.

    `margin` is the share of the lesion's box that is added on each side. Without `context` the fusion network
    sees each pixel's own maps only, as in the paper.
    """

    stem: Callable[[Variables, jax.Array], Sequence[jax.Array]]
    margin: float = 0.1
    contour_steps: int = 10
    context: bool = True


class Lesions(NamedTuple):
    """Where `fallback` `[B]` holds, no lesion was found, and the other two cover the whole image.

    `field` `[B, h, w]` is positive inside the lesion, and smooth: resize it first, then compare it with 0.
    `boxes` `[B, 4]` holds top, left, bottom and right as fractions of the image, margin included.
    """

    field: jax.Array
    boxes: jax.Array
    fallback: jax.Array


def fusion_inputs(localizer: Localizer, stem_variables: Variables, images: jax.Array) -> list[jax.Array]:
    images = resize(images, min(-(-images.shape[1] // STRIDE) * STRIDE, LARGEST))
    return fusion.inputs(images, localizer.stem(stem_variables, images))


def fuse(localizer: Localizer, variables: Variables, images: jax.Array) -> jax.Array:
    """The fused image, `[B, SIDE, SIDE]`."""
    levels = fusion_inputs(localizer, variables["stem"], images)
    return resize(cast(jax.Array, fusion.Fusion(localizer.context).apply(variables["fusion"], levels)), SIDE)


def refine(localizer: Localizer, fused: jax.Array) -> dict[str, jax.Array]:
    """The steps that need no network. The last two pictures are fields, positive inside."""
    stretched = log_stretch(fused)
    opened = opening(stretched, OPENING_RADIUS)
    cut = opened - otsu(opened)
    outlined = contour.evolve(rescale(fused), cut, localizer.contour_steps)
    # A plain dict would come out of `jit` in alphabetical order.
    return collections.OrderedDict(
        fused=fused, stretched=stretched, opened=opened, otsu=cut, contour=outlined
    )


def decide(localizer: Localizer, images: jax.Array, pictures: dict[str, jax.Array]) -> Lesions:
    inside = pictures["contour"] > 0
    blank = jnp.ptp(images, (1, 2)).max(1) < BLANK
    faint = jnp.ptp(pictures["fused"], (1, 2)) < FAINT
    fallback = blank | faint | ~inside.any((1, 2)) | inside.all((1, 2))
    field = jnp.where(fallback[:, None, None], 1, pictures["contour"])
    return Lesions(field, bounding_boxes(field > 0, localizer.margin), fallback)


@functools.partial(float32_jit, static_argnums=0)
def steps(localizer: Localizer, variables: Variables, images: jax.Array) -> dict[str, jax.Array]:
    """The picture after each step, `[B, SIDE, SIDE]`, for uint8 `[B, S, S, 3]`."""
    return refine(localizer, fuse(localizer, variables, images))


@functools.partial(float32_jit, static_argnums=0)
def locate(localizer: Localizer, variables: Variables, images: jax.Array) -> Lesions:
    """The lesion in each of uint8 `[B, S, S, 3]`. No image affects another's result."""
    return decide(localizer, images, steps(localizer, variables, images))
