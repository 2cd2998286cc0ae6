"""An operation on a sliding window, and the one place that chooses between its CPU form and XLA's own."""

import abc
import contextlib
import contextvars
import dataclasses
import functools
import weakref
from collections.abc import Callable, Iterator, MutableMapping
from typing import Any

import jax

from jaxlesion.kernels.windows import Window

# Maps row numbers of any shape to those rows, `[..., C]`, of a table of positions.
Read = Callable[[jax.Array], jax.Array]

_plain = contextvars.ContextVar("plain", default=False)


@dataclasses.dataclass(frozen=True)
class Operation(abc.ABC):
    """Maps `[B, H, W, C]`, and any weights, to `[B, H', W', F]`."""

    window: Window

    @abc.abstractmethod
    def xla(self, x: jax.Array, *weights: jax.Array) -> jax.Array:
        """The definition, and the form for accelerators."""

    def cpu(self, x: jax.Array, *weights: jax.Array) -> jax.Array:
        return self.xla(x, *weights)

    @abc.abstractmethod
    def gathered(self, read: Read, rows: jax.Array, *weights: jax.Array) -> jax.Array:
        """`[P, F]` at scattered positions. `rows` is `[P, taps]`: what each tap reads, or -1 for padding."""

    def __call__(self, x: jax.Array, *weights: jax.Array) -> jax.Array:
        """Shows in a trace as one `jit`, whose jaxpr is in `TRACED`, and takes its form when lowered."""
        if _plain.get():
            return self.xla(x, *weights)
        TRACED[_jitted(self).trace(x, *weights).jaxpr] = self
        return _jitted(self)(x, *weights)


# Not by name, which a `jit` keeps when `vmap` or `grad` turns it into another operation.
TRACED: MutableMapping[Any, Operation] = weakref.WeakKeyDictionary()


@functools.cache
def _jitted(operation: Operation) -> Any:
    def by_platform(*arrays: jax.Array) -> jax.Array:
        return jax.lax.platform_dependent(*arrays, cpu=operation.cpu, default=operation.xla)

    by_platform.__name__ = type(operation).__name__
    return jax.jit(by_platform)


@contextlib.contextmanager
def plain_xla() -> Iterator[None]:
    """Functions first traced in this block use XLA's own operations: the tests' oracle, and a baseline."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)
