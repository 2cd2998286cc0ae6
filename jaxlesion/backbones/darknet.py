"""DarkNet19 (Redmon and Farhadi, 2017) as in Darknet's own config, and DarkNet53 (2018) as in timm."""

import functools

import flax.linen as nn
import jax

from jaxlesion.backbones.layers import ConvNorm, DropPath, Pool
from jaxlesion.kernels.pooling import max_pool

# Darknet's CPU and GPU code guard BatchNorm's division differently. This is the guard of OpenCV's reader.
Unit19 = functools.partial(
    ConvNorm, activation=functools.partial(nn.leaky_relu, negative_slope=0.1), epsilon=1e-6
)
Unit53 = functools.partial(ConvNorm, activation=functools.partial(nn.leaky_relu, negative_slope=0.01))

# For each stage, its convolutions by number: channels and size. The localizer reads the third.
CONVOLUTIONS19 = (
    {1: (32, 3), 2: (64, 3), 3: (128, 3)},
    {4: (64, 1), 5: (128, 3)},
    {6: (256, 3), 7: (128, 1), 8: (256, 3)},
    {9: (512, 3), 10: (256, 1), 11: (512, 3), 12: (256, 1), 13: (512, 3)},
    {14: (1024, 3), 15: (512, 1), 16: (1024, 3), 17: (512, 1), 18: (1024, 3)},
)
POOLED_BEFORE19 = (2, 3, 6, 9, 14)
DEPTHS53 = (1, 2, 8, 8, 4)


class Stage19(nn.Module):
    index: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        for number, unit in CONVOLUTIONS19[self.index].items():
            if number in POOLED_BEFORE19:
                x = max_pool(x, 2, stride=2, ceil=True)
            x = Unit19(*unit, name=f"unit{number}")(x, train)
        return Pool()(x) if self.index == 4 else x


class Stage53(nn.Module):
    index: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.index == 0:
            x = Unit53(32, 3, name="stem")(x, train)
        features = 64 * 2**self.index
        x = Unit53(features, 3, 2, name="down")(x, train)
        for block in range(DEPTHS53[self.index]):
            narrow = Unit53(features // 2, name=f"block{block}_1")(x, train)
            x = x + DropPath()(Unit53(features, 3, name=f"block{block}_2")(narrow, train))
        return Pool()(x) if self.index == 4 else x
