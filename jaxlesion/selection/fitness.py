"""The fitness of a subset of features (Eq. 31), from a short fit of its softmax classifier.

The fit starts from the classifier of all features and takes a fixed sequence of minibatches. So it is a
function of the subset alone, and its cost does not grow with the training rows.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxlesion.selection.softmax import Curvature, Problem, converge, solver

ERROR_WEIGHT = 0.99
_STEPS, _BATCH = 10, 192
# At this momentum, steps on a quadratic as steep as the bound are stable below a rate of 1.5.
_MOMENTUM, _RATE = 0.5, 1.4


class Anchor(NamedTuple):
    """The classifier of all features, and what the short fits need of the training rows."""

    weights: jax.Array  # [K, D + 1]
    batches: jax.Array  # [steps, batch, D + 1]
    outputs: jax.Array  # [steps, K, batch]: its probabilities
    penalty: jax.Array  # [D + 1]
    curvature: Curvature


def anchor(problem: Problem) -> Anchor:
    weights = np.asarray(converge(problem, np.ones((1, len(problem.penalty) - 1), bool)))[0]
    random = np.random.RandomState(0)
    order = np.lexsort((random.permutation(len(problem.labels)), problem.labels))
    # Even marks along the weights of rows sorted by class give every batch each class's exact share.
    marks = (np.arange(_BATCH) + (random.permutation(_STEPS)[:, None] + 0.5) / _STEPS) / _BATCH
    batches = problem.features[order[np.searchsorted(problem.shares[order].cumsum(), marks)]]
    outputs = scipy.special.softmax(batches @ weights.T, axis=-1).swapaxes(1, 2)
    return Anchor(*jax.device_put((weights, batches, outputs, problem.penalty, problem.curvature)))


def short_fit(anchor: Anchor, mask: jax.Array) -> jax.Array:
    """`[K, D + 1]`: nearly the weights that `converge` gives for `mask`, and the same for all features."""
    solve = solver(anchor.curvature, mask)

    def step(state: tuple, batch: tuple) -> tuple[tuple, None]:
        (weights, velocity), (features, outputs, rate) = state, batch
        ahead = weights + _MOMENTUM * velocity
        # The anchor's gradient over all rows is zero. Subtracting its gradient on this batch therefore
        # adds no bias, and cancels most of the batch's noise.
        residual = (jax.nn.softmax(ahead @ features.T, axis=0) - outputs) / len(features)
        moved = ahead - rate * solve(residual @ features + anchor.penalty * (ahead - anchor.weights))
        return (moved, moved - weights), None

    # The nearest point to the anchor, measured by curvature: kept features take over for dropped ones.
    diagonal, directions = anchor.curvature
    start = solve(anchor.weights * diagonal + anchor.weights @ directions @ jnp.transpose(directions))
    rates = _RATE * np.minimum(1, np.linspace(2, 0, _STEPS, endpoint=False))
    return jax.lax.scan(step, (start, jnp.zeros_like(start)), (anchor.batches, anchor.outputs, rates))[0][0]


def error(
    anchor: Anchor,
    features: jax.Array,
    labels: jax.Array,
    shares: jax.Array,
    mask: jax.Array,
    smoothing: float,
) -> jax.Array:
    """The summed `shares` of the standardised rows that the classifier of `mask` gets wrong.

    Unlike the paper's, a row counts by its chance of being wrong at the temperature `smoothing`, unless that
    is 0. A plain count rewards small subsets that are lucky on a few close calls of a rare class.
    """
    logits = short_fit(anchor, mask) @ features.T
    if not smoothing:
        return jnp.sum(shares * (logits.argmax(0) != labels))
    others = jnp.arange(len(logits))[:, None] != labels
    return jnp.sum(shares * others * jax.nn.softmax(logits / smoothing, axis=0))


def size_cost(mask: jax.Array) -> jax.Array:
    return (1 - ERROR_WEIGHT) * mask.mean(-1)
