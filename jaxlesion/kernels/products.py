"""Matrix products that suit the CPU: which library makes them, and in training its bfloat16 instructions."""

import contextlib
import contextvars
import functools
from collections.abc import Iterator
from typing import Any

import jax
import jax.numpy as jnp

from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.kernels.windows import fenced
from jaxlesion.runtime.process import cpu_flags

# Below this, rounding the operands takes as long as the narrower product saves.
_SHORTEST_SIDE = 96

_LEFT_TO_YNNPACK = "xla_cpu_experimental_ynn_fusion_type"

_narrow = contextvars.ContextVar("narrow", default=False)


def cpu_has_bfloat16() -> bool:
    return "avx512_bf16" in cpu_flags()


def compiler_options() -> dict[str, Any]:
    """For a training step. With AVX2 alone, Eigen's matrix products beat XLA's default on large layers."""
    return _eigen() if on_cpu() and "avx2" in cpu_flags() and "avx512f" not in cpu_flags() else {}


@functools.cache
def _eigen() -> dict[str, Any]:
    options = {_LEFT_TO_YNNPACK: "LIBRARY_FUSION_TYPE_REDUCE,LIBRARY_FUSION_TYPE_INDIVIDUAL_CONVOLUTION"}
    try:
        jax.jit(lambda: None).lower().compile(options)
    except jax.errors.JaxRuntimeError:  # The option is experimental, and a later XLA may not have it.
        return {}
    return options


@contextlib.contextmanager
def narrow_products(wanted: bool) -> Iterator[None]:
    """In this block, `dot_general` multiplies large matrices in bfloat16, and adds in float32."""
    token = _narrow.set(wanted)
    try:
        yield
    finally:
        _narrow.reset(token)


def _rounded(a: jax.Array, b: jax.Array) -> jax.Array:
    a, b = a.astype(jnp.bfloat16), b.astype(jnp.bfloat16)
    return jnp.dot(a, b, precision=jax.lax.Precision.DEFAULT, preferred_element_type=jnp.float32)


def _transposed(x: jax.Array) -> jax.Array:
    """XLA goes back to float32 for a product with a transposed side, so it must not see that this is one."""
    return fenced(jnp.transpose, x.astype(jnp.bfloat16))


@jax.custom_vjp
def _narrow_dot(x: jax.Array, weights: jax.Array) -> jax.Array:
    return _rounded(x, weights)


def _forward(x: jax.Array, weights: jax.Array) -> tuple:
    return _rounded(x, weights), (x.astype(jnp.bfloat16), weights.astype(jnp.bfloat16))


def _backward(saved: tuple, cotangent: jax.Array) -> tuple:
    x, weights = saved
    return _rounded(cotangent, _transposed(weights)), _rounded(_transposed(x), cotangent)


_narrow_dot.defvjp(_forward, _backward)


def dot_general(x: jax.Array, weights: jax.Array, *args: Any, **options: Any) -> jax.Array:
    """For `nn.Dense` on rows: `[N, C]` by `[C, F]`."""
    if _narrow.get() and min(*x.shape, *weights.shape) >= _SHORTEST_SIDE:
        return _narrow_dot(x, weights)
    return jax.lax.dot_general(x, weights, *args, **options)
