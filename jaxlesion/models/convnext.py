"""ConvNeXt-Tiny (Liu et al., 2022), as in timm."""

import functools

import flax.linen as nn
import jax

from jaxlesion.models.layers import Conv, DropPath, Pool
from jaxlesion.models.network import Architecture
from jaxlesion.ops.products import dot_general

DEPTHS = (3, 3, 9, 3)


def _normalize(x: jax.Array, name: str) -> jax.Array:
    # Trained ConvNeXts have channels far from zero, which the one-pass variance would lose digits to.
    return nn.LayerNorm(epsilon=1e-6, dtype=x.dtype, use_fast_variance=False, name=name)(x)


def _gelu(x: jax.Array) -> jax.Array:
    # JAX's own uses erfc, which costs the CPU two passes over the map.
    return x / 2 * (1 + jax.lax.erf(x * 0.5**0.5))


class Block(nn.Module):
    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        features = x.shape[-1]
        y = _normalize(Conv(features, 7, depthwise=True, use_bias=True, name="conv_dw")(x), "norm")
        dense = functools.partial(nn.Dense, dtype=x.dtype, dot_general=dot_general)
        y = dense(4 * features, name="fc1")(y.reshape(-1, features))
        y = dense(features, name="fc2")(_gelu(y))
        gamma = self.param("gamma", nn.initializers.constant(1e-6), (features,))
        return x + DropPath()(gamma.astype(x.dtype) * y.reshape(x.shape))


class Stage(nn.Module):
    index: int

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.index == 0:
            return _normalize(Conv(96, 4, 4, use_bias=True, name="conv")(x), "norm")
        if self.index > 1:
            x = Conv(2 * x.shape[-1], 2, 2, use_bias=True, name="conv")(_normalize(x, "norm"))
        for block in range(DEPTHS[self.index - 1]):
            x = Block(name=f"block{block}")(x)
        return _normalize(Pool()(x), "pooled_norm") if self.index == 4 else x


CONVNEXT_TINY = Architecture(Stage)
