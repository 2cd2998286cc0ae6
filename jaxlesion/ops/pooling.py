"""Pooling: XLA's own on accelerators, and maxima or sums of slices on the CPU."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.ops.depthwise import depthwise
from jaxlesion.ops.platform import by_platform
from jaxlesion.ops.windows import Padding, pad, spread, taps


def _reduce(
    start: float, combine: Callable, x: jax.Array, size: int, stride: int, padding: Padding
) -> jax.Array:
    return jax.lax.reduce_window(
        x, start, combine, (1, size, size, 1), (1, stride, stride, 1), ((0, 0), *padding, (0, 0))
    )


def _cpu_max(x: jax.Array, size: int, stride: int, padding: Padding) -> jax.Array:
    shape = x.shape[1:3]

    @jax.custom_vjp
    def pool(x: jax.Array) -> jax.Array:
        return functools.reduce(jnp.maximum, taps(pad(x, padding, -jnp.inf), size, stride))

    def forward(x: jax.Array) -> tuple[jax.Array, jax.Array]:
        # Of tied taps the first takes the whole gradient, as in XLA and PyTorch.
        y = pool(x)
        winner = jnp.zeros_like(y)
        for tap, view in reversed(list(enumerate(taps(pad(x, padding, -jnp.inf), size, stride)))):
            winner = jnp.where(view == y, tap, winner)
        return y, winner

    def backward(winner: jax.Array, cotangent: jax.Array) -> tuple[jax.Array]:
        def won(tap: int, g: jax.Array, w: jax.Array) -> jax.Array:
            return jnp.where(w == tap, g, 0)

        return (spread(won, [cotangent, winner], shape, size, stride, padding),)

    pool.defvjp(forward, backward)
    return pool(x)


def _cpu_sum(x: jax.Array, size: int, stride: int, padding: Padding) -> jax.Array:
    return depthwise(x, jnp.ones((size, size, 1, x.shape[-1]), x.dtype), stride, padding)


def _average(add: Callable, x: jax.Array, size: int, stride: int, padding: Padding) -> jax.Array:
    rows, columns = (
        np.convolve(np.pad(np.ones(length), sides), np.ones(size), "valid")[::stride]
        for length, sides in zip(x.shape[1:3], padding, strict=True)
    )
    return add(x, size, stride, padding) * jnp.asarray(1 / np.outer(rows, columns)[..., None], x.dtype)


_WINDOW = ("size", "stride", "padding")
_max_pool = by_platform(
    "max_pool", cpu=_cpu_max, xla=functools.partial(_reduce, -jnp.inf, jax.lax.max), static=_WINDOW
)
_average_pool = by_platform(
    "average_pool",
    cpu=functools.partial(_average, _cpu_sum),
    xla=functools.partial(_average, functools.partial(_reduce, 0.0, jax.lax.add)),
    static=_WINDOW,
)


def max_pool(x: jax.Array, size: int, *, stride: int, padding: int = 0, ceil: bool = False) -> jax.Array:
    """Pools `[B, H, W, C]`. With `ceil`, a last window that overhangs the edge counts too."""
    extra = [-(length + 2 * padding - size) % stride if ceil else 0 for length in x.shape[1:3]]
    return _max_pool(x, size=size, stride=stride, padding=tuple((padding, padding + e) for e in extra))


def average_pool(x: jax.Array, size: int, *, stride: int, padding: int = 0) -> jax.Array:
    """Pools `[B, H, W, C]`. The padding does not count towards a window's average."""
    return _average_pool(x, size=size, stride=stride, padding=((padding, padding),) * 2)
