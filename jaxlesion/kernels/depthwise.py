"""Depthwise convolution on the CPU, as shifted multiply-adds. XLA's own form is ten times slower."""

import functools
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp

from jaxlesion.kernels.windows import Window, fenced, stored_pad, taps_along, total

UNROLLED_ROWS = 12


def weighted(taps: Iterable[jax.Array], kernel: jax.Array) -> jax.Array:
    return total(tap * row for tap, row in zip(taps, kernel.reshape(-1, kernel.shape[-1]), strict=True))


def summed(window: Window, function: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """A large window's sum is fenced, or XLA would pull it into LayerNorm's reduction, and copy each tap."""
    return fenced(function, x) if window.area > 9 else function(x)


def _forward(x: jax.Array, kernel: jax.Array, window: Window) -> tuple[jax.Array, tuple]:
    x = stored_pad(x, window.padding)
    return summed(window, lambda x: weighted(window.unpadded.taps(x), kernel), x), (x, kernel)


def _kernel_gradient(x: jax.Array, cotangent: jax.Array, window: Window) -> jax.Array:
    """Accumulates a few rows of one padded image at a time, term by term.

    A reduction would first copy each tap's view to memory. Written as sums of slices, the products fuse
    into one loop over rows that stay in cache.
    """
    batch, height, width, channels = cotangent.shape
    (rows, columns), stride, dilation = window.size, window.stride[0], window.dilation[0]
    band = max(length for length in range(1, UNROLLED_ROWS + 1) if height % length == 0)
    span = (rows - 1) * dilation + 1

    def add_band(number: jax.Array, sums: list[jax.Array]) -> list[jax.Array]:
        image, top = jax.lax.div(number, height // band), jax.lax.rem(number, height // band) * band

        def cut(maps: jax.Array, top: jax.Array, length: int) -> jax.Array:
            start, shape = (image, top, *[jnp.zeros_like(top)] * 2), (1, length, *maps.shape[2:])
            return jax.lax.dynamic_slice(maps, start, shape, allow_negative_indices=False)

        seen, wanted = cut(x, top * stride, (band - 1) * stride + span), cut(cotangent, top, band)
        return [
            running
            + total(
                tap * wanted[:, row : row + 1]
                for row, tap in enumerate(taps_along(view, 1, band, dilation, stride))
            )
            for running, view in zip(sums, window.along(seen, 1), strict=True)
        ]

    zeros = jnp.zeros_like(cotangent, shape=(1, rows, width, channels))
    sums = jax.lax.fori_loop(0, batch * height // band, add_band, [zeros] * columns)
    return jnp.stack([column.sum((0, 2)) for column in sums], 1)[:, :, None]


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def depthwise(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    """`x` is `[B, H, W, C]` and `kernel` is `[*window.size, 1, C]`."""
    return _forward(x, kernel, window)[0]


def _backward(window: Window, saved: tuple, cotangent: jax.Array) -> tuple:
    x, kernel = saved
    rows = kernel.reshape(-1, kernel.shape[-1])
    shape = tuple(length - sum(sides) for length, sides in zip(x.shape[1:3], window.padding, strict=True))
    dx = summed(window, lambda g: window.spread(lambda tap, g: g * rows[tap], [g], shape), cotangent)
    return dx, _kernel_gradient(x, cotangent, window)


depthwise.defvjp(_forward, _backward)
