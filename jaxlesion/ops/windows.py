"""Sliding windows as strided slices, which XLA's CPU compiler fuses into vector loops.

A tap is one position of the window. Taps are numbered row by row.
"""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Sequence

import einops
import jax
import jax.numpy as jnp

Padding = tuple[tuple[int, int], tuple[int, int]]


def total(terms: Iterable[jax.Array]) -> jax.Array:
    return functools.reduce(operator.add, terms)


def pad(x: jax.Array, padding: Padding, value: float = 0.0) -> jax.Array:
    """Pads H and W of `[B, H, W, C]`. A negative amount crops."""
    rows, columns = padding
    return jax.lax.pad(x, jnp.asarray(value, x.dtype), [(0, 0, 0), (*rows, 0), (*columns, 0), (0, 0, 0)])


def same_padding(x: jax.Array, size: int, stride: int) -> Padding:
    """TensorFlow's: just enough to give `ceil(length / stride)` outputs, with any odd one at the end."""
    rows, columns = jax.lax.padtype_to_pads(x.shape[1:3], (size, size), (stride, stride), "SAME")
    return rows, columns


def taps_along(x: jax.Array, axis: int, size: int, stride: int) -> list[jax.Array]:
    """What each of `size` taps sees as the window slides along one axis of an already padded array."""
    span = (x.shape[axis] - size) // stride * stride + 1
    return [jax.lax.slice_in_dim(x, tap, tap + span, stride, axis) for tap in range(size)]


def taps(x: jax.Array, size: int, stride: int) -> list[jax.Array]:
    """The `size * size` views of a padded `[B, H, W, C]`, each of the output's shape."""
    return [tap for row in taps_along(x, 1, size, stride) for tap in taps_along(row, 2, size, stride)]


def spread(
    term: Callable[..., jax.Array],
    outputs: Sequence[jax.Array],
    shape: tuple[int, ...],
    size: int,
    stride: int,
    padding: Padding,
) -> jax.Array:
    """The transpose of `taps`: each input position sums `term(tap, *outputs)` over the windows that hold it.

    Positions with equal remainders by `stride` meet the same taps. Summing each such phase apart and
    interleaving them avoids the zeros that a dilated array would multiply. `shape` is the input's H and W.
    """
    (top, _), (left, _) = padding
    height, width = (-(-length // stride) for length in shape)
    before = [(size - 1 - start + stride - 1) // stride for start in (top, left)]
    after = [
        length + (stride - 1 + start) // stride - have
        for length, start, have in zip((height, width), (top, left), outputs[0].shape[1:3], strict=True)
    ]
    padded = [pad(y, ((before[0], after[0]), (before[1], after[1]))) for y in outputs]
    phases = []
    nothing = jnp.zeros_like(term(0, *(p[:, :height, :width] for p in padded)))
    for row, column in itertools.product(range(stride), repeat=2):
        terms = []
        for tap, (i, j) in enumerate(itertools.product(range(size), repeat=2)):
            (dy, off_row), (dx, off_column) = divmod(row + top - i, stride), divmod(column + left - j, stride)
            if not (off_row or off_column):
                y, x = before[0] + dy, before[1] + dx
                terms.append(term(tap, *(p[:, y : y + height, x : x + width] for p in padded)))
        phases.append(total(terms) if terms else nothing)
    rows = [jnp.concatenate(phases[start : start + stride], -1) for start in range(0, len(phases), stride)]
    whole = einops.rearrange(jnp.stack(rows, 2), "b h i w (j c) -> b (h i) (w j) c", j=stride)
    return whole[:, : shape[0], : shape[1]]
