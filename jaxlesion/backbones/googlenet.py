"""GoogLeNet (Szegedy et al., 2015) as in torchvision, without the auxiliary heads."""

import functools

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxlesion.backbones.layers import ConvNorm, Pool
from jaxlesion.kernels.pooling import max_pool

Unit = functools.partial(ConvNorm, activation=nn.relu, epsilon=1e-3)

# Channels of the 1x1 branch, of the two units of each 3x3 branch, and after the pool.
MODULES = {
    2: {"3a": (64, 96, 128, 16, 32, 32), "3b": (128, 128, 192, 32, 96, 64)},
    3: {
        "4a": (192, 96, 208, 16, 48, 64),
        "4b": (160, 112, 224, 24, 64, 64),
        "4c": (128, 128, 256, 24, 64, 64),
        "4d": (112, 144, 288, 32, 64, 64),
        "4e": (256, 160, 320, 32, 128, 128),
    },
    4: {"5a": (256, 160, 320, 32, 128, 128), "5b": (384, 192, 384, 48, 128, 128)},
}


class Inception(nn.Module):
    channels: tuple[int, ...]

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        direct, reduce2, wide2, reduce3, wide3, pooled = self.channels
        branches = [
            Unit(direct, name="branch1")(x, train),
            Unit(wide2, 3, name="branch2_1")(Unit(reduce2, name="branch2_0")(x, train), train),
            # The paper's 5x5 branch: the published weights are 3x3.
            Unit(wide3, 3, name="branch3_1")(Unit(reduce3, name="branch3_0")(x, train), train),
            Unit(pooled, name="branch4_1")(max_pool(x, 3, stride=1, padding=1), train),
        ]
        return jnp.concatenate(branches, -1)


class Stage(nn.Module):
    index: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.index == 0:
            return Unit(64, 7, 2, name="conv1")(x, train)
        x = max_pool(x, 2 if self.index == 4 else 3, stride=2, ceil=True)
        if self.index == 1:
            return Unit(192, 3, name="conv3")(Unit(64, name="conv2")(x, train), train)
        for name, channels in MODULES[self.index].items():
            x = Inception(channels, name=f"inception{name}")(x, train)
        return Pool()(x) if self.index == 4 else x
