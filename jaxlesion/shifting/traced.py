"""The shift ensemble on one image as one traced loop, for a program that runs without Python."""

import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.shifting.adaptive import Stopping
from jaxlesion.shifting.ensemble import votes


def traced_ensemble(
    score: Callable[[int, jax.Array, jax.Array], jax.Array],
    shares: Sequence[np.ndarray],
    stopping: Stopping,
    vote_weights: np.ndarray,
) -> tuple[jax.Array, jax.Array, jax.Array]:
    """The pooled scores `[K]`, the views used, and the share of their votes that each class has.

    `score(member, offsets, count)` gives `[S, K]`, of which only the first `count` rows are read.
    """
    ends, classes = stopping.rounds, len(vote_weights)
    marks = np.array([(0,) * len(shares), *ends])
    starts, step = jnp.array(marks), int(np.diff(marks, axis=0).max())
    length = int(marks.max()) + step
    padded = [np.pad(share, ((0, length - len(share)), (0, 0))) for share in shares]

    def conclude(number: int, tables: jax.Array) -> tuple[jax.Array, tuple]:
        samples = [tables[None, member, :end] for member, end in enumerate(ends[number])]
        counted, used = votes(jnp.concatenate(samples, 1), vote_weights), jnp.int32(sum(ends[number]))
        done = jnp.ones(1, bool) if number == len(ends) - 1 else stopping.settled(number, samples)
        return done[0], (stopping.pooled(samples)[0], used, counted[0] / used)

    def one_round(state: tuple) -> tuple:
        number, tables, *_ = state
        for member, offsets in enumerate(padded):
            start, stop = starts[number, member], starts[number + 1, member]
            scores = score(member, jax.lax.dynamic_slice_in_dim(offsets, start, step), stop - start)
            tables = jax.lax.dynamic_update_slice(tables, scores[None], (member, start, 0))
        conclusions = [functools.partial(conclude, own) for own in range(len(ends))]
        return number + 1, tables, *jax.lax.switch(number, conclusions, tables)

    tables = jnp.zeros((len(shares), length, classes))
    nothing = jnp.zeros(classes), jnp.int32(0), jnp.zeros(classes)
    return jax.lax.while_loop(lambda state: ~state[2], one_round, (0, tables, jnp.bool(False), nothing))[3]
