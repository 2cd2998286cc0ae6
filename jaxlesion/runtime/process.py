"""Settings for the whole process, which the commands make before JAX starts its threads."""

import ctypes
import os
import platform

from jaxlesion.runtime.files import cache_dir

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks.

    XLA's CPU runtime allocates its scratch memory anew in each call. By default glibc maps and unmaps such
    a block each time, and faulting its pages in again can cost as much as the arithmetic. Only the main
    arena can hold a block above 64 MB, hence the single arena.
    """
    if platform.libc_ver()[0] == "glibc":
        mallopt = ctypes.CDLL(None).mallopt
        mallopt(_M_MMAP_MAX, 0)
        mallopt(_M_TRIM_THRESHOLD, -1)  # Never.
        mallopt(_M_ARENA_MAX, 1)


def return_freed_memory() -> None:
    """Small allocations split a kept block, and the next call takes a new one. This gives the holes back."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def start() -> None:
    keep_freed_memory()
    import jax
    from absl import logging

    # Orbax logs a failed write with its traceback, and then raises the error that we report.
    logging.get_absl_logger().addFilter(lambda record: "orbax" not in record.pathname)
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("xla")))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
