"""One jitted training step for any loss, sharded over the mesh."""

import dataclasses
from collections.abc import Callable, Collection
from typing import Any

import flax.struct
import jax
import jax.numpy as jnp
import optax

from jaxlesion.backbones.backbone import Variables
from jaxlesion.runtime.mesh import shardings
from jaxlesion.runtime.precision import float32_jit

Batch = dict[str, Any]
# From the variables, a batch and the step's key to the loss and any collections that it updates.
Loss = Callable[[Variables, Batch, jax.Array], tuple[jax.Array, Variables]]


@flax.struct.dataclass
class State:
    variables: Variables
    moments: Any
    step: jax.Array


@dataclasses.dataclass(frozen=True)
class Objective:
    """What is minimised, and how. `frozen` names top-level parameters, and `jit` sets the precision."""

    loss: Loss
    rule: optax.GradientTransformation
    frozen: Collection[str] = ()
    jit: Callable = float32_jit


def make_step(objective: Objective) -> tuple[Callable[[Variables], State], Any]:
    """`start(variables)`, and `step(key, state, batch)`, which uses up its state. It also gives the loss."""
    batch, replicated = shardings()

    def trainable(variables: Variables) -> Variables:
        # Frozen layers are not differentiated at all, so the backward pass ends where they do.
        return {name: own for name, own in variables["params"].items() if name not in objective.frozen}

    def start(variables: Variables) -> State:
        return State(variables, objective.rule.init(trainable(variables)), jnp.zeros((), jnp.int32))

    def step(key: jax.Array, state: State, batch: Batch) -> tuple[State, jax.Array]:
        def with_params(params: Any) -> Variables:
            return {**state.variables, "params": {**state.variables["params"], **params}}

        def loss_fn(params: Variables) -> tuple[jax.Array, Variables]:
            return objective.loss(with_params(params), batch, jax.random.fold_in(key, state.step))

        params = trainable(state.variables)
        (loss, updated), gradients = jax.value_and_grad(loss_fn, has_aux=True)(params)
        updates, moments = objective.rule.update(gradients, state.moments, params)
        variables = {**with_params(optax.apply_updates(params, updates)), **updated}
        return State(variables, moments, state.step + 1), loss

    return jax.jit(start, out_shardings=replicated), objective.jit(
        step, in_shardings=(replicated, replicated, batch), out_shardings=replicated, donate_argnums=1
    )
