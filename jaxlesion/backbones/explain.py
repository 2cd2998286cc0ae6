"""Class-activation maps: where a network finds its evidence for a class."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp

from jaxlesion.backbones.backbone import Variables, around_layers, around_stages, map_of
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.backbones.layers import Pool
from jaxlesion.runtime.precision import float32_jit


@functools.partial(float32_jit, static_argnums=0)
def activation_maps(
    classifier: Classifier, variables: Variables, images: jax.Array, classes: jax.Array
) -> jax.Array:
    """`[B, h, w]`: the last map, weighted by the gradient of each image's logit for its class (Grad-CAM).

    A softmax ignores what all logits share, so the logit is taken less their mean. Its bias is added, since a
    fitted head may have put any constant there. With a linear head on the pooled map, the map's mean is then
    that logit. The last map is what `Pool` is given, or else the output of the last stage that has one.
    """
    classifier.backbone.require_maps("Grad-CAM")
    last = classifier.backbone.mapped[-1]
    contrast = jax.nn.one_hot(classes, classifier.classes) - 1 / classifier.classes

    def logits(nudges: dict[int, jax.Array]) -> tuple[jax.Array, list[jax.Array]]:
        """Each map that may be the last is numbered as it comes, and has that nudge added."""
        maps: list[jax.Array] = []

        def nudged(x: jax.Array) -> jax.Array:
            maps.append(x)
            return x + nudges.get(len(maps) - 1, 0)

        def after_stage(stage: str, call: Callable) -> Any:
            output = call()
            if stage != last:
                return output
            return (nudged(map_of(output)), *output[1:]) if isinstance(output, tuple) else nudged(output)

        with around_stages(after_stage), around_layers(Pool, lambda _, x, call: call(nudged(x))):
            scores = classifier.logits(variables, images)
        return (scores * contrast).sum(), maps

    shapes = jax.eval_shape(logits, {})[1]
    number, like = len(shapes) - 1, shapes[-1]
    zeros = jnp.zeros((like.shape[0], 1, 1, like.shape[3]), like.dtype)
    weights, maps = jax.grad(logits, has_aux=True)({number: zeros})
    bias = (contrast * variables["params"]["head"]["bias"]).sum(1)
    return (maps[number] * weights[number]).sum(-1) + bias[:, None, None]
