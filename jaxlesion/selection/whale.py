"""The whale optimization algorithm (Eq. 26-28), for any JAX fitness."""

from collections.abc import Callable
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from jaxlesion.errors import InputError


class Found(NamedTuple):
    """The best position and its fitness; and both as they stood at the start and after each iteration."""

    position: jax.Array  # [D]
    fitness: jax.Array  # []
    history: jax.Array  # [T + 1]
    path: jax.Array  # [T + 1, D]


def draws(key: jax.Array, whales: int, dimensions: int, iterations: int) -> tuple[jax.Array, jax.Array]:
    """Every random number of a search, in [0, 1): the start, `[P, D]`, and the moves, `[T, P, 5]`."""
    # One draw, since each takes long to compile.
    numbers = jax.random.uniform(key, (whales, dimensions + 5 * iterations))
    return numbers[:, :dimensions], numbers[:, dimensions:].reshape(whales, iterations, 5).swapaxes(0, 1)


def _move(
    whale: jax.Array, draw: jax.Array, pod: jax.Array, leader: jax.Array, a: jax.Array, switch: ArrayLike
) -> jax.Array:
    """One whale's next position. Eq. 26 as printed knows only the leader: the random whale is canonical."""
    r1, r2, chance, turn, other = draw
    stride, turn = 2 * a * r1 - a, 2 * turn - 1
    target = jnp.where(jnp.abs(stride) < 1, leader, pod[(other * len(pod)).astype(int)])
    encircling = target - stride * jnp.abs(2 * r2 * target - whale)
    spiral = jnp.abs(leader - whale) * jnp.exp(turn) * jnp.cos(2 * jnp.pi * turn) + leader
    return jnp.where(chance < switch, encircling, spiral)


def whale_search(
    key: jax.Array,
    fitness: Callable[[jax.Array], jax.Array],
    lower: ArrayLike,
    upper: ArrayLike,
    *,
    whales: int = 30,
    iterations: int = 50,
    switch: ArrayLike = 0.5,
    clip: bool = True,
    batched: bool = False,
    gate: Callable[[jax.Array, jax.Array], jax.Array] | None = None,
) -> Found:
    """Minimises `fitness` in a box, with `whales * (iterations + 1)` calls under one `jax.lax.scan`.

    Args:
        key: the source of all randomness.
        fitness: maps a position, `[D]`, to a scalar. NaN counts as the worst.
        lower, upper: the corners of the box, `[D]`. One of them may be a scalar.
        whales: the size of the pod.
        iterations: how often each whale moves.
        switch: the chance that a move encircles (Eq. 26-27) rather than spirals (Eq. 28).
        clip: a coordinate that would leave the box stops at its wall. If false, it does not move.
        batched: `fitness` maps the whole pod, `[P, D]`, to `[P]`.
        gate: `gate(position, leader)` replaces each position before it is scored. At the start,
            when there is no leader, each whale stands for its own.

    The function works under `jax.jit` and `jax.vmap`.

    >>> found = whale_search(jax.random.key(0), lambda x: jnp.sum((x - 2) ** 2), jnp.full(3, -5.0), 5.0)
    >>> found.position.round().tolist(), found.history.shape
    ([2.0, 2.0, 2.0], (51,))
    """
    low, high = jnp.broadcast_arrays(jnp.asarray(lower, float), jnp.asarray(upper, float))
    if low.ndim != 1 or not low.size:
        raise InputError(f"lower or upper must hold a bound for each dimension, not have shape {low.shape}.")
    ordered = jnp.all(jnp.isfinite(high - low) & (low <= high))
    if not isinstance(ordered, jax.core.Tracer) and not ordered:
        raise InputError("The bounds must be finite, with lower at most upper.")
    if whales < 1 or iterations < 0:
        raise InputError(f"A search needs 1 or more whales and 0 or more iterations: {whales}, {iterations}.")

    def step(state: tuple, now: tuple) -> tuple[tuple, tuple]:
        (pod, leader, best), (index, draw) = state, now
        # The first pass scores the start where it lies, so that `fitness` is compiled only once.
        first, a = index == 0, 2 - 2 * (index - 1) / max(iterations, 1)
        moved = jax.vmap(lambda whale, draw: _move(whale, draw, pod, leader, a, switch))(pod, draw)
        inside = jnp.clip(moved, low, high)
        pod = jnp.where(first | ((inside != moved) & (not clip)), pod, inside)
        if gate is not None:
            pod = jax.vmap(gate)(pod, jnp.where(first, pod, leader))
        scores = jnp.asarray(fitness(pod) if batched else jax.vmap(fitness)(pod), float)
        if scores.shape != (whales,):
            raise InputError(f"fitness must give one number a whale, but {whales} gave shape {scores.shape}.")
        scores = jnp.where(jnp.isnan(scores), jnp.inf, scores)
        leader = jnp.where(first | (scores.min() < best), pod[scores.argmin()], leader)
        best = jnp.minimum(best, scores.min())
        return (pod, leader, best), (best, leader)

    start, moves = draws(key, whales, len(low), iterations)
    _, (history, path) = jax.lax.scan(
        step,
        (low + start * (high - low), low, jnp.array(jnp.inf, float)),
        (jnp.arange(iterations + 1), jnp.pad(moves, ((1, 0), (0, 0), (0, 0)))),
    )
    return Found(path[-1], history[-1], history, path)
