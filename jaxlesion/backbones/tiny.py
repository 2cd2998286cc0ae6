"""A small network with no published weights, for the demo and for trying a config in seconds."""

import flax.linen as nn
import jax

from jaxlesion.backbones.layers import ConvNorm, Pool

CHANNELS = (12, 24, 32, 48, 64)


class Stage(nn.Module):
    index: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.index == 4:
            return Pool()(ConvNorm(CHANNELS[4], activation=nn.relu, name="unit")(x, train))
        return ConvNorm(CHANNELS[self.index], 3, 2, activation=nn.relu, name="unit")(x, train)
