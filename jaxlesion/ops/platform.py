"""The one place that chooses between an operation's CPU form and XLA's own."""

import contextlib
import contextvars
from collections.abc import Callable, Iterator

import jax

_plain = contextvars.ContextVar("plain", default=False)


@contextlib.contextmanager
def plain_xla() -> Iterator[None]:
    """Functions first traced in this block use XLA's own operations: the tests' oracle, and a peer."""
    token = _plain.set(True)
    try:
        yield
    finally:
        _plain.reset(token)


def by_platform(name: str, *, cpu: Callable, xla: Callable, static: tuple[str, ...]) -> Callable:
    """An operation that shows in a trace as one `jit` called `name`, and takes its form when lowered."""

    def operation(*arrays: jax.Array, plain: bool, **settings: object) -> jax.Array:
        if plain:
            return xla(*arrays, **settings)
        return jax.lax.platform_dependent(
            *arrays, cpu=lambda *a: cpu(*a, **settings), default=lambda *a: xla(*a, **settings)
        )

    operation.__name__ = name
    jitted = jax.jit(operation, static_argnames=("plain", *static))
    return lambda *arrays, **settings: jitted(*arrays, plain=_plain.get(), **settings)
