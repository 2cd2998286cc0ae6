"""Modules as a user might write them, with Flax's own layers."""

import flax.linen as nn
import jax.numpy as jnp

import jaxlesion


class Block(nn.Module):
    @nn.compact
    def __call__(self, x, train):
        y = nn.BatchNorm(use_running_average=not train)(nn.Conv(x.shape[-1], (3, 3))(x))
        y = y + train * 0.5  # Training that no Flax layer knows of.
        return x + jaxlesion.DropPath()(nn.Dropout(0.3, deterministic=not train)(nn.relu(y)))


class Attention(nn.Module):
    """Its names are not in alphabetical order, its positions depend on the size, and it has a `head`."""

    widths: list

    @nn.compact
    def __call__(self, images, train):
        x = nn.Conv(self.widths[0], (4, 4), 4, name="stem")(images)
        x = nn.Dropout(0.2)(x, deterministic=not train)
        x = Block(name="early")(x, train)
        x = nn.BatchNorm(name="between")(x, not train)
        x = nn.remat(Block, static_argnums=2)(name="deep")(x, train)
        tokens = x.reshape(x.shape[0], -1, x.shape[-1])
        tokens = tokens + self.param("positions", nn.initializers.normal(), tokens.shape[1:])
        attend = nn.MultiHeadDotProductAttention(2, dropout_rate=0.1, deterministic=not train, name="attend")
        return nn.Dense(self.widths[1], name="head")(attend(tokens).mean(1))


class Colours(nn.Module):
    """It has no map and no residual branch."""

    def setup(self):
        self.second, self.first = nn.Dense(4), nn.Dense(6)

    def __call__(self, images, train):
        return self.second(jnp.tanh(self.first(images.mean((1, 2)))))
