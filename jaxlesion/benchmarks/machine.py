"""A process of its own for each piece of work, and what can be read off it: memory and arithmetic speed."""

import multiprocessing
import os
import re
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp

from jaxlesion.benchmarks.timing import timed
from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.runtime import process


def _inside[Result](work: Callable[[], Result], platform: str | None) -> Result:
    # JAX would otherwise take the GPU's memory from the baselines.
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    jax.config.update("jax_platforms", platform)
    jax.config.update("jax_enable_compilation_cache", False)
    return work()


def fresh[Result](work: Callable[[], Result], platform: str | None = "cpu") -> Result:
    """Runs `work`, which must pickle, with nothing compiled and no baseline's memory held."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), process.keep_freed_memory) as pool:
        return pool.submit(_inside, work, platform).result()


def peak_megabytes() -> float | None:
    """The most that this process has held so far, on its device. For a CPU it is known only on Linux."""
    if not on_cpu():
        return jax.local_devices()[0].memory_stats()["peak_bytes_in_use"] / 1e6
    # `getrusage` would count the parent's peak as well.
    status = Path("/proc/self/status")
    peak = re.search(r"VmHWM:\s*(\d+)", status.read_text()) if status.exists() else None
    return int(peak[1]) * 1024 / 1e6 if peak else None


def rates(flops: float, seconds: float, dtype: str) -> dict[str, Any]:
    """GFLOP/s: of the work, and of the machine's ceiling, which is XLA's best for a large matrix product."""
    size = 1536 if on_cpu() else 8192
    square, product = jnp.ones((size, size), dtype), jax.jit(jnp.matmul)
    best = min(timed(lambda: product(square, square).block_until_ready())[0] for _ in range(12))
    return {"gflops": flops / seconds / 1e9, "ceiling_gflops": 2 * size**3 / best / 1e9}
