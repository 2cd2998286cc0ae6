"""A user's backbone. Tests copy this folder, and edit the copy."""

import flax.linen as nn
from scales import GAIN

import jaxlesion


class Attention(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        tokens = nn.Conv(16, (8, 8), strides=8)(images).reshape(len(images), -1, 16)
        tokens += self.param("positions", nn.initializers.normal(), tokens.shape[1:])
        tokens += jaxlesion.DropPath()(nn.MultiHeadDotProductAttention(2)(tokens))
        return 1.0 * GAIN * nn.LayerNorm()(tokens).mean(1)


attention = jaxlesion.Backbone(Attention())
