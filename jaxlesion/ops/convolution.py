"""Convolution: XLA's own on accelerators, and on the CPU the fastest form for the kernel's shape."""

import functools

import einops
import jax
import jax.numpy as jnp

from jaxlesion.ops import winograd
from jaxlesion.ops.depthwise import depthwise
from jaxlesion.ops.platform import by_platform
from jaxlesion.ops.windows import Padding, pad, spread, taps

# On maps no larger than this, XLA's convolution is up to 50 times as slow as a product over patches.
_SMALL_MAP = 4


def _xla(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    return jax.lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        padding,
        dimension_numbers=("NHWC", "HWIO", "NHWC"),
        feature_group_count=x.shape[-1] // kernel.shape[2],
    )


def _patches(x: jax.Array, size: int, stride: int, padding: Padding) -> jax.Array:
    """Each window's values side by side, in the order of a flattened kernel: `[B, H', W', size^2 C]`."""
    x = pad(x, padding)
    if size == stride:
        x = x[:, : x.shape[1] // size * size, : x.shape[2] // size * size]
        return einops.rearrange(x, "b (h i) (w j) c -> b h w (i j c)", i=size, j=size)
    return jnp.concatenate(taps(x, size, stride), -1)


def _dense_backward(stride: int, padding: Padding, saved: tuple, cotangent: jax.Array) -> tuple:
    """Both gradients as matrix products over patches, which beat XLA's dilated convolutions."""
    x, kernel = saved
    size, _, channels, features = kernel.shape
    flat = cotangent.reshape(-1, features)
    dk = _patches(x, size, stride, padding).reshape(len(flat), -1).T @ flat
    by_tap = (flat @ kernel.reshape(-1, features).T).reshape(*cotangent.shape[:3], -1)

    def of_tap(tap: int, g: jax.Array) -> jax.Array:
        return g[..., tap * channels : (tap + 1) * channels]

    return spread(of_tap, [by_tap], x.shape[1:3], size, stride, padding), dk.reshape(kernel.shape)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2, 3))
def _dense(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    return _xla(x, kernel, stride, padding)


_dense.defvjp(lambda x, kernel, *window: (_xla(x, kernel, *window), (x, kernel)), _dense_backward)


def _cpu(x: jax.Array, kernel: jax.Array, stride: int, padding: Padding) -> jax.Array:
    size, _, channels, features = kernel.shape
    if channels != x.shape[-1]:
        return depthwise(x, kernel, stride, padding)
    if (size, stride, padding) == (3, 1, ((1, 1), (1, 1))) and winograd.pays(x.shape, features):
        return winograd.winograd(x, kernel)
    if size <= stride or max(x.shape[1:3]) <= _SMALL_MAP:
        patches = _patches(x, size, stride, padding)
        y = patches.reshape(-1, patches.shape[-1]) @ kernel.reshape(-1, features)
        return y.reshape(*patches.shape[:3], features)
    return _dense(x, kernel, stride, padding)


_convolve = by_platform("convolve", cpu=_cpu, xla=_xla, static=("stride", "padding"))


def convolve(x: jax.Array, kernel: jax.Array, *, stride: int = 1, padding: int | Padding = 0) -> jax.Array:
    """`x` is `[B, H, W, C]`. `kernel` is a dense `[size, size, C, F]` or a depthwise `[size, size, 1, C]`."""
    sides = ((padding, padding),) * 2 if isinstance(padding, int) else padding
    return _convolve(x, kernel, stride=stride, padding=sides)
