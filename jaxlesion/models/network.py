"""A classifier as a chain of stages and a linear head."""

import contextlib
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.models.layers import DropPath
from jaxlesion.ops.products import narrow_products

Variables = dict[str, Any]
STAGES = 5


@dataclasses.dataclass(frozen=True)
class Architecture:
    """A backbone, and the pixels that its published weights expect.

    Each stage is called as `stage(index=i, name=...)(x, train)`. Stage 0 is the stem, and stage 4 ends in
    the pooled `[B, features]`. A stage that hands on more than its map returns a tuple, with the map first.
    `mean` and `std` apply to pixels in [0, 1].
    """

    stage: Callable[..., nn.Module]
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)


class Network(nn.Module):
    """Maps pixels in [0, 255], `[B, H, W, 3]`, to float32 logits `[B, K]`.

    The first `frozen` stages keep their BatchNorm statistics in training. `narrow` is for `ops.products`.
    """

    architecture: Architecture
    classes: int
    frozen: int = 0
    dropout: float = 0.0
    dtype: Any = jnp.float32
    narrow: bool = False
    drop_path: float = 0.0

    def setup(self) -> None:
        for index in range(STAGES):
            setattr(self, f"stage{index}", self.architecture.stage(index=index))
        self.drop = nn.Dropout(self.dropout)
        self.head = nn.Dense(self.classes, precision="highest")

    def activations(self, images: jax.Array, train: bool = False, stages: int = STAGES) -> list[jax.Array]:
        """What each of the first `stages` stages gives: maps, and from the last one the pooled features."""
        mean, std = (255 * np.asarray(v, np.float32) for v in (self.architecture.mean, self.architecture.std))
        outputs = [((images - mean) * (1 / std)).astype(self.dtype)]
        with narrow_products(self.narrow):
            for index in range(stages):
                outputs.append(getattr(self, f"stage{index}")(outputs[-1], train and index >= self.frozen))
        return [output[0] if isinstance(output, tuple) else output for output in outputs[1:]]

    def __call__(self, images: jax.Array, train: bool = False) -> jax.Array:
        with self._stochastic_depth() if train and self.drop_path else contextlib.nullcontext():
            features = self.activations(images, train)[-1].astype(jnp.float32)
        return self.head(self.drop(features, deterministic=not train))

    @nn.nowrap
    def _stochastic_depth(self) -> contextlib.AbstractContextManager:
        """The rate rises with depth, to `drop_path` at the last branch."""
        paths, frozen = residual_branches(self.architecture), [f"stage{i}" for i in range(self.frozen)]

        def dropping(call: Callable, arguments: tuple, keywords: dict, context: Any) -> Any:
            y, layer = call(*arguments, **keywords), context.module
            if (
                not isinstance(layer, DropPath)
                or context.method_name != "__call__"
                or layer.path[0] in frozen
            ):
                return y
            keep = 1 - self.drop_path * (paths.index(layer.path) + 1) / len(paths)
            kept = jax.random.bernoulli(layer.make_rng("dropout"), keep, (len(y),) + (1,) * (y.ndim - 1))
            return y * (kept / keep).astype(y.dtype)

        return nn.intercept_methods(dropping)

    @nn.nowrap
    def logits(self, variables: Variables, images: jax.Array) -> jax.Array:
        """`apply`, outside training."""
        return cast(jax.Array, self.apply(variables, images))


def residual_branches(architecture: Architecture) -> list[tuple[str, ...]]:
    paths = []

    def note(call: Callable, arguments: tuple, keywords: dict, context: Any) -> Any:
        if isinstance(context.module, DropPath) and context.method_name == "__call__":
            paths.append(context.module.path)
        return call(*arguments, **keywords)

    with nn.intercept_methods(note):
        network = Network(architecture, 1, parent=None)
        jax.eval_shape(lambda: network.init(jax.random.key(0), jnp.zeros((1, 32, 32, 3))))
    return paths


@dataclasses.dataclass(frozen=True)
class Backbone:
    """The first `stages` stages of a network, as a function of its variables and pixels in [0, 255]."""

    architecture: Architecture
    stages: int = STAGES

    def __call__(self, variables: Variables, images: jax.Array) -> list[jax.Array]:
        outputs = Network(self.architecture, 1).apply(
            variables, images, stages=self.stages, method=Network.activations
        )
        return cast(list[jax.Array], outputs)

    def own(self, variables: Variables) -> Variables:
        """The part of a whole network's variables that these stages use."""
        names = [f"stage{index}" for index in range(self.stages)]
        return {
            kind: {name: tree[name] for name in names if name in tree} for kind, tree in variables.items()
        }
