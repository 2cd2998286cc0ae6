"""Weights drawn from a seed, for work that needs no download: timing, and comparing with a reference."""

import zlib

import numpy as np
from flax import traverse_util

from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.classifier import with_new_head


def seeded_variables(network: str | Backbone, classes: int) -> Variables:
    """No leaf is constant, so two that were swapped change the output."""

    def draw(path: tuple, leaf: np.ndarray) -> np.ndarray:
        random = np.random.RandomState(zlib.crc32("/".join(path).encode()))
        if path[-1] == "kernel":
            # He's scale keeps the signal alive through every layer.
            bound = np.sqrt(6 / np.prod(leaf.shape[:-1]))
            return random.uniform(-bound, bound, leaf.shape).astype(np.float32)
        low, high = (-0.2, 0.2) if path[-1] in ("bias", "mean") else (0.7, 1.2)
        return random.uniform(low, high, leaf.shape).astype(np.float32)

    backbone = find(network, download=False) if isinstance(network, str) else network
    return dict(
        traverse_util.path_aware_map(draw, with_new_head(backbone, backbone.layout.variables, classes))
    )
