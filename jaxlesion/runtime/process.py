"""Settings for the whole process, which the commands make before JAX starts its threads."""

import ctypes
import functools
import mmap
import os
import platform
import re
from collections.abc import Callable
from pathlib import Path

from jaxlesion.runtime.files import cache_dir

CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1

_M_TRIM_THRESHOLD, _M_MMAP_MAX, _M_ARENA_MAX = -1, -4, -8
_LARGE_GROWTH = 1 << 28


@functools.cache
def cpu_flags() -> frozenset[str]:
    """The instruction sets that Linux lists."""
    described = Path("/proc/cpuinfo")
    found = described.exists() and re.search(r"^(?:flags|Features)\s*:(.*)", described.read_text(), re.M)
    return frozenset(found[1].split() if found else ())


def keep_freed_memory() -> None:
    """Has glibc reuse large blocks.

    XLA's CPU runtime allocates its scratch memory anew in each call. By default glibc maps and unmaps such
    a block each time, and faulting its pages in again can cost as much as the arithmetic. Only the main
    arena can hold a block above 64 MB, hence the single arena.

    Call it before importing NumPy or anything else that starts threads. The arenas that those have made are
    handed on to XLA's threads, which then map their scratch memory in each call after all.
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


def heap_keeper() -> Callable[[], None]:
    """A function for each step of a loop. It gives the holes back whenever the heap has had to grow."""
    if platform.libc_ver()[0] != "glibc":
        return lambda: None
    sbrk = ctypes.CDLL(None).sbrk
    sbrk.restype, sbrk.argtypes = ctypes.c_void_p, [ctypes.c_ssize_t]
    end = sbrk(0)

    def keep() -> None:
        nonlocal end
        if sbrk(0) > end + _LARGE_GROWTH:
            return_freed_memory()
            end = sbrk(0)

    return keep


def fresh_pages(size: int) -> mmap.mmap:
    """That many bytes of zeros, which take no memory until they are written.

    JAX's CPU device uses an array on them where it is. NumPy's own are not aligned enough, and are copied.
    """
    return mmap.mmap(-1, max(size, 1), access=mmap.ACCESS_COPY)


def start() -> None:
    import jax
    from absl import logging

    # Orbax logs a failed write with its traceback, and then raises the error that we report.
    logging.get_absl_logger().addFilter(lambda record: "orbax" not in record.pathname)
    if not jax.config.values["jax_compilation_cache_dir"]:
        jax.config.update("jax_compilation_cache_dir", str(cache_dir("xla")))
    if "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS" not in os.environ:
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)
