"""Convolution: XLA's own on accelerators, and on the CPU the fastest form for the kernel's shape."""

import dataclasses
import functools
from typing import Any

import einops
import jax
import jax.numpy as jnp

from jaxlesion.kernels import winograd
from jaxlesion.kernels.depthwise import depthwise, summed, weighted
from jaxlesion.kernels.operation import Operation, Read
from jaxlesion.kernels.windows import Padding, Window, pad

# On maps no larger than this, XLA's convolution is up to 50 times as slow as a product over patches.
_SMALL_MAP = 4


def _patches(x: jax.Array, window: Window) -> jax.Array:
    """Each window's values side by side, in the order of a flattened kernel: `[B, H', W', taps C]`."""
    if window.size != window.stride or window.dilation != (1, 1):
        return jnp.concatenate(window.taps(x), -1)
    x, (rows, columns) = pad(x, window.padding), window.size
    x = x[:, : x.shape[1] // rows * rows, : x.shape[2] // columns * columns]
    return einops.rearrange(x, "b (h i) (w j) c -> b h w (i j c)", i=rows, j=columns)


def _product(patches: jax.Array, kernel: jax.Array, groups: int, precision: Any = None) -> jax.Array:
    """`[..., taps C]` to `[..., F]`."""
    flat = patches.reshape(-1, patches.shape[-1])
    if groups == 1:
        y = jnp.dot(flat, kernel.reshape(flat.shape[1], -1), precision=precision)
    else:
        flat = einops.rearrange(flat, "p (t g c) -> g p (t c)", g=groups, c=kernel.shape[2])
        y = jnp.matmul(
            flat, einops.rearrange(kernel, "i j c (g f) -> g (i j c) f", g=groups), precision=precision
        )
        y = y.swapaxes(0, 1)
    return y.reshape(*patches.shape[:-1], -1)


def _dense_backward(window: Window, saved: tuple, cotangent: jax.Array) -> tuple:
    """Both gradients as matrix products over patches, which beat XLA's dilated convolutions."""
    x, kernel = saved
    channels, features = kernel.shape[2:]
    flat = cotangent.reshape(-1, features)
    dk = _patches(x, window).reshape(len(flat), -1).T @ flat
    by_tap = (flat @ kernel.reshape(-1, features).T).reshape(*cotangent.shape[:3], -1)

    def of_tap(tap: int, g: jax.Array) -> jax.Array:
        return g[..., tap * channels : (tap + 1) * channels]

    return window.spread_apart(of_tap, [by_tap], x.shape[1:3]), dk.reshape(kernel.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def _dense(x: jax.Array, kernel: jax.Array, window: Window) -> jax.Array:
    return Convolution(window).xla(x, kernel)


_dense.defvjp(lambda x, kernel, window: (Convolution(window).xla(x, kernel), (x, kernel)), _dense_backward)


@dataclasses.dataclass(frozen=True)
class Convolution(Operation):
    """Its one weight is the kernel, `[*window.size, C / groups, F]`."""

    precision: Any = None

    def xla(self, x: jax.Array, *weights: jax.Array) -> jax.Array:
        (kernel,), window = weights, self.window
        return jax.lax.conv_general_dilated(
            x,
            kernel,
            window.stride,
            window.padding,
            rhs_dilation=window.dilation,
            dimension_numbers=("NHWC", "HWIO", "NHWC"),
            feature_group_count=x.shape[-1] // kernel.shape[2],
            precision=self.precision,
        )

    def cpu(self, x: jax.Array, *weights: jax.Array) -> jax.Array:
        (kernel,), window = weights, self.window
        groups = x.shape[-1] // kernel.shape[2]
        if groups == x.shape[-1] == kernel.shape[3]:
            return depthwise(x, kernel, window)
        if winograd.pays(window, x.shape, kernel.shape):
            return winograd.winograd(x, kernel, window.padding)
        apart = all(size <= stride for size, stride in zip(window.size, window.stride, strict=True))
        if apart or groups > 1 or max(x.shape[1:3]) <= _SMALL_MAP:
            return _product(_patches(x, window), kernel, groups)
        return _dense(x, kernel, window)

    def gathered(self, read: Read, rows: jax.Array, *weights: jax.Array) -> jax.Array:
        (kernel,) = weights

        def seen(rows: jax.Array) -> jax.Array:
            return jnp.where(rows[..., None] < 0, 0, read(rows))

        channels = jax.eval_shape(read, rows).shape[-1]
        if kernel.shape[2:] == (1, channels):
            wide = kernel.astype(jnp.promote_types(kernel.dtype, jnp.float32))
            return summed(self.window, lambda rows: weighted(map(seen, rows.T), wide), rows).astype(
                kernel.dtype
            )
        return _product(
            seen(rows).reshape(len(rows), -1), kernel, channels // kernel.shape[2], self.precision
        )


def convolve(x: jax.Array, kernel: jax.Array, *, stride: int = 1, padding: int | Padding = 0) -> jax.Array:
    """`x` is `[B, H, W, C]`, and `kernel` is `[size, size, C / groups, F]`."""
    return Convolution(Window.square(len(kernel), stride, padding))(x, kernel)
