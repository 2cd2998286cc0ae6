"""BatchNorm's statistics, measured afresh for weights that no longer change ("precise BN")."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np

from jaxlesion.models.layers import MOMENTUM
from jaxlesion.models.network import Network, Variables
from jaxlesion.runtime import mesh
from jaxlesion.training.step import jit_for


def remeasured(network: Network, variables: Variables, batches: Sequence[Any], batch_size: int) -> Variables:
    """`variables`, with the trained stages' statistics averaged over `batches` of uint8 images.

    The running averages lag some tens of steps behind the weights. After a short run from random weights,
    that is enough to make a deep network's outputs wild.
    """
    frozen = {f"stage{index}" for index in range(network.frozen)}
    stored = variables.get("batch_stats", {})
    zeros = jax.tree.map(np.zeros_like, {name: own for name, own in stored.items() if name not in frozen})
    if not zeros:
        return variables

    def measure(variables: Variables, images: jax.Array) -> Variables:
        images, dropout = mesh.unpadded(images, batch_size), {"dropout": jax.random.key(0)}
        _, updated = network.apply(variables, images, train=True, rngs=dropout, mutable=["batch_stats"])
        return {name: updated["batch_stats"][name] for name in zeros}

    batch, replicated = mesh.shardings()
    program = jit_for(network)(measure, in_shardings=(replicated, batch), out_shardings=replicated)
    blank = mesh.replicated({**variables, "batch_stats": {**stored, **zeros}})
    each = [jax.device_get(program(blank, images)) for images in batches]
    # One update of a running average that stood at zero holds this share of the batch's own value.
    means = jax.tree.map(lambda *leaves: np.mean(leaves, 0) / (1 - MOMENTUM), *each)
    return {**variables, "batch_stats": {**stored, **means}}
