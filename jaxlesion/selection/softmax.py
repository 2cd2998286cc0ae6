"""Softmax classifiers on many subsets of one table's features, fitted together.

Each minimises the weighted mean cross-entropy plus `l2 / 2` times its squared weights on standardised
features. The fit is written for one subset: under `vmap`, all subsets share each matrix product.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax.typing import ArrayLike

from jaxlesion.errors import InputError
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.selection.rows import Rows, checked, finite, padded, row_weights, shares

L2 = 0.3
PENALTIES = (3.0, 1.0, 0.3, 0.1, 0.03, 0.01, 0.003, 0.001)
_RANK = 24
# A fit ends when the gradient's norm, measured by the inverse curvature, is below the tolerance.
_TOLERANCE, _MOST_STEPS = 1e-4, 3000
# The bias of a class with no training rows. Its optimum is minus infinity.
_ABSENT = -30.0


class Softmax(NamedTuple):
    """A classifier of raw features. Dropped features have rows of zeros."""

    weights: jax.Array  # [..., D, K]
    bias: jax.Array  # [..., K]


class Scaler(NamedTuple):
    mean: np.ndarray  # [D]
    factor: np.ndarray  # [D], 0 for a constant feature

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """`[N, D + 1]`: standardised, and with a column of ones for the bias."""
        scaled = np.ones((len(features), len(self.mean) + 1), np.float32)
        np.subtract(features, self.mean, out=scaled[:, :-1])
        scaled[:, :-1] *= self.factor
        return scaled


class Curvature(NamedTuple):
    """`diag(diagonal) + directions @ directions.T`, which bounds the loss's Hessian for each class."""

    diagonal: ArrayLike  # [D + 1]
    directions: ArrayLike  # [D + 1, rank]


class Problem(NamedTuple):
    """Standardised training rows, padded with rows of no weight."""

    features: np.ndarray  # [N, D + 1]
    labels: np.ndarray  # [N]
    shares: np.ndarray  # [N]
    penalty: np.ndarray  # [D + 1]
    start: np.ndarray  # [K, D + 1]
    curvature: Curvature


def _leading_axes(table: np.ndarray, rank: int) -> tuple[np.ndarray, np.ndarray]:
    """Singular values and right vectors. scikit-learn's version takes longer to import than a search."""
    axes = np.random.RandomState(0).randn(table.shape[1], rank + 10).astype(np.float32)
    for _ in range(3):
        axes = np.linalg.qr(table.T @ (table @ axes))[0]
    _, singular, turn = np.linalg.svd(table @ axes, full_matrices=False)
    return singular[:rank], turn[:rank] @ axes.T


def _curvature(features: np.ndarray, weights: np.ndarray, l2: float) -> Curvature:
    """Half the covariance bounds the Hessian (Böhning, 1992). Past its leading axes it is taken as flat."""
    rank = min(_RANK, features.shape[1])
    weighted = features * np.sqrt(weights / 2, dtype=np.float32)[:, None]
    singular, axes = _leading_axes(weighted, rank)
    # A floor near the top value would slow the fit, and one far below it is lost in float32.
    floor = float(max(singular[-1] ** 2, 1e-3 * singular[0] ** 2))
    directions = np.zeros((features.shape[1] + 1, rank), np.float32)
    directions[:-1, : len(axes)] = axes.T * np.sqrt(np.maximum(singular**2 - floor, 0))
    return Curvature(np.append(np.full(features.shape[1], floor + l2), 0.5).astype(np.float32), directions)


def pose(training: Rows, classes: int, balanced: bool, l2: float) -> tuple[Problem, Scaler]:
    """Checks and standardises the training rows. The moments are weighted as the loss is."""
    features, labels = checked(training, classes, "training")
    if (present := len(np.unique(labels))) < 2:
        raise InputError(f"A classifier needs at least two classes, and the training rows hold {present}.")
    if not 0 < l2 < np.inf:
        raise InputError(f"l2 must be a number above 0, not {l2}.")
    weights = shares(labels, balanced)
    mean = np.einsum("n,nd->d", weights, features)
    scaled = Scaler(mean, np.ones_like(mean))(features)
    deviation = np.sqrt(np.einsum("n,nd,nd->d", weights, scaled, scaled))[:-1]
    varies = (features.min(0) != features.max(0)) & (deviation > 0)
    scaler = Scaler(mean, np.divide(1, deviation, out=np.zeros_like(mean), where=varies))
    scaled[:, :-1] *= scaler.factor
    start = np.zeros((classes, scaled.shape[1]), np.float32)
    start[np.bincount(labels, minlength=classes) == 0, -1] = _ABSENT
    penalty = np.append(np.full(len(mean), l2), 0).astype(np.float32)
    curvature = _curvature(scaled[:, :-1], weights, l2)
    return Problem(padded(scaled), padded(labels), padded(weights), penalty, start, curvature), scaler


def solver(curvature: Curvature, mask: jax.Array) -> Callable[[jax.Array], jax.Array]:
    """Divides `[K, D + 1]` by the curvature of the bias and the features in `mask`, by Woodbury's identity.

    The result is zero on all other features.
    """
    inverse, directions = jnp.append(mask, True) / curvature.diagonal, jnp.asarray(curvature.directions)
    core = jnp.linalg.inv(jnp.eye(directions.shape[1]) + (directions.T * inverse) @ directions)
    return lambda slope: inverse * (slope - (inverse * slope) @ directions @ core @ directions.T)


@float32_jit
def converge(problem: Problem, masks: ArrayLike) -> jax.Array:
    """`[P, K, D + 1]`, by preconditioned Nesterov steps whose momentum restarts when it points uphill."""
    targets = jax.nn.one_hot(problem.labels, len(problem.start), axis=0)

    def fit(mask: jax.Array) -> jax.Array:
        solve = solver(problem.curvature, mask)

        def step(state: tuple) -> tuple:
            weights, velocity, run, steps, _ = state
            ahead = weights + run / (run + 3) * velocity
            residual = (jax.nn.softmax(ahead @ problem.features.T, axis=0) - targets) * problem.shares
            slope = residual @ problem.features + problem.penalty * ahead
            move = solve(slope)
            velocity = ahead - move - weights
            run = jnp.where(jnp.vdot(slope, velocity) > 0, 0, run + 1)
            return ahead - move, velocity, run, steps + 1, jnp.vdot(slope, move)

        return jax.lax.while_loop(
            lambda state: (state[3] < _MOST_STEPS) & (state[4] > _TOLERANCE**2),
            step,
            (jnp.asarray(problem.start), jnp.zeros_like(problem.start), 0, 0, jnp.inf),
        )[0]

    return jax.vmap(fit)(jnp.asarray(masks))


def fit_softmax(
    features: ArrayLike,
    labels: ArrayLike,
    classes: int,
    masks: ArrayLike,
    *,
    balanced: bool = True,
    l2: float = L2,
) -> Softmax:
    """A converged classifier for each row of `masks`, `[P, D]`. If `balanced`, its class prior is uniform."""
    return _fitted(*pose((features, labels), classes, balanced, l2), masks)


def _fitted(problem: Problem, scaler: Scaler, masks: ArrayLike) -> Softmax:
    masks = np.asarray(masks)
    if masks.dtype != bool or masks.shape[1:] != scaler.mean.shape:
        raise InputError(f"masks must be [P, {len(scaler.mean)}] booleans, not {masks.dtype} {masks.shape}.")
    fitted = np.asarray(converge(problem, masks))
    weights = fitted[..., :-1] * scaler.factor
    return Softmax(jnp.asarray(weights.swapaxes(1, 2)), jnp.asarray(fitted[..., -1] - weights @ scaler.mean))


def tuned_softmax(
    training: Rows,
    validation: Rows,
    classes: int,
    masks: np.ndarray,
    *,
    balanced: bool,
    penalties: Sequence[float] = PENALTIES,
    counted: np.ndarray | None = None,
) -> tuple[Softmax, np.ndarray]:
    """`fit_softmax`, with the penalty `[P]` that gives each subset its least log loss on `validation`.

    The `penalties` fall, and a subset takes the last before its loss rises, since weak ones are slow to fit.
    `counted`, `[P, N]`, has the validation rows that each subset may use.
    """
    problem, scaler = pose(training, classes, balanced, penalties[0])
    features, labels = checked(validation, classes, "validation", len(scaler.mean))
    weights = row_weights(labels, counted, len(masks), balanced)
    least, chosen, falling = np.full(len(masks), np.inf), np.zeros(len(masks)), np.ones(len(masks), bool)
    best = np.zeros((*masks.shape, classes), np.float32), np.zeros((len(masks), classes), np.float32)
    for l2 in penalties:
        change = (problem.penalty * (l2 / penalties[0] - 1)).astype(np.float32)
        curvature = problem.curvature._replace(diagonal=problem.curvature.diagonal + change)
        fitted = _fitted(
            problem._replace(penalty=problem.penalty + change, curvature=curvature), scaler, masks
        )
        fitted = jax.device_get(fitted)
        logs = scipy.special.log_softmax(features @ fitted.weights + fitted.bias[:, None], -1)
        losses = -(logs[:, np.arange(len(labels)), labels] * weights).sum(1)
        if not (falling := falling & (losses < least)).any():
            break
        for kept, new in zip((*best, least, chosen), (*fitted, losses, np.full(len(masks), l2)), strict=True):
            kept[falling] = new[falling]
    return Softmax(*best), chosen


def probabilities(classifier: Softmax, features: ArrayLike) -> jax.Array:
    """`[..., N, K]` for `features`, `[N, D]`."""
    if not isinstance(features, jax.core.Tracer):
        features = finite(features, "features", classifier.weights.shape[-2])
    logits = jnp.matmul(features, classifier.weights, precision="highest")
    return jax.nn.softmax(logits + classifier.bias[..., None, :])
