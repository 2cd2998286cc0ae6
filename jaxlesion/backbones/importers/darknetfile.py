"""Reads DarkNet19 from Darknet's `.weights` format, which records neither names nor shapes.

After a header, each convolution has its float32 biases, then any BatchNorm's scales, means and variances,
then its kernel as `[out, in, height, width]`.
"""

import math
import struct
from pathlib import Path

import numpy as np

from jaxlesion.backbones.darknet import CONVOLUTIONS19

_CLASSES = 1000
_VERSION = struct.Struct("<3i")


def _shapes() -> dict[str, tuple[int, ...]]:
    shapes: dict[str, tuple[int, ...]] = {}
    channels = 3
    for stage in CONVOLUTIONS19:
        for number, (features, size) in stage.items():
            shapes |= {
                f"bn{number}.{leaf}": (features,)
                for leaf in ("bias", "weight", "running_mean", "running_var")
            }
            shapes[f"conv{number}.weight"] = (features, channels, size, size)
            channels = features
    # The file's last convolution is 1x1 and linear, so it commutes with the average that follows it.
    return shapes | {"head.bias": (_CLASSES,), "head.weight": (_CLASSES, channels)}


def _header_length(content: bytes) -> int:
    """The version is followed by a count of the images seen, which grew to 8 bytes in version 0.2."""
    version = _VERSION.unpack_from(content) if len(content) >= _VERSION.size else None
    if version is None or not all(0 <= part < 1000 for part in version):
        raise ValueError("it does not begin with Darknet's header")
    return _VERSION.size + (8 if version >= (0, 2) else 4)


def read_darknet19(path: Path) -> dict[str, np.ndarray]:
    """The tensors, laid out as in PyTorch."""
    content, shapes = path.read_bytes(), _shapes()
    start, ends = _header_length(content), np.cumsum([math.prod(shape) for shape in shapes.values()])
    if len(content) != (length := start + 4 * ends[-1]):
        fault = "cut short" if len(content) < length else "too long"
        raise ValueError(
            f"it is {fault}, or another network's: it has {len(content):,} bytes, not {length:,}"
        )
    parts = np.split(np.frombuffer(content, "<f4", offset=start), ends[:-1])
    return {key: part.reshape(shape) for (key, shape), part in zip(shapes.items(), parts, strict=True)}
