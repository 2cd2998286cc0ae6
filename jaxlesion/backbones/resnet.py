"""ResNet (He et al., 2016) and its wide, ResNeXt and "bag of tricks" forms, as in timm.

The stride is on the 3x3 convolution.
"""

import flax.linen as nn
import jax

from jaxlesion.backbones.layers import ConvNorm, DropPath, Pool
from jaxlesion.backbones.variants import ResNet
from jaxlesion.kernels.pooling import average_pool, max_pool


class Residual(nn.Module):
    variant: ResNet
    width: int
    stride: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        variant, stride = self.variant, self.stride
        if variant.bottleneck:
            inner = self.width * variant.group_width // 64 * variant.groups
            units = [(inner, 1, 1), (inner, 3, stride), (4 * self.width, 1, 1)]
        else:
            units = [(self.width, 3, stride), (self.width, 3, 1)]
        y = x
        for number, unit in enumerate(units, 1):
            activation, groups = (
                nn.relu if number < len(units) else None,
                variant.groups if number == 2 else 1,
            )
            y = ConvNorm(*unit, activation=activation, groups=groups, name=f"unit{number}")(y, train)
        if stride > 1 or x.shape != y.shape:
            if stride > 1 and variant.pooled_shortcut:
                x, stride = average_pool(x, 2, stride=2, ceil=True), 1
            x = ConvNorm(y.shape[-1], 1, stride, name="shortcut")(x, train)
        return nn.relu(x + DropPath()(y))


class Stage(nn.Module):
    index: int
    variant: ResNet

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.index == 0:
            *first, features = self.variant.stem
            for number, own in enumerate(first):
                x = ConvNorm(own, 3, 1 if number else 2, activation=nn.relu, name=f"early{number}")(x, train)
            size, stride = (3, 1) if first else (7, 2)
            x = ConvNorm(features, size, stride, name="stem")(x, train)
            # ReLU and the maximum commute, and after the pool there is a quarter as much to rectify.
            return nn.relu(max_pool(x, 3, stride=2, padding=1))
        for block in range(self.variant.depths[self.index - 1]):
            stride = 2 if block == 0 and self.index > 1 else 1
            x = Residual(self.variant, 32 * 2**self.index, stride, name=f"block{block}")(x, train)
        return Pool()(x) if self.index == 4 else x
