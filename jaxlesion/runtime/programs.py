"""Compiled programs, kept on disk. JAX's own cache spares only the compiler, and tracing takes seconds."""

import functools
import hashlib
import os
import pickle
import platform
import threading
import uuid
from collections.abc import Callable, Hashable
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
from jax.experimental import serialize_executable

from jaxlesion.runtime.files import remembered
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.runtime.process import CORES, cpu_flags

# Streams that start together wait for one of them to compile.
_LOCK = threading.Lock()


@functools.cache
def _code() -> str:
    """Changes with anything that a trace may have run."""
    digest = hashlib.sha256(f"{jax.__version__} {metadata.version('flax')}".encode())
    for path in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(path.read_bytes())
    return digest.hexdigest()


def _machine() -> str:
    """Changes with anything that the compiler goes by. One cache may serve a cluster of unlike hosts."""
    device = jax.local_devices()[0]
    compiler = jax.lib.__version__, device.client.platform_version, os.environ.get("XLA_FLAGS")
    return str([*compiler, device.device_kind, platform.machine(), sorted(cpu_flags()), CORES])


@functools.cache
def _program(function: Callable, static: tuple, tree: Any, shapes: tuple, x64: bool) -> Callable:
    def flat(*leaves: jax.Array) -> Any:
        return function(*static, *jax.tree.unflatten(tree, leaves))

    def compiled() -> bytes:
        # A new name misses JAX's own cache. A program from there would be stored without its kernels.
        flat.__name__ += uuid.uuid4().hex
        return pickle.dumps(serialize_executable.serialize(float32_jit(flat).lower(*shapes).compile()))

    if not jax.config.values["jax_enable_compilation_cache"] or jax.device_count() > 1:
        return float32_jit(flat)
    key = [_code(), _machine(), function.__module__, function.__qualname__, static, tree, shapes, x64]
    return serialize_executable.deserialize_and_load(
        *pickle.loads(remembered("programs", str(key), compiled))
    )


@functools.cache
def stored_jit(function: Callable, *static: Hashable) -> Callable:
    """`float32_jit` of `function(*static, *arrays)`. On a machine with one device, it is compiled only once.

    The `repr` of `static` and this package's source must fix what the function does.
    """

    def call(*arrays: Any) -> Any:
        leaves, tree = jax.tree.flatten(arrays)
        shapes = tuple(jax.ShapeDtypeStruct(leaf.shape, leaf.dtype) for leaf in leaves)
        with _LOCK:
            program = _program(function, static, tree, shapes, jax.config.values["jax_enable_x64"])
        return program(*leaves)

    return call
