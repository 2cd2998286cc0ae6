"""BatchNorm's statistics, measured afresh for weights that no longer change ("precise BN")."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxlesion.backbones.backbone import Variables
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.runtime import mesh


def remeasured(
    classifier: Classifier, jit: Callable, variables: Variables, batches: Sequence[Any], batch_size: int
) -> Variables:
    """`variables`, with the trained stages' statistics averaged over `batches` of uint8 images.

    The running averages lag some tens of steps behind the weights. After a short run from random weights,
    that is enough to make a deep network's outputs wild.
    """
    if not (stored := variables.get("batch_stats")):
        return variables

    def update(variables: Variables, images: jax.Array) -> Variables:
        return classifier.train(variables, mesh.unpadded(images, batch_size), jax.random.key(0))[1][
            "batch_stats"
        ]

    batch, replicated = mesh.shardings()
    program = jit(update, in_shardings=(replicated, batch), out_shardings=replicated)

    def updated(statistics: Variables, images: Any) -> Variables:
        return jax.device_get(program(mesh.replicated({**variables, "batch_stats": statistics}), images))

    each = [updated(stored, images) for images in batches]
    twice = updated(each[0], batches[0])

    def measured(start: np.ndarray, second: np.ndarray, *firsts: np.ndarray) -> np.ndarray:
        # Two updates by one batch show a layer's momentum, whatever module it is from. A frozen one has none.
        moved = np.abs(firsts[0] - start).sum()
        momentum = np.abs(second - firsts[0]).sum() / moved if moved else 0
        return start + (np.mean(firsts, 0) - start) / (1 - momentum) if moved > 0 and momentum < 1 else start

    return {**variables, "batch_stats": jax.tree.map(measured, stored, twice, *each)}
