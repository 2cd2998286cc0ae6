"""ResNet-18 and ResNet-50 (He et al., 2016), with the stride on the 3x3 convolution as in timm."""

import functools

import flax.linen as nn
import jax

from jaxlesion.models.layers import ConvNorm, DropPath, Pool
from jaxlesion.models.network import Architecture
from jaxlesion.ops.pooling import max_pool


class Residual(nn.Module):
    width: int
    stride: int
    bottleneck: bool

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.bottleneck:
            units = [(self.width, 1, 1), (self.width, 3, self.stride), (4 * self.width, 1, 1)]
        else:
            units = [(self.width, 3, self.stride), (self.width, 3, 1)]
        y = x
        for number, unit in enumerate(units, 1):
            activation = nn.relu if number < len(units) else None
            y = ConvNorm(*unit, activation=activation, name=f"unit{number}")(y, train)
        if self.stride > 1 or x.shape != y.shape:
            x = ConvNorm(y.shape[-1], 1, self.stride, name="shortcut")(x, train)
        return nn.relu(x + DropPath()(y))


class Stage(nn.Module):
    index: int
    depths: tuple[int, ...]
    bottleneck: bool

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.index == 0:
            # ReLU and the maximum commute, and after the pool there is a quarter as much to rectify.
            return nn.relu(max_pool(ConvNorm(64, 7, 2, name="stem")(x, train), 3, stride=2, padding=1))
        for block in range(self.depths[self.index - 1]):
            stride = 2 if block == 0 and self.index > 1 else 1
            x = Residual(32 * 2**self.index, stride, self.bottleneck, name=f"block{block}")(x, train)
        return Pool()(x) if self.index == 4 else x


RESNET18 = Architecture(functools.partial(Stage, depths=(2, 2, 2, 2), bottleneck=False))
RESNET50 = Architecture(functools.partial(Stage, depths=(3, 4, 6, 3), bottleneck=True))
