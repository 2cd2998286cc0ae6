"""Traced programs, kept on disk. JAX's own cache spares only the compiler, and tracing takes seconds too."""

import functools
import hashlib
import threading
from collections.abc import Callable, Hashable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax

from jaxlesion.runtime.files import remembered
from jaxlesion.runtime.precision import float32_jit

_LOCK = threading.Lock()


@functools.cache
def _code() -> str:
    """Changes with anything that a trace may have run."""
    digest = hashlib.sha256(f"{jax.__version__} {metadata.version('flax')}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


@functools.cache
def _program(function: Callable, static: tuple, tree: Any, shapes: tuple, setting: str) -> Callable:
    def export() -> bytes:
        def flat(*leaves: jax.Array) -> Any:
            return function(*static, *jax.tree.unflatten(tree, leaves))

        return bytes(jax.export.export(float32_jit(flat))(*shapes).serialize())

    key = f"{_code()} {function.__module__}.{function.__qualname__} {static} {tree} {shapes} {setting}"
    return jax.jit(jax.export.deserialize(bytearray(remembered("programs", key, export))).call)


@functools.cache
def stored_jit(function: Callable, *static: Hashable) -> Callable:
    """`float32_jit` of `function(*static, *arrays)`, traced once on this machine.

    The `repr` of `static` and this package's source must fix what the function does.
    """

    def call(*arrays: Any) -> Any:
        leaves, tree = jax.tree.flatten(arrays)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        setting = str([jax.default_backend(), jax.config.values["jax_enable_x64"]])
        with _LOCK:
            program = _program(function, static, tree, shapes, setting)
        return program(*leaves)

    return call
