"""A `map` over rows that can stop early, and that holds its results no sooner than it must."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp


def in_steps(
    function: Callable[[Any, Any], Any], arrays: Any, step: int, count: Any, after: Any = None
) -> Any:
    """Joins `function(rows, wanted)` over `step` rows of `arrays` at a time, as far as the first `count`.

    XLA would make every loop's empty result at the program's start, and so hold them all at once. Filled with
    a number from `after`, by default the arrays, this one is not made until that exists.
    """
    turns, function = len(jax.tree.leaves(arrays)[0]) // step, jax.jit(function)
    if turns == 1:
        return function(arrays, count)
    parts = jax.tree.map(lambda array: jnp.asarray(array).reshape(turns, step, *array.shape[1:]), arrays)
    filler = jax.tree.leaves(arrays if after is None else after)[-1].ravel()[:1].any()

    def one(turn: jax.Array) -> Any:
        return function(jax.tree.map(lambda part: part[turn], parts), jnp.minimum(count - turn * step, step))

    def store(turn: jax.Array, results: Any) -> Any:
        return jax.tree.map(
            lambda a, new: jax.lax.dynamic_update_index_in_dim(a, new, turn, 0), results, one(turn)
        )

    empty = jax.tree.map(
        lambda a: jnp.full((turns, *a.shape), filler, a.dtype), jax.eval_shape(one, jnp.int32(0))
    )
    results = jax.lax.fori_loop(jnp.int32(0), jnp.int32(-(-count // step)), store, empty)
    return jax.tree.map(lambda array: array.reshape(turns * array.shape[1], *array.shape[2:]), results)
