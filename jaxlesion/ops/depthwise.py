"""Depthwise convolution on the CPU, as shifted multiply-adds. XLA's own form is ten times slower."""

import functools
import math
from collections.abc import Callable

import jax
import jax.numpy as jnp

from jaxlesion.ops.windows import Padding, pad, spread, taps, taps_along, total

UNROLLED_IMAGES = 16


def _apply(function: Callable[[jax.Array], jax.Array], x: jax.Array, size: int) -> jax.Array:
    """Large kernels go image by image. The loop also fences the sum off from a reduction that follows, such
    as LayerNorm's, into which XLA would otherwise pull it at the cost of a copy for each tap.
    """
    return function(x) if size <= 3 else jax.lax.map(lambda image: function(image[None])[0], x)


def _forward(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    size = len(kernel)

    def weighted_taps(x: jax.Array) -> jax.Array:
        views = taps(pad(x, padding), size, stride)
        return total(view * kernel[tap // size, tap % size, 0] for tap, view in enumerate(views))

    return _apply(weighted_taps, x, size)


def _kernel_gradient(x: jax.Array, cotangent: jax.Array, size: int, stride: int) -> jax.Array:
    """Accumulates one output row at a time, adding images term by term.

    A reduction would first copy each tap's view to memory. Written as sums of slices, the products fuse
    into one loop over rows that stay in cache.
    """
    batch, height, width, channels = cotangent.shape
    unrolled = math.gcd(batch, UNROLLED_IMAGES)
    x, cotangent = (a.reshape(-1, unrolled, *a.shape[1:]) for a in (x, cotangent))

    def add_row(row: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
        seen = jax.lax.dynamic_slice_in_dim(x, row * stride, size, 2)
        wanted = jax.lax.dynamic_slice_in_dim(cotangent, row, 1, 2)
        return [
            running + total(view[:, image] * wanted[:, image] for image in range(unrolled))
            for running, view in zip(sums, taps_along(seen, 3, size, stride), strict=True)
        ]

    zeros = jnp.zeros_like(cotangent, shape=(batch // unrolled, size, width, channels))
    sums = jax.lax.fori_loop(0, height, add_row, [zeros] * size)
    return jnp.stack([column.sum((0, 2)) for column in sums], 1)[:, :, None]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def depthwise(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    """`x` is `[B, H, W, C]` and `kernel` is `[size, size, 1, C]`."""
    return _forward(x, kernel, stride, padding)


def _backward(stride: int, padding: Padding, saved: tuple, cotangent: jax.Array) -> tuple:
    x, kernel = saved
    size = len(kernel)

    def weighted(tap: int, g: jax.Array) -> jax.Array:
        return g * kernel[tap // size, tap % size, 0]

    dx = _apply(lambda g: spread(weighted, [g], x.shape[1:3], size, stride, padding), cotangent, size)
    return dx, _kernel_gradient(pad(x, padding), cotangent, size, stride)


depthwise.defvjp(lambda x, kernel, *window: (_forward(x, kernel, *window), (x, kernel)), _backward)
