"""Float32 products that are float32 on every device. By default a GPU uses TF32, and a TPU bfloat16."""

import functools
from collections.abc import Callable
from typing import Any

import jax


def float32_jit(function: Callable, **options: Any) -> Any:
    """`jax.jit`, with all digits kept in every product and convolution that does not itself ask for fewer.

    The precision is set while tracing, since JAX keeps it for each thread, and a global setting would reach
    the rest of a user's program.
    """

    @functools.wraps(function)
    def traced(*arguments: Any, **keywords: Any) -> Any:
        with jax.default_matmul_precision("highest"):
            return function(*arguments, **keywords)

    return jax.jit(traced, **options)
