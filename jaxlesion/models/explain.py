"""Class-activation maps: where a network finds its evidence for a class."""

import functools
from collections.abc import Callable
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxlesion.models.layers import Pool
from jaxlesion.models.network import Network, Variables
from jaxlesion.runtime.precision import float32_jit


@functools.partial(float32_jit, static_argnums=0)
def activation_maps(
    network: Network, variables: Variables, images: jax.Array, classes: jax.Array
) -> jax.Array:
    """`[B, h, w]`: the last map, weighted by the gradient of each image's logit for its class (Grad-CAM).

    With a linear head on the pooled map this is the plain class-activation map, whose mean is the logit less
    its bias.
    """

    def logits(nudge: jax.Array) -> tuple[jax.Array, jax.Array]:
        maps = []

        def at_the_pool(call: Callable, arguments: tuple, keywords: dict, context: Any) -> Any:
            if not (isinstance(context.module, Pool) and context.method_name == "__call__"):
                return call(*arguments, **keywords)
            maps.append(arguments[0])
            return call(*arguments, **keywords) + nudge

        with nn.intercept_methods(at_the_pool):
            scores = network.logits(variables, images)
        return jnp.take_along_axis(scores, classes[:, None], 1).sum(), maps[0]

    width = len(variables["params"]["head"]["kernel"])
    weights, maps = jax.grad(logits, has_aux=True)(jnp.zeros((len(images), width)))
    return jnp.einsum("bhwc,bc->bhw", maps, weights)
