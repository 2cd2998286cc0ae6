"""The shift ensemble on one image as one traced loop, for a program that runs without Python."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy import special

from jaxlesion.shifting.adaptive import rounds, settled
from jaxlesion.shifting.ensemble import pool, votes


def traced_ensemble(
    score: Callable[[int, jax.Array, jax.Array], jax.Array],
    shares: Sequence[np.ndarray],
    pooling: str,
    weights: np.ndarray,
    confidence: float | None,
    vote_weights: np.ndarray,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The pooled scores `[K]`, the views used, and the share of their votes that each class has.

    `score(member, offsets, count)` gives `[S, K]`, of which only the first `count` rows are read. With no
    `confidence`, all views are used.
    """
    sizes = [len(share) for share in shares]
    ends = rounds(max(sizes)) if confidence else [max(sizes)]
    starts, step = jnp.array([0, *ends]), int(np.diff([0, *ends]).max())
    padded = [np.pad(share, ((0, max(sizes) + step - len(share)), (0, 0))) for share in shares]

    def conclude(end: int, tables: jax.Array) -> tuple[jax.Array, tuple]:
        samples = [tables[None, member, : min(end, size)] for member, size in enumerate(sizes)]
        pooled, counted = pool(samples, pooling), votes(jnp.concatenate(samples, 1), vote_weights)
        done = jnp.ones(1, bool)
        if confidence and end < max(sizes):
            done = settled(samples, sizes, pooling, weights, confidence, special.betainc)
        used = jnp.int32(sum(sample.shape[1] for sample in samples))
        return done[0], (pooled[0], used, counted[0] / used)

    def one_round(state: tuple) -> tuple:
        number, tables, *_ = state
        start = starts[number]
        for member, size in enumerate(sizes):
            offsets = jax.lax.dynamic_slice_in_dim(padded[member], start, step)
            scores = score(member, offsets, jnp.maximum(jnp.minimum(starts[number + 1], size) - start, 0))
            tables = jax.lax.dynamic_update_slice(tables, scores[None], (member, start, 0))
        return (
            number + 1,
            tables,
            *jax.lax.switch(number, [functools.partial(conclude, e) for e in ends], tables),
        )

    tables = jnp.zeros((len(shares), max(sizes) + step, len(weights)))
    nothing = jnp.zeros(len(weights)), jnp.int32(0), jnp.zeros(len(weights))
    return jax.lax.while_loop(lambda state: ~state[2], one_round, (0, tables, jnp.bool(False), nothing))[3]
