"""A network as a user might write it, in plain `lax`. Nothing in jaxlesion is tuned on it.

It has what ours lack: grouped, dilated and 1x7 convolutions, SiLU and a global gate.
"""

import dataclasses
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

NAME = "plain_lax"
# Kernel height and width, input and output channels, stride, dilation, groups.
LAYERS = {
    "stem": (5, 5, 3, 32, 2, 1, 1),
    "widen": (3, 3, 32, 48, 1, 1, 1),
    "inner": (3, 3, 48, 48, 1, 1, 1),
    "outer": (3, 3, 48, 48, 1, 1, 1),
    "expand": (1, 1, 48, 144, 1, 1, 1),
    "depthwise": (5, 5, 144, 144, 2, 1, 144),
    "project": (1, 1, 144, 96, 1, 1, 1),
    "dilated": (3, 3, 96, 96, 1, 2, 1),
    "grouped": (3, 3, 96, 192, 2, 1, 4),
    "squeeze": (1, 1, 192, 24, 1, 1, 1),
    "excite": (1, 1, 24, 192, 1, 1, 1),
    "across": (1, 7, 192, 128, 1, 1, 1),
    "down": (7, 1, 128, 192, 1, 1, 1),
    "last": (1, 1, 192, 768, 1, 1, 1),
    "head": (1, 1, 768, 7, 1, 1, 1),
}
Weights = dict[str, tuple[Any, Any]]


@dataclasses.dataclass(frozen=True)
class Library:
    """What `forward` needs of JAX or PyTorch. The pools are 2x2."""

    convolve: Callable[[str, Any], Any]
    silu: Callable[[Any], Any]
    sigmoid: Callable[[Any], Any]
    max_pool: Callable[[Any], Any]
    average_pool: Callable[[Any], Any]
    mean: Callable[[Any], Any]


def forward(use: Library, x: Any) -> Any:
    def unit(name: str, x: Any) -> Any:
        return use.silu(use.convolve(name, x))

    x = use.max_pool(unit("widen", unit("stem", x)))
    x = x + use.convolve("outer", unit("inner", x))
    x = use.convolve("project", unit("depthwise", unit("expand", x)))
    x = unit("grouped", x + unit("dilated", x))
    x = x * use.sigmoid(use.convolve("excite", unit("squeeze", use.mean(x))))
    x = use.average_pool(x + unit("down", unit("across", x)))
    return use.convolve("head", use.mean(unit("last", x))).reshape(-1, LAYERS["head"][3])


def padding(name: str) -> tuple[int, int]:
    height, width, *_, dilation, _ = LAYERS[name]
    return height // 2 * dilation, width // 2 * dilation


def weights() -> Weights:
    random, drawn = np.random.RandomState(0), {}
    for name, (height, width, channels, features, *_, groups) in LAYERS.items():
        shape = (height, width, channels // groups, features)
        kernel = random.normal(0, np.sqrt(2 / np.prod(shape[:3])), shape)
        drawn[name] = kernel.astype(np.float32), random.uniform(-0.2, 0.2, features).astype(np.float32)
    return drawn


def logits(weights: Weights, images: jax.Array, dtype: str) -> jax.Array:
    def convolve(name: str, x: jax.Array) -> jax.Array:
        (kernel, bias), (*_, stride, dilation, groups) = (
            (w.astype(dtype) for w in weights[name]),
            LAYERS[name],
        )
        sides, axes = [(side, side) for side in padding(name)], ("NHWC", "HWIO", "NHWC")
        return bias + jax.lax.conv_general_dilated(
            x, kernel, (stride,) * 2, sides, None, (dilation,) * 2, axes, groups
        )

    window = (1, 2, 2, 1), (1, 2, 2, 1), "VALID"
    library = Library(
        convolve,
        jax.nn.silu,
        jax.nn.sigmoid,
        lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, *window),
        lambda x: jax.lax.reduce_window(x, 0.0, jax.lax.add, *window) / 4,
        lambda x: x.mean((1, 2), keepdims=True),
    )
    return forward(library, (images / 255).astype(dtype))
