"""One jitted training step, sharded over the mesh."""

from collections.abc import Callable
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax

from jaxlesion.models.network import Architecture, Network, Variables
from jaxlesion.ops.products import cpu_has_bfloat16
from jaxlesion.runtime.mesh import shardings, unpadded
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.training.augment import augment
from jaxlesion.training.optimizer import optimizer
from jaxlesion.training.recipe import Recipe


@flax.struct.dataclass
class State:
    variables: Variables
    moments: Any
    step: jax.Array


Step = Callable[[jax.Array, State, Any, Any], tuple[State, jax.Array]]


def training_network(architecture: Architecture, classes: int, recipe: Recipe) -> Network:
    """Activations are bfloat16 on accelerators. Weights, statistics and logits are always float32."""
    automatic, on_cpu = recipe.precision == "auto", jax.default_backend() == "cpu"
    dtype = jnp.dtype(("float32" if on_cpu else "bfloat16") if automatic else recipe.precision)
    narrow = automatic and on_cpu and cpu_has_bfloat16()
    return Network(
        architecture, classes, recipe.frozen_stages, recipe.dropout, dtype, narrow, recipe.drop_path
    )


def jit_for(network: Network) -> Callable:
    """Asking for all digits would only keep a bfloat16 network from an accelerator's fastest kernels."""
    return float32_jit if network.dtype == jnp.float32 else jax.jit


def step_keys(key: jax.Array, step: int | jax.Array) -> jax.Array:
    """For the augmentation and for dropout."""
    return jax.random.split(jax.random.fold_in(key, step))


def make_step(network: Network, recipe: Recipe, steps: int) -> tuple[Callable[[Variables], State], Step]:
    """`start(variables)`, and `step(key, state, images, labels)`, which uses up its state."""
    rule = optimizer(recipe, steps)
    batch, replicated = shardings()
    frozen = {f"stage{index}" for index in range(network.frozen)}

    def trainable(variables: Variables) -> Variables:
        # Frozen stages are not differentiated at all, so the backward pass ends where they do.
        return {name: params for name, params in variables["params"].items() if name not in frozen}

    def start(variables: Variables) -> State:
        return State(variables, rule.init(trainable(variables)), jnp.zeros((), jnp.int32))

    def step(key: jax.Array, state: State, images: jax.Array, labels: jax.Array) -> tuple[State, jax.Array]:
        augment_key, dropout_key = step_keys(key, state.step)
        images, labels = unpadded((images, labels), recipe.batch_size)
        images = augment(augment_key, images, recipe.augmentation)

        def with_params(params: Any) -> Variables:
            return {**state.variables, "params": {**state.variables["params"], **params}}

        def loss_fn(params: Variables) -> tuple[jax.Array, Any]:
            logits, statistics = network.apply(
                with_params(params),
                images,
                train=True,
                rngs={"dropout": dropout_key},
                mutable=["batch_stats"],
            )
            return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean(), statistics

        params = trainable(state.variables)
        (loss, statistics), gradients = jax.value_and_grad(loss_fn, has_aux=True)(params)
        updates, moments = rule.update(gradients, state.moments, params)
        return State(
            {**with_params(optax.apply_updates(params, updates)), **statistics}, moments, state.step + 1
        ), loss

    return jax.jit(start, out_shardings=replicated), jit_for(network)(
        step, in_shardings=(replicated, replicated, batch, batch), out_shardings=replicated, donate_argnums=1
    )
