"""Feature selection: whale searches over subsets, and the random search that is their control."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.sharding import NamedSharding, PartitionSpec
from jax.typing import ArrayLike

from jaxlesion.errors import InputError
from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.selection import fitness
from jaxlesion.selection.gate import KEEP, subset, thinned
from jaxlesion.selection.rows import Rows, checked, padded, row_weights
from jaxlesion.selection.softmax import L2, pose
from jaxlesion.selection.whale import Found, whale_search

METHODS = ("whale", "random")
# Searches in one `vmap`. A single pod's matrix products already fill a CPU.
CPU_CHUNK, ACCELERATOR_CHUNK = 1, 16


@dataclass(frozen=True)
class Search:
    """`gate` and `thinning` are the two readings of Eq. 30 in `selection.gate`.

    `density` is the chance that random search keeps a feature. By default each subset draws its own: at a
    fixed half, whales could win by their size alone.
    """

    whales: int = 30
    iterations: int = 50
    switch: float = 0.5
    gate: bool = True
    balanced: bool = True
    l2: float = L2
    smoothing: float = 0.25
    method: str = "whale"
    density: float | None = None
    thinning: bool = False

    def __post_init__(self) -> None:
        if self.method not in METHODS:
            raise InputError(f"The search method must be {' or '.join(METHODS)}, not {self.method!r}.")
        if self.whales < 1 or self.iterations < 0 or not 0 <= self.switch <= 1:
            raise InputError(f"A search needs whales >= 1, iterations >= 0 and a switch in [0, 1]: {self}.")
        if not 0 <= self.smoothing <= 1:
            raise InputError(f"smoothing must be from 0 to 1, not {self.smoothing}.")
        if self.density is not None and not 0 < self.density <= 1:
            raise InputError(f"density must be above 0 and at most 1, not {self.density}.")


class Selection(NamedTuple):
    """Each search's best subset; and the best one's fitness and size at the start and each iteration."""

    mask: np.ndarray  # [R, D]
    fitness: np.ndarray  # [R]
    error: np.ndarray  # [R]
    history: np.ndarray  # [R, T + 1]
    kept: np.ndarray  # [R, T + 1]


def _random_search(key: jax.Array, score: Callable, width: int, search: Search) -> Found:
    def step(state: tuple, key: jax.Array) -> tuple[tuple, tuple]:
        numbers = jax.random.uniform(key, (search.whales, width + 1))
        pod = KEEP + (search.density or numbers[:, :1]) - numbers[:, 1:]
        scores = score(pod)
        best, leader = state
        state = jnp.minimum(best, scores.min()), jnp.where(scores.min() < best, pod[scores.argmin()], leader)
        return state, state

    _, (history, path) = jax.lax.scan(
        step, (jnp.inf, jnp.zeros(width)), jax.random.split(key, search.iterations + 1)
    )
    return Found(path[-1], history[-1], history, path)


@functools.partial(float32_jit, static_argnames=("search", "sharding"))
def _searches(
    keys: jax.Array,
    weights: jax.Array,
    anchor: fitness.Anchor,
    validation: tuple,
    search: Search,
    sharding: NamedSharding | None,
) -> tuple:
    width = len(anchor.penalty) - 1
    kept = functools.partial(subset, gate=search.gate and search.method == "whale")

    def everywhere(tree: Any) -> Any:
        return (
            jax.lax.with_sharding_constraint(tree, sharding.update(spec=PartitionSpec()))
            if sharding
            else tree
        )

    def one(key: jax.Array, weights: jax.Array) -> tuple:
        def score(position: jax.Array) -> jax.Array:
            mask = kept(position)
            error = fitness.error(anchor, validation[0], validation[1], weights, mask, search.smoothing)
            return fitness.ERROR_WEIGHT * error + fitness.size_cost(mask)

        def score_pod(pod: jax.Array) -> jax.Array:
            if sharding is None:
                return jax.vmap(score)(pod)
            # Each device scores its own whales. Repeats fill the last one, and are dropped.
            filled = jnp.pad(pod, ((0, -len(pod) % sharding.num_devices), (0, 0)), "edge")
            return everywhere(jax.vmap(score)(jax.lax.with_sharding_constraint(filled, sharding)))[: len(pod)]

        if search.method == "random":
            found = _random_search(key, score_pod, width, search)
        else:
            found = whale_search(
                key,
                score_pod,
                jnp.zeros(width),
                1.0,
                whales=search.whales,
                iterations=search.iterations,
                switch=search.switch,
                # Clipping would tie many features at 0 or 1, and tied features move as one.
                clip=False,
                batched=True,
                gate=thinned if search.thinning else None,
            )
        masks = jax.vmap(kept)(found.path)
        error = jnp.maximum(found.fitness - fitness.size_cost(masks[-1]), 0) / fitness.ERROR_WEIGHT
        return masks[-1], found.fitness, error, found.history, masks.sum(-1)

    return everywhere(jax.vmap(one)(keys, weights))


def select(
    keys: jax.Array,
    training: Rows,
    validation: Rows,
    classes: int,
    search: Search,
    counted: ArrayLike | None = None,
    *,
    chunk: int | None = None,
    sharding: NamedSharding | None = None,
) -> Selection:
    """One search for each of `R` keys, for the subset with the least `0.99 error + 0.01 kept / total`.

    Args:
        keys: `[R]` random keys.
        training: features, `[N, D]`, and labels, `[N]`, that each subset's classifier is fitted on.
        validation: the same, for the rows that its error is measured on.
        classes: labels lie below this.
        search: the settings.
        counted: `[R, N]` booleans, the validation rows that each search may use. By default, all.
        chunk: how many searches share a `vmap`, which bounds memory. By default it suits the platform.
        sharding: spreads each pod's whales over devices.
    """
    if not jnp.issubdtype(keys.dtype, jax.dtypes.prng_key):
        keys = jax.random.wrap_key_data(keys)
    if keys.ndim != 1 or not len(keys):
        raise InputError(f"keys must hold one key a search, as jax.random.split gives, not {keys.shape}.")
    problem, scaler = pose(training, classes, search.balanced, search.l2)
    features, labels = checked(validation, classes, "validation", len(scaler.mean))
    weights = padded(row_weights(labels, counted, len(keys), search.balanced), axis=1)
    shared = fitness.anchor(problem), jax.device_put((padded(scaler(features)), padded(labels)))
    chunk = chunk or (CPU_CHUNK if on_cpu() else ACCELERATOR_CHUNK)
    # The last chunk is filled with repeats, so that one program serves any number of searches.
    chunks = np.resize(np.arange(len(keys)), (-(-len(keys) // chunk), chunk))
    results = [
        jax.device_get(_searches(keys[rows], weights[rows], *shared, search, sharding)) for rows in chunks
    ]
    return Selection(*(np.concatenate(field)[: len(keys)] for field in zip(*results, strict=True)))
