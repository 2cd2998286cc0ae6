"""What a model is made of: its members, and what was fitted on each split."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlesion.backbones import catalog
from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.errors import InputError
from jaxlesion.methods.head import Head
from jaxlesion.posterior.metadata import LikelihoodRatios
from jaxlesion.posterior.ood import Detector
from jaxlesion.posterior.probabilities import Posterior
from jaxlesion.runtime import mesh, plugins
from jaxlesion.runtime.tensors import fingerprint

# The same images at several sizes: uint8 `[n, size, size, 3]`, by size.
Block = dict[int, Any]


@dataclasses.dataclass(frozen=True)
class Member:
    """`network` is as `config.members` names it."""

    network: str
    backbone: Backbone

    @property
    def size(self) -> int:
        return self.backbone.size


@dataclasses.dataclass(frozen=True, eq=False)
class Weights:
    """Those of each member by name, and the localizer's."""

    members: dict[str, Variables]
    localizer: Variables = dataclasses.field(default_factory=dict)
    _copied: dict[str, Variables] = dataclasses.field(default_factory=dict, init=False, repr=False)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Of the members."""
        return fingerprint(self.members)

    def on_device(self, name: str) -> Variables:
        """A member's. Each is copied on first use, since early stopping may never ask it."""
        if name not in self._copied:
            self._copied[name] = mesh.replicated(self.members[name], local=True)
        return self._copied[name]

    @functools.cached_property
    def localizer_on_device(self) -> Variables:
        return mesh.replicated(self.localizer, local=True)


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """What was fitted on one split.

    Attributes:
        heads: by method.
        method: the one that it predicts by.
        posteriors: by `Model.modes`.
        trained: the perceptual hashes of the training images.
    """

    weights: Weights
    heads: dict[str, Head] = dataclasses.field(default_factory=dict)
    method: str = ""
    posteriors: dict[str, Posterior] = dataclasses.field(default_factory=dict)
    ood: Detector | None = None
    trained: np.ndarray | None = None
    metadata: LikelihoodRatios | None = None

    @property
    def head(self) -> Head:
        return self.heads[self.method]


def find_backbone(network: str, *, download: bool = True) -> Backbone:
    """One of ours, `timm/NAME`, or the user's `FILE.py:NAME`."""
    if not plugins.is_reference(network):
        return catalog.find(network, download=download)
    if not isinstance(found := plugins.load(network), Backbone):
        raise InputError(f"{network} is not a backbone. Make it jaxlesion.Backbone(module).")
    return dataclasses.replace(found, name=network, fingerprint=plugins.fingerprint(network))


def decoded_sizes(size: int, members: Sequence[Member], crop_detail: int) -> tuple[int, ...]:
    """The sizes of a block. Crops come from a larger copy, so that a small lesion keeps its detail."""
    seen = [size * crop_detail, members[0].size] if crop_detail else [member.size for member in members]
    return tuple(dict.fromkeys([size, *seen]))


def stack(images: Sequence[Block]) -> Block:
    return {size: np.stack([image[size] for image in images]) for size in images[0]}
