"""Where XLA's CPU compiler should not fuse.

It copies cheap operations into each loop that reads their result. A random draw that is broadcast is then
made again for every pixel, and a chain of residual sums is added up again from its start.
"""

import functools
from collections.abc import Callable

import jax


def on_cpu() -> bool:
    return jax.default_backend() == "cpu"


def stored[Tree](values: Tree) -> Tree:
    """The same values. On the CPU they are written to memory once, and so is their gradient."""
    return jax.lax.optimization_barrier(values) if on_cpu() else values


def activated(activation: Callable, x: jax.Array, gain: jax.Array, shift: jax.Array) -> jax.Array:
    """`activation(x * gain + shift)`, for a gain and a shift for each channel, in the precision of `x`."""
    return activation((x * gain + shift).astype(x.dtype))


# The same in training. Its gradient keeps `x` alone, where JAX's would keep three more maps.
recomputed = jax.custom_vjp(activated, nondiff_argnums=(0,))


def _backward(activation: Callable, saved: tuple, cotangent: jax.Array) -> tuple:
    # Behind the barrier, XLA cannot tell that the forward pass had these values, and keep them.
    x, (gain, shift) = saved[0], stored(saved[1:])
    (inner,) = stored(jax.vjp(activation, (x * gain + shift).astype(x.dtype))[1](cotangent))
    total = functools.partial(jax.numpy.sum, axis=range(x.ndim - 1), dtype=gain.dtype)
    return (inner * gain).astype(x.dtype), total(inner.astype(gain.dtype) * x), total(inner)


recomputed.defvjp(lambda activation, *inputs: (activated(activation, *inputs), inputs), _backward)
