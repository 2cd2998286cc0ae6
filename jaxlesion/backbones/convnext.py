"""ConvNeXt (Liu et al., 2022) and ConvNeXt V2 (Woo et al., 2023), as in timm."""

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxlesion.backbones.layers import Conv, DropPath, Pool, dense, gelu, layer_norm
from jaxlesion.backbones.variants import ConvNeXt


class ResponseNorm(nn.Module):
    """V2's global response normalisation: each channel is scaled by its norm, relative to the others'."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        scale, bias = (self.param(name, nn.initializers.zeros, x.shape[-1:]) for name in ("scale", "bias"))
        # The small term keeps a dead channel's gradient finite.
        norms = jnp.sqrt(jnp.square(x.astype(jnp.float32)).sum((1, 2), keepdims=True) + 1e-20)
        return (x * (1 + scale * norms / (norms.mean(-1, keepdims=True) + 1e-6)) + bias).astype(x.dtype)


class Block(nn.Module):
    variant: ConvNeXt

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        variant, features = self.variant, x.shape[-1]

        def linear(y: jax.Array, features: int, name: str) -> jax.Array:
            if variant.convolutional:
                return Conv(features, use_bias=True, name=name)(y)
            return dense(y, features, name)

        y = layer_norm(Conv(features, 7, depthwise=True, use_bias=True, name="conv_dw")(x), "norm")
        if not (variant.v2 or variant.convolutional):
            y = y.reshape(-1, features)  # Both products, and the GELU between them, then work on rows.
        y = gelu(linear(y, 4 * features, "fc1"))
        y = linear(ResponseNorm(name="grn")(y) if variant.v2 else y, features, "fc2").reshape(x.shape)
        if not variant.v2:
            y = self.param("gamma", nn.initializers.constant(1e-6), (features,)).astype(x.dtype) * y
        return x + DropPath()(y)


class Stage(nn.Module):
    index: int
    variant: ConvNeXt

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        if self.index == 0:
            return layer_norm(Conv(self.variant.width, 4, 4, use_bias=True, name="conv")(x), "norm")
        if self.index > 1:
            x = Conv(2 * x.shape[-1], 2, 2, use_bias=True, name="conv")(layer_norm(x, "norm"))
        for block in range(self.variant.depths[self.index - 1]):
            x = Block(self.variant, name=f"block{block}")(x)
        return layer_norm(Pool()(x), "pooled_norm") if self.index == 4 else x
