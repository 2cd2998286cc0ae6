"""Depthwise convolution on the CPU, as shifted multiply-adds. XLA's own form is ten times slower."""

import functools
import math
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp

from jaxlesion.kernels.windows import Window, fenced, pad, total

UNROLLED_IMAGES = 16


def weighted(taps: Iterable[jax.Array], kernel: jax.Array) -> jax.Array:
    return total(tap * row for tap, row in zip(taps, kernel.reshape(-1, kernel.shape[-1]), strict=True))


def summed(window: Window, function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """A large window's sum is fenced, or XLA would pull it into LayerNorm's reduction, and copy each tap."""
    return fenced(function, x) if window.area > 9 else function(x)


def _forward(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    return summed(window, lambda x: weighted(window.taps(x), kernel), x)


def _kernel_gradient(x: jax.Array, cotangent: jax.Array, window: Window) -> jax.Array:
    """Accumulates one output row at a time, adding images term by term.

    A reduction would first copy each tap's view to memory. Written as sums of slices, the products fuse
    into one loop over rows that stay in cache.
    """
    batch, height, width, channels = cotangent.shape
    (rows, columns), dilation = window.size, window.dilation[0]
    unrolled = math.gcd(batch, UNROLLED_IMAGES)
    x = pad(x, window.padding)

    def add_row(row: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
        seen = jax.lax.dynamic_slice_in_dim(x, row * window.stride[0], (rows - 1) * dilation + 1, 1)
        wanted = jax.lax.dynamic_slice_in_dim(cotangent, row, 1, 1).reshape(-1, unrolled, 1, width, channels)
        views = [v.reshape(-1, unrolled, *v.shape[1:]) for v in window.along(seen[:, ::dilation], 1)]
        return [
            running + total(view[:, image] * wanted[:, image] for image in range(unrolled))
            for running, view in zip(sums, views, strict=True)
        ]

    zeros = jnp.zeros_like(cotangent, shape=(batch // unrolled, rows, width, channels))
    sums = jax.lax.fori_loop(0, height, add_row, [zeros] * columns)
    return jnp.stack([column.sum((0, 2)) for column in sums], 1)[:, :, None]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    """`x` is `[B, H, W, C]` and `kernel` is `[*window.size, 1, C]`."""
    return _forward(x, kernel, window)


def _backward(window: Window, saved: tuple, cotangent: jax.Array) -> tuple:
    x, kernel = saved
    rows = kernel.reshape(-1, kernel.shape[-1])
    dx = summed(window, lambda g: window.spread(lambda tap, g: g * rows[tap], [g], x.shape[1:3]), cotangent)
    return dx, _kernel_gradient(x, cotangent, window)


depthwise.defvjp(lambda x, kernel, window: (_forward(x, kernel, window), (x, kernel)), _backward)
