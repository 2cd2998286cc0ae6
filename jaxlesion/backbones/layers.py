"""The layers that the architectures share.

Axes, here and everywhere: B batch, H height, W width, C channels, K classes, S shifts, M members, N rows.
"""

from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxlesion.kernels.convolution import convolve
from jaxlesion.kernels.fusion import activated, on_cpu, recomputed, stored
from jaxlesion.kernels.products import dot_general
from jaxlesion.kernels.windows import Padding

MOMENTUM = 0.9


class Chain(nn.Module):
    """Our networks' form: `depth` stages, each made by `stage(index, *arguments, name=...)`.

    Stage 0 is the stem, and the last ends in the pooled `[B, D]`. Each of the others gives its map, or a
    tuple with the map first. The images' side is best a multiple of `patch`.
    """

    stage: Callable[..., nn.Module]
    arguments: tuple = ()
    depth: int = 5
    patch: int = 1

    @property
    def stages(self) -> tuple[str, ...]:
        return tuple(f"stage{index}" for index in range(self.depth))

    @nn.compact
    def __call__(self, x: Any, train: bool, start: int = 0, stop: int | None = None) -> Any:
        for index, name in list(enumerate(self.stages))[start:stop]:
            x = self.stage(index, *self.arguments, name=name)(x, train)
        return x


class Conv(nn.Module):
    """A square convolution in its input's precision. By default odd kernels are padded and even ones tile."""

    features: int
    size: int = 1
    stride: int = 1
    depthwise: bool = False
    use_bias: bool = False
    padding: int | Padding | None = None
    groups: int = 1

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        shape = (self.size, self.size, 1 if self.depthwise else x.shape[-1] // self.groups, self.features)
        kernel = self.param("kernel", nn.initializers.he_normal(), shape)
        usual = self.size // 2 if self.size % 2 else 0
        padding = usual if self.padding is None else self.padding
        x = convolve(x, kernel.astype(x.dtype), stride=self.stride, padding=padding)
        if self.use_bias:
            x = x + self.param("bias", nn.initializers.zeros, (self.features,)).astype(x.dtype)
        return x


def batch_norm(
    owner: nn.Module, x: jax.Array, train: bool, epsilon: float, activation: Callable | None = None
) -> jax.Array:
    """BatchNorm, whose variables belong to the compact module that calls it."""
    scale = owner.param("scale", nn.initializers.ones, x.shape[-1:])
    bias = owner.param("bias", nn.initializers.zeros, x.shape[-1:])
    mean = owner.variable("batch_stats", "mean", jnp.zeros, x.shape[-1:])
    variance = owner.variable("batch_stats", "variance", jnp.ones, x.shape[-1:])
    if train:
        wide = x.astype(jnp.float32)
        centre = wide.mean((0, 1, 2))
        spread = jnp.maximum((wide * wide).mean((0, 1, 2)) - centre * centre, 0)
        mean.value = MOMENTUM * mean.value + (1 - MOMENTUM) * centre
        variance.value = MOMENTUM * variance.value + (1 - MOMENTUM) * spread
    else:
        centre, spread = mean.value, variance.value
    gain = scale * jax.lax.rsqrt(spread + epsilon)
    affine, activation = (gain, bias - centre * gain), activation or _same
    return (
        recomputed(activation, x, *stored(affine))
        if train and on_cpu()
        else activated(activation, x, *affine)
    )


def _same(x: jax.Array) -> jax.Array:
    return x


class ConvNorm(nn.Module):
    """Convolution, BatchNorm and an optional activation."""

    features: int
    size: int = 1
    stride: int = 1
    depthwise: bool = False
    activation: Callable[[jax.Array], jax.Array] | None = None
    epsilon: float = 1e-5
    padding: int | Padding | None = None
    groups: int = 1

    @nn.compact
    def __call__(self, x: jax.Array, train: bool) -> jax.Array:
        x = Conv(
            self.features,
            self.size,
            self.stride,
            self.depthwise,
            padding=self.padding,
            groups=self.groups,
            name="conv",
        )(x)
        return batch_norm(self, x, train, self.epsilon, self.activation)


def dense(x: jax.Array, features: int, name: str) -> jax.Array:
    """A linear layer on the last axis, in its input's precision. The compact module that calls it owns it."""
    layer = nn.Dense(features, dtype=x.dtype, dot_general=dot_general, name=name)
    return layer(x.reshape(-1, x.shape[-1])).reshape(*x.shape[:-1], features)


def layer_norm(x: jax.Array, name: str) -> jax.Array:
    # Trained networks have channels far from zero, which the one-pass variance would lose digits to.
    return nn.LayerNorm(epsilon=1e-6, dtype=x.dtype, use_fast_variance=False, name=name)(x)


def gelu(x: jax.Array) -> jax.Array:
    # JAX's own uses erfc, which costs the CPU two passes over the map.
    return x / 2 * (1 + jax.lax.erf(x * 0.5**0.5))


def silu(x: jax.Array) -> jax.Array:
    # On the CPU, tanh takes half the time of the logistic function. In bfloat16 the sum would cancel.
    return x / 2 * (1 + jnp.tanh(x / 2)) if x.dtype == jnp.float32 else nn.silu(x)


class DropPath(nn.Module):
    """Marks a residual branch, as in `x + DropPath()(branch)`.

    By itself it changes nothing. In training with `train.drop_path`, each image loses the branch by chance.
    """

    def __call__(self, branch: jax.Array) -> jax.Array:
        return branch


class Pool(nn.Module):
    """The mean over the last map. It is a module so that class-activation maps can find that map."""

    def __call__(self, x: jax.Array) -> jax.Array:
        return x.mean((1, 2))
