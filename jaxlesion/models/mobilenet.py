"""MobileNetV2 (Sandler et al., 2018), as in timm's `mobilenetv2_100`."""

import flax.linen as nn
import jax

from jaxlesion.models.layers import ConvNorm, DropPath, Pool
from jaxlesion.models.network import Architecture

# For each stage, its groups of blocks: timm's group number, expansion, channels, blocks, first stride.
GROUPS = (
    ((0, 1, 16, 1, 1),),
    ((1, 6, 24, 2, 2),),
    ((2, 6, 32, 3, 2),),
    ((3, 6, 64, 4, 2), (4, 6, 96, 3, 1)),
    ((5, 6, 160, 3, 2), (6, 6, 320, 1, 1)),
)


class InvertedResidual(nn.Module):
    features: int
    expansion: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        hidden = x.shape[-1] * self.expansion
        y = x if self.expansion == 1 else ConvNorm(hidden, activation=nn.relu6, name="expand")(x, train)
        y = ConvNorm(hidden, 3, self.stride, depthwise=True, activation=nn.relu6, name="filter")(y, train)
        y = ConvNorm(self.features, name="project")(y, train)
        return x + DropPath()(y) if self.stride == 1 and x.shape == y.shape else y


class Stage(nn.Module):
    index: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.index == 0:
            x = ConvNorm(32, 3, 2, activation=nn.relu6, name="stem")(x, train)
        for group, expansion, features, blocks, stride in GROUPS[self.index]:
            for block in range(blocks):
                name = f"block{group}_{block}"
                x = InvertedResidual(features, expansion, 1 if block else stride, name=name)(x, train)
        if self.index == 4:
            x = Pool()(ConvNorm(1280, activation=nn.relu6, name="widen")(x, train))
        return x


MOBILENET_V2 = Architecture(Stage)
