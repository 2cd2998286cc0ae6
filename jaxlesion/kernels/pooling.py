"""Pooling: XLA's own on accelerators, and maxima or sums of slices on the CPU."""

import dataclasses
import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.kernels.depthwise import depthwise
from jaxlesion.kernels.operation import Operation, Read
from jaxlesion.kernels.windows import Window, total


def _reduce(start: float, combine: Callable, x: jax.Array, window: Window) -> jax.Array:
    size, stride, dilation = ((1, *pair, 1) for pair in (window.size, window.stride, window.dilation))
    return jax.lax.reduce_window(
        x, start, combine, size, stride, ((0, 0), *window.padding, (0, 0)), window_dilation=dilation
    )


@dataclasses.dataclass(frozen=True)
class Maximum(Operation):
    def xla(self, x: jax.Array, *weights: jax.Array) -> jax.Array:
        return _reduce(-jnp.inf, jax.lax.max, x, self.window)

    def cpu(self, x: jax.Array, *weights: jax.Array) -> jax.Array:
        window, shape = self.window, x.shape[1:3]

        @jax.custom_vjp
        def pool(x: jax.Array) -> jax.Array:
            return functools.reduce(jnp.maximum, window.taps(x, -jnp.inf))

        def forward(x: jax.Array) -> tuple[jax.Array, jax.Array]:
            # Of tied taps the first takes the whole gradient, as in XLA and PyTorch.
            y = pool(x)
            winner = jnp.zeros_like(y)
            for tap, view in reversed(list(enumerate(window.taps(x, -jnp.inf)))):
                winner = jnp.where(view == y, tap, winner)
            return y, winner

        def backward(winner: jax.Array, cotangent: jax.Array) -> tuple[jax.Array]:
            return (
                window.spread_apart(lambda tap, g, w: jnp.where(w == tap, g, 0), [cotangent, winner], shape),
            )

        pool.defvjp(forward, backward)
        return pool(x)

    def gathered(self, read: Read, rows: jax.Array, *weights: jax.Array) -> jax.Array:
        return functools.reduce(jnp.maximum, (jnp.where(r[:, None] < 0, -jnp.inf, read(r)) for r in rows.T))


@dataclasses.dataclass(frozen=True)
class Sum(Operation):
    """With `average`, divided by the number of taps that are not padding."""

    average: bool = False

    def xla(self, x: jax.Array, *weights: jax.Array) -> jax.Array:
        return self._scaled(_reduce(0.0, jax.lax.add, x, self.window), x.shape)

    def cpu(self, x: jax.Array, *weights: jax.Array) -> jax.Array:
        ones = jnp.ones((*self.window.size, 1, x.shape[-1]), x.dtype)
        return self._scaled(depthwise(x, ones, self.window), x.shape)

    def gathered(self, read: Read, rows: jax.Array, *weights: jax.Array) -> jax.Array:
        y = total(jnp.where(r[:, None] < 0, 0, read(r)) for r in rows.T)
        return y * (1 / (rows >= 0).sum(1, y.dtype, keepdims=True)) if self.average else y

    def _scaled(self, y: jax.Array, shape: tuple[int, ...]) -> jax.Array:
        if not self.average:
            return y
        rows, columns = ((self.window.reach(axis, shape[axis + 1]) >= 0).sum(1) for axis in (0, 1))
        return y * jnp.asarray(1 / np.outer(rows, columns)[..., None], y.dtype)


@dataclasses.dataclass(frozen=True)
class Copy(Operation):
    """Padding and slicing, as a window of one tap. A weight, if there is one, fills the padding."""

    def xla(self, x: jax.Array, *weights: jax.Array) -> jax.Array:
        return self.window.taps(x, *weights)[0]

    def gathered(self, read: Read, rows: jax.Array, *weights: jax.Array) -> jax.Array:
        return jnp.where(rows < 0, weights[0], read(rows[:, 0])) if weights else read(rows[:, 0])


def _window(x: jax.Array, size: int, stride: int, padding: int, ceil: bool) -> Window:
    down, right = (-(length + 2 * padding - size) % stride if ceil else 0 for length in x.shape[1:3])
    return Window.square(size, stride, ((padding, padding + down), (padding, padding + right)))


def max_pool(x: jax.Array, size: int, *, stride: int, padding: int = 0, ceil: bool = False) -> jax.Array:
    """Pools `[B, H, W, C]`. With `ceil`, a last window that overhangs the edge counts too."""
    return Maximum(_window(x, size, stride, padding, ceil))(x)


def average_pool(x: jax.Array, size: int, *, stride: int, padding: int = 0, ceil: bool = False) -> jax.Array:
    """Like `max_pool`. The padding does not count towards a window's average."""
    return Sum(_window(x, size, stride, padding, ceil), average=True)(x)
