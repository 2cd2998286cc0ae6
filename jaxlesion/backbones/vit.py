"""Vision transformers, as in timm: ViT (Dosovitskiy et al., 2021), DeiT, and DINOv2 (Oquab et al., 2024).

Stage 0 is the embeddings, and each block is a stage.
"""

import einops
import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxlesion.backbones.layers import Conv, DropPath, dense, gelu, layer_norm
from jaxlesion.backbones.variants import Transformer

# The patches' tokens `[B, h, w, C]`, and the class token and any registers `[B, n, C]`.
Tokens = tuple[jax.Array, jax.Array]


def _resampled(positions: jax.Array, shape: tuple[int, ...], grid: int) -> jax.Array:
    """From `[1, grid grid, C]` to `[1, *shape, C]`, by timm's rule: bicubic, and antialiased."""
    square = positions.reshape(1, grid, grid, -1)
    return jax.image.resize(square, (1, *shape, square.shape[-1]), "cubic", antialias=True)


class Embeddings(nn.Module):
    variant: Transformer

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> Tokens:
        variant = self.variant

        def tokens(name: str, count: int) -> jax.Array:
            return self.param(name, nn.initializers.normal(0.02), (1, count, variant.width))

        patches = Conv(variant.width, variant.patch, variant.patch, use_bias=True, padding=0, name="patches")(
            x
        )
        first = int(variant.class_position)
        prefix, positions = tokens("cls_token", 1), tokens("pos_embed", first + variant.grid**2)
        if variant.class_position:
            prefix = prefix + positions[:, :1]
        if variant.registers:
            prefix = jnp.concatenate([prefix, tokens("reg_token", variant.registers)], 1)
        patches = patches + _resampled(positions[:, first:], patches.shape[1:3], variant.grid)
        prefix = jnp.broadcast_to(prefix, (x.shape[0], *prefix.shape[1:]))
        return patches.astype(x.dtype), prefix.astype(x.dtype)


class Block(nn.Module):
    """The `last` gives the class token alone, normalised, and spares the work on the others."""

    variant: Transformer
    last: bool

    @nn.compact
    def __call__(self, tokens: Tokens, train: bool) -> Tokens | jax.Array:
        (patches, prefix), width = tokens, self.variant.width
        x = jnp.concatenate([prefix, einops.rearrange(patches, "b h w c -> b (h w) c")], 1)
        attended = self._attention(layer_norm(x, "norm1"))
        x = x[:, : attended.shape[1]] + self._branch(attended, "ls1")
        if self.variant.gated:
            gate, y = jnp.split(dense(layer_norm(x, "norm2"), 16 * width // 3, "fc1"), 2, -1)
            y = nn.silu(gate) * y
        else:
            y = gelu(dense(layer_norm(x, "norm2"), 4 * width, "fc1"))
        x = x + self._branch(dense(y, width, "fc2"), "ls2")
        if self.last:
            return layer_norm(x[:, 0], "norm")
        return x[:, prefix.shape[1] :].reshape(patches.shape), x[:, : prefix.shape[1]]

    @nn.nowrap
    def _attention(self, x: jax.Array) -> jax.Array:
        width, heads = self.variant.width, self.variant.heads
        query, key, value = einops.rearrange(
            dense(x, 3 * width, "qkv"), "b n (part h d) -> part b h n d", part=3, h=heads
        )
        query = (query[:, :, :1] if self.last else query) * (width // heads) ** -0.5
        scores = jnp.einsum("bhqd,bhkd->bhqk", query, key, preferred_element_type=jnp.float32)
        mixed = jax.nn.softmax(scores).astype(x.dtype) @ value
        return dense(einops.rearrange(mixed, "b h n d -> b n (h d)"), width, "proj")

    @nn.nowrap
    def _branch(self, y: jax.Array, name: str) -> jax.Array:
        if self.variant.layer_scale:
            y = y * self.param(name, nn.initializers.constant(1e-5), y.shape[-1:]).astype(y.dtype)
        return DropPath()(y)


def stage(index: int, variant: Transformer, name: str) -> nn.Module:
    return Block(variant, index == variant.depth, name=name) if index else Embeddings(variant, name=name)
