"""A classifier as a chain of stages and a linear head."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

Variables = dict[str, Any]
STAGES = 5


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A backbone, and the pixels that its published weights expect.

    Each stage is called as `stage(index=i, name=...)(x, train)`. Stage 0 is the stem, and stage 4 ends in
    the pooled `[B, features]`. `mean` and `std` apply to pixels in [0, 1].
    """

    stage: Callable[..., nn.Module]
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)


class Network(nn.Module):
    """Maps pixels in [0, 255], `[B, H, W, 3]`, to float32 logits `[B, K]`.

    The first `frozen` stages keep their BatchNorm statistics in training.
    """

    architecture: Architecture
    classes: int
    frozen: int = 0
    dropout: float = 0.0
    dtype: Any = jnp.float32

    @nn.compact
    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        mean, std = (255 * np.asarray(v, np.float32) for v in (self.architecture.mean, self.architecture.std))
        x = ((images - mean) * (1 / std)).astype(self.dtype)
        for index in range(STAGES):
            x = self.architecture.stage(index=index, name=f"stage{index}")(x, train and index >= self.frozen)
        x = nn.Dropout(self.dropout, deterministic=not train)(x.astype(jnp.float32))
        return nn.Dense(self.classes, name="head")(x)

    @nn.nowrap
    def logits(self, variables: Variables, images: jax.Array) -> jax.Array:
        """`apply`, outside training."""
        return cast(jax.Array, self.apply(variables, images))
