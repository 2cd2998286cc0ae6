"""Sliding windows as strided slices, which XLA's CPU compiler fuses into vector loops.

A tap is one position of the window. Taps are numbered row by row.
"""

import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import einops
import jax
import jax.numpy as jnp
import numpy as np

Pair = tuple[int, int]
Padding = tuple[Pair, Pair]
NO_PADDING = ((0, 0), (0, 0))


def total(terms: Iterable[jax.Array]) -> jax.Array:
    return functools.reduce(operator.add, terms)


def fenced(function: Callable[[Any], jax.Array], x: Any) -> jax.Array:
    """`function(x)`, fused with nothing around it."""
    return jax.lax.optimization_barrier(function(jax.lax.optimization_barrier(x)))


def pad(x: jax.Array, padding: Padding, value: float | jax.Array = 0.0) -> jax.Array:
    """Pads H and W of `[B, H, W, C]`. A negative amount crops."""
    rows, columns = padding
    return jax.lax.pad(x, jnp.asarray(value, x.dtype), [(0, 0, 0), (*rows, 0), (*columns, 0), (0, 0, 0)])


def stored_pad(x: jax.Array, padding: Padding) -> jax.Array:
    """Otherwise XLA reads a window's middle tap from the unpadded map, and so computes that map twice."""
    return jax.lax.optimization_barrier(pad(x, padding))


def same_padding(x: jax.Array, size: int, stride: int) -> Padding:
    """TensorFlow's: just enough to give `ceil(length / stride)` outputs, with any odd one at the end."""
    rows, columns = jax.lax.padtype_to_pads(x.shape[1:3], (size, size), (stride, stride), "SAME")
    return rows, columns


def taps_along(x: jax.Array, axis: int, size: int, stride: int, dilation: int = 1) -> list[jax.Array]:
    """What each of `size` taps sees as the window slides along one axis of an already padded array."""
    span = (x.shape[axis] - (size - 1) * dilation - 1) // stride * stride + 1
    return [
        jax.lax.slice_in_dim(x, at, at + span, stride, axis) for at in range(0, size * dilation, dilation)
    ]


@dataclasses.dataclass(frozen=True)
class Window:
    """Each field holds its value for H and for W."""

    size: Pair = (1, 1)
    stride: Pair = (1, 1)
    padding: Padding = NO_PADDING
    dilation: Pair = (1, 1)

    @classmethod
    def square(cls, size: int, stride: int = 1, padding: int | Padding = 0) -> Window:
        sides = ((padding, padding),) * 2 if isinstance(padding, int) else padding
        return cls((size, size), (stride, stride), sides)

    @property
    def area(self) -> int:
        return math.prod(self.size)

    @property
    def unpadded(self) -> Window:
        return dataclasses.replace(self, padding=NO_PADDING)

    def reach(self, axis: int, length: int) -> np.ndarray:
        """`[outputs, taps]`: the input position that each tap sees along axis 0 or 1, or -1 for padding."""
        before, after = self.padding[axis]
        taps = np.arange(self.size[axis]) * self.dilation[axis]
        seen = np.arange(-before, length + after - taps[-1], self.stride[axis])[:, None] + taps
        return np.where((seen >= 0) & (seen < length), seen, -1)

    def along(self, x: jax.Array, axis: int) -> list[jax.Array]:
        return taps_along(x, axis + 1, self.size[axis], self.stride[axis], self.dilation[axis])

    def taps(self, x: jax.Array, fill: float | jax.Array = 0.0) -> list[jax.Array]:
        """The `area` views of `[B, H, W, C]`, each of the output's shape."""
        return [tap for row in self.along(pad(x, self.padding, fill), 0) for tap in self.along(row, 1)]

    def spread(
        self, term: Callable[..., jax.Array], outputs: Sequence[jax.Array], shape: tuple[int, ...]
    ) -> jax.Array:
        """The transpose of `taps`: each input sums `term(tap, *outputs)` over the windows that hold it.

        Positions with equal remainders by the stride meet the same taps. Summing each such phase apart and
        interleaving them avoids the zeros that a dilated array would multiply. `shape` is the input's H, W.
        """
        lengths = [-(-length // stride) for length, stride in zip(shape, self.stride, strict=True)]
        (rows, row_padding), (columns, column_padding) = (
            self._phases(axis, lengths[axis], outputs[0].shape[axis + 1]) for axis in (0, 1)
        )
        padded = [stored_pad(y, (row_padding, column_padding)) for y in outputs]

        def seen(y: int, x: int) -> list[jax.Array]:
            return [p[:, y : y + lengths[0], x : x + lengths[1]] for p in padded]

        def phase(row: dict[int, int], column: dict[int, int]) -> jax.Array:
            pairs = itertools.product(row.items(), column.items())
            terms = [term(i * self.size[1] + j, *seen(y, x)) for (i, y), (j, x) in pairs]
            return total(terms) if terms else jnp.zeros_like(term(0, *seen(0, 0)))

        phases = jnp.stack([jnp.concatenate([phase(row, c) for c in columns], -1) for row in rows], 2)
        whole = einops.rearrange(phases, "b h i w (j c) -> b (h i) (w j) c", j=self.stride[1])
        return whole[:, : shape[0], : shape[1]]

    def spread_apart(
        self, term: Callable[..., jax.Array], outputs: Sequence[jax.Array], shape: tuple[int, ...]
    ) -> jax.Array:
        """`spread`, fenced if it interleaves: fused into a leaky ReLU's gradient, that is not vectorized."""
        spread = functools.partial(self.spread, term, shape=shape)
        return spread(outputs) if self.stride == (1, 1) else fenced(spread, outputs)

    def _phases(self, axis: int, length: int, outputs: int) -> tuple[list[dict[int, int]], Pair]:
        """For each phase, where each of its taps starts in the padded outputs; and that padding."""
        stride, start, dilation = self.stride[axis], self.padding[axis][0], self.dilation[axis]
        steps = [
            [phase + start - tap * dilation for tap in range(self.size[axis])] for phase in range(stride)
        ]
        before = -(min(steps[0]) // stride)
        phases = [{tap: before + s // stride for tap, s in enumerate(row) if not s % stride} for row in steps]
        return phases, (before, length + max(steps[-1]) // stride - outputs)
