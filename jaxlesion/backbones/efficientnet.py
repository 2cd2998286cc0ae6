"""EfficientNet and its V2 (Tan and Le, 2019, 2021) and MobileNetV2 (Sandler et al., 2018), as in timm."""

import functools
import math
from typing import NamedTuple

import flax.linen as nn
import jax

from jaxlesion.backbones.layers import Conv, ConvNorm, DropPath, Pool, silu
from jaxlesion.backbones.variants import EfficientNet
from jaxlesion.kernels.fusion import stored
from jaxlesion.kernels.windows import same_padding


class Group(NamedTuple):
    """Blocks of one kind and width, of which the first has the stride.

    An `inverted` block expands, filters each channel and projects. A `fused` one expands and filters in one
    convolution, and a `plain` one is a single convolution.
    """

    kind: str
    blocks: int
    size: int
    stride: int
    expansion: int
    features: int


def _v2(depths: tuple[int, ...], widths: tuple[int, ...], first: str = "plain") -> tuple[Group, ...]:
    kinds = (first, "fused", "fused", *["inverted"] * 4)
    rows = zip(kinds, depths, [3] * 7, (1, 2, 2, 2, 1, 2, 1), (1, 4, 4, 4, 6, 6, 6), widths, strict=False)
    return tuple(Group(*row) for row in rows)


def _v1(depths: tuple[int, ...], sizes: tuple[int, ...], widths: tuple[int, ...]) -> tuple[Group, ...]:
    rows = zip(depths, sizes, (1, 2, 2, 2, 1, 2, 1), (1, 6, 6, 6, 6, 6, 6), widths, strict=True)
    return tuple(Group("inverted", *row) for row in rows)


BASES = {
    "v1": _v1((1, 2, 2, 3, 3, 4, 1), (3, 3, 5, 3, 5, 5, 3), (16, 24, 40, 80, 112, 192, 320)),
    "mobilenet": _v1((1, 2, 3, 4, 3, 3, 1), (3,) * 7, (16, 24, 32, 64, 96, 160, 320)),
    "v2_b": _v2((1, 2, 2, 3, 5, 8), (16, 32, 48, 96, 112, 192)),
    "v2_s": _v2((2, 4, 4, 6, 9, 15), (24, 48, 64, 128, 160, 256)),
    "v2_m": _v2((3, 5, 5, 7, 14, 18, 5), (24, 48, 80, 160, 176, 304, 512)),
    "v2_l": _v2((4, 7, 7, 10, 19, 25, 7), (32, 64, 96, 192, 224, 384, 640)),
    "v2_xl": _v2((4, 8, 8, 16, 24, 32, 8), (32, 64, 96, 192, 256, 512, 640)),
    "v2_rw_s": _v2((2, 4, 4, 6, 9, 15), (24, 48, 64, 128, 160, 272), "fused"),
    "v2_rw_m": _v2((3, 5, 5, 8, 15, 24), (24, 48, 64, 128, 160, 272), "fused"),
}
# The groups of each stage: those that work on maps of one size.
_STAGES = (range(1), range(1, 2), range(2, 3), range(3, 5), range(5, 7))


def _scaled(channels: int, variant: EfficientNet) -> int:
    """The nearest multiple of 8. But for the small V2s, one that loses over a tenth gives way to the next."""
    wanted = channels * variant.width
    nearest = max(8, int(wanted + 4) // 8 * 8)
    return nearest + 8 * (nearest < 0.9 * wanted and variant.base != "v2_b")


def _unit(
    variant: EfficientNet,
    x: jax.Array,
    train: bool,
    features: int,
    size: int = 1,
    stride: int = 1,
    *,
    name: str,
) -> jax.Array:
    return ConvNorm(
        features,
        size,
        stride,
        depthwise=name == "filter",
        activation=None if name in ("narrow", "project") else nn.relu6 if variant.lite else silu,
        epsilon=1e-3 if variant.tensorflow else 1e-5,
        padding=same_padding(x, size, stride) if variant.tensorflow else None,
        name=name,
    )(x, train)


class SqueezeExcite(nn.Module):
    hidden: int

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        y = nn.silu(Conv(self.hidden, use_bias=True, name="reduce")(x.mean((1, 2), keepdims=True)))
        return x * nn.sigmoid(Conv(x.shape[-1], use_bias=True, name="expand")(y))


class Block(nn.Module):
    variant: EfficientNet
    group: Group

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        kind, _, size, stride, expansion, features = self.group
        unit, hidden = functools.partial(_unit, self.variant), x.shape[-1] * expansion
        if kind == "plain":
            y = unit(x, train, features, size, stride, name="unit")
        elif kind == "fused":
            y = unit(x, train, hidden, size, stride, name="fuse")
            y = unit(y, train, features, name="narrow")
        else:
            y = x if expansion == 1 else unit(x, train, hidden, name="expand")
            y = unit(y, train, hidden, size, stride, name="filter")
            if not self.variant.lite:
                y = SqueezeExcite(x.shape[-1] // 4, name="se")(stored(y) if train else y)
            y = unit(y, train, features, name="project")
        y = x + DropPath()(y) if stride == 1 and x.shape == y.shape else y
        return stored(y) if train else y


class Stage(nn.Module):
    index: int
    variant: EfficientNet

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        variant, groups = self.variant, BASES[self.variant.base]
        if self.index == 0:
            x = _unit(variant, x, train, variant.stem or _scaled(32, variant), 3, 2, name="stem")
        for number in _STAGES[self.index][: len(groups) - _STAGES[self.index].start]:
            group = groups[number]._replace(features=_scaled(groups[number].features, variant))
            fixed = variant.lite and number in (0, len(groups) - 1)
            for block in range(group.blocks if fixed else math.ceil(group.blocks * variant.depth)):
                own = group._replace(stride=1) if block else group
                x = Block(variant, own, name=f"block{number}_{block}")(x, train)
        if self.index == 4:
            x = Pool()(_unit(variant, x, train, variant.features or _scaled(1280, variant), name="widen"))
        return x
