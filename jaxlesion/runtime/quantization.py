"""Kernels in 8 bits, with a scale for each output channel.

Rounding and storing are apart. Rounded kernels stay float32, so that all is calibrated and scored on the very
weights that are saved. Storing then finds the kernels that 8 bits hold exactly.
"""

import zlib
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxlesion.runtime.process import CORES, fresh_pages

_LEVELS = 127
# Float32 has 24 digits, so a scale of this many times a level is exact, and so is the way back.
_SCALE_DIGITS = 16
_CODES, _SCALE, _SHAPE = "@codes", "@scale", "@shape"


def _is_kernel(array: np.ndarray) -> bool:
    """Not a vector that is laid out as a table, whose every value would have a scale of its own."""
    return array.dtype == np.float32 and array.ndim > 1 and array.size >= 8 * array.shape[-1] > 0


def _quantized(kernel: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    digits, exponent = np.frexp(np.abs(kernel).reshape(-1, kernel.shape[-1]).max(0) / np.float32(_LEVELS))
    scale = np.ldexp(np.ceil(digits * 2**_SCALE_DIGITS), exponent - _SCALE_DIGITS)
    scale = np.maximum(scale, np.finfo(np.float32).tiny)
    return np.rint(kernel / scale).astype(np.int8), scale


def rounded(tree: Any) -> Any:
    """With each kernel at the nearest of 255 levels."""
    return jax.tree.map(lambda own: np.multiply(*_quantized(own)) if _is_kernel(own) else own, tree)


def _is_rounded(kernel: np.ndarray) -> bool:
    return bool(np.isfinite(kernel).all()) and np.multiply(*_quantized(kernel)).tobytes() == kernel.tobytes()


def packed(flat: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """The same arrays to the bit, in a quarter of the bytes where they are `rounded`."""
    result = {}
    for name, array in flat.items():
        if _is_kernel(array) and _is_rounded(array[..., :1]) and _is_rounded(array):
            codes, result[name + _SCALE] = _quantized(array)
            result[name + _CODES] = np.frombuffer(zlib.compress(codes.tobytes()), np.uint8)
            result[name + _SHAPE] = np.array(array.shape, np.int64)
        else:
            result[name] = array
    return result


def unpacked(flat: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    result = dict(flat)

    def kernel(name: str) -> np.ndarray:
        codes = np.frombuffer(zlib.decompress(result.pop(name + _CODES)), np.int8)
        out = np.ndarray(result.pop(name + _SHAPE), np.float32, fresh_pages(4 * codes.size))
        return np.multiply(codes.reshape(out.shape), result.pop(name + _SCALE), out)

    names = [name.removesuffix(_CODES) for name in flat if name.endswith(_CODES)]
    with ThreadPoolExecutor(CORES) as pool:
        kernels = dict(zip(names, pool.map(kernel, names), strict=True))
    return result | kernels
