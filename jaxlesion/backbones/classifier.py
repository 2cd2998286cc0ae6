"""A backbone and a linear head, with what training adds: frozen stages, dropout and stochastic depth."""

import dataclasses
import inspect
from collections.abc import Callable, Iterable
from typing import Any, cast

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.backbones.backbone import Backbone, Variables, stage_of
from jaxlesion.backbones.layers import Chain
from jaxlesion.errors import InputError
from jaxlesion.kernels.fusion import stored
from jaxlesion.kernels.products import narrow_products

# The switches by which a layer is told whether it trains, and their values in inference.
_INFERENCE = dict(
    train=False, training=False, is_training=False, deterministic=True, use_running_average=True
)


def _as_in_inference(layer: nn.Module, method: Callable, arguments: tuple, keywords: dict) -> Any:
    """Sets each switch wherever it was given: as a field of the layer, or as an argument of the call."""
    bound = inspect.signature(method).bind(*arguments, **keywords)
    for switch, value in _INFERENCE.items():
        if isinstance(vars(layer).get(switch), bool):
            object.__setattr__(layer, switch, value)  # The layer is a copy that lasts for this call alone.
        if bound.arguments.get(switch) is not None:
            bound.arguments[switch] = value
    return method(*bound.args, **bound.kwargs)


class _Head(nn.Module):
    classes: int
    dropout: float

    @nn.compact
    def __call__(self, features: jax.Array, train: bool) -> jax.Array:
        features = nn.Dropout(self.dropout, name="drop")(features, deterministic=not train)
        return nn.Dense(self.classes, precision="highest", name="head")(features)


@dataclasses.dataclass(frozen=True)
class Classifier:
    """Maps pixels in [0, 255], `[B, H, W, 3]`, to float32 logits `[B, K]`.

    Making one raises `InputError` if the backbone has fewer than `frozen` stages, or nothing for `drop_path`
    to drop.

    Args:
        frozen: this many stages run as in inference, in training too.
        dropout: on the features.
        drop_path: the chance that the last residual branch is dropped. It falls linearly towards the first.
        dtype: of the backbone's input. Our families compute in it.
        narrow: for `kernels.products`.
    """

    backbone: Backbone
    classes: int
    frozen: int = 0
    dropout: float = 0.0
    drop_path: float = 0.0
    dtype: Any = jnp.float32
    narrow: bool = False

    def __post_init__(self) -> None:
        name = self.backbone.name
        if self.frozen and self.frozen > (stages := len(self.backbone.stages)):
            raise InputError(
                f"config.train.frozen_stages is {self.frozen}, and {name} has {stages} stages: "
                f"{', '.join(self.backbone.stages)}."
            )
        if self.drop_path and not self.backbone.layout.branches:
            raise InputError(
                f"config.train.drop_path is {self.drop_path}, and {name} has no residual branch to drop. Set "
                "it to 0. In a module of your own, mark each one as in x + jaxlesion.DropPath()(branch)."
            )

    def init(self, key: jax.Array) -> Variables:
        variables = self.backbone.init(key)
        head = _Head(self.classes, 0.0).init(key, jnp.zeros((1, self.backbone.layout.width)), False)
        return {**variables, "params": {**variables.get("params", {}), **head["params"]}}

    def depths(self, params: Iterable[str]) -> dict[str, int]:
        """Each top-level name's place among the stages. The head comes after them."""
        order = (*self.backbone.stages, "head")
        return {name: order.index(name) for name in params}

    def logits(self, variables: Variables, images: jax.Array) -> jax.Array:
        with narrow_products(self.narrow):
            return self._head(variables, self.backbone.features(variables, images, self.dtype))

    def train(self, variables: Variables, images: jax.Array, key: jax.Array) -> tuple[jax.Array, Variables]:
        """The logits in training, and every collection but the parameters, as this batch leaves it."""
        return self.trained_part(variables, self.frozen_part(variables, images), key)

    @property
    def _cut(self) -> int:
        """Where the backbone can be taken apart. A user's module cannot."""
        return self.frozen if isinstance(self.backbone.module, Chain) else 0

    def frozen_part(self, variables: Variables, images: jax.Array) -> Any:
        """The start of `train`, as far as it does not change with training."""
        x = self.backbone.normalised(images, self.dtype)
        with narrow_products(self.narrow):
            return self.backbone.run(variables, x, False, stop=self._cut)[0] if self._cut else x

    def trained_part(self, variables: Variables, x: Any, key: jax.Array) -> tuple[jax.Array, Variables]:
        frozen, trained = self.backbone.stages[: self.frozen], self.backbone.stages[self.frozen :]
        branches = self.backbone.layout.branches if self.drop_path else ()
        # Layers without parameters belong to no stage, and are frozen until a trained one is reached.
        reached = not frozen

        def intercept(method: Callable, arguments: tuple, keywords: dict, context: Any) -> Any:
            nonlocal reached
            stage, layer = stage_of(context), context.module
            reached |= stage in trained
            if stage in frozen or (stage and not reached):
                return _as_in_inference(layer, method, arguments, keywords)
            output = method(*arguments, **keywords)
            if not (stage and layer.path in branches):
                return output
            keep = 1 - self.drop_path * (branches.index(layer.path) + 1) / len(branches)
            each_image = (len(output),) + (1,) * (output.ndim - 1)
            kept = jax.random.bernoulli(layer.make_rng("dropout"), keep, each_image)
            return output * stored((kept / keep).astype(output.dtype))

        # Flax serves a stream of any other name from "params".
        options = {"rngs": {"dropout": key, "params": key}} | ({"start": self._cut} if self._cut else {})
        with narrow_products(self.narrow), nn.intercept_methods(intercept):
            features, updated = self.backbone.run(variables, x, True, **options)
        return self._head(variables, features.astype(jnp.float32), key), updated

    def _head(self, variables: Variables, features: jax.Array, key: jax.Array | None = None) -> jax.Array:
        own, rngs = {"params": {"head": variables["params"]["head"]}}, {} if key is None else {"dropout": key}
        return cast(jax.Array, _Head(self.classes, self.dropout).apply(own, features, bool(rngs), rngs=rngs))


def with_new_head(backbone: Backbone, variables: Variables, classes: int, bias: Any = 0.0) -> Variables:
    """Gives it a head whose kernel is zero, so that the first gradients do not scramble the backbone."""
    head = {
        "kernel": np.zeros((backbone.layout.width, classes), np.float32),
        "bias": np.full(classes, bias, np.float32),
    }
    return {**variables, "params": {**variables.get("params", {}), "head": head}}
