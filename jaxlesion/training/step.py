"""One jitted training step for any loss, sharded over the mesh."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import flax.struct
import jax
import jax.numpy as jnp
import optax

from jaxlesion.backbones.backbone import Variables
from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.kernels.products import compiler_options
from jaxlesion.runtime.mesh import shardings
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.runtime.process import heap_keeper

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
    """What is minimised, and how. `frozen` names top-level parameters, and `jit` sets the precision.

    `prepare` makes what the loss is given of a batch. Of the variables, it may read only the frozen ones.
    """

    loss: Loss
    rule: optax.GradientTransformation
    frozen: Collection[str] = ()
    jit: Callable = float32_jit
    prepare: Callable[[Variables, Batch, jax.Array], Batch] | None = None

    @functools.cached_property
    def prepared(self) -> Callable:
        def prepared(key: jax.Array, variables: Variables, batch: Batch, step: int) -> Prepared:
            assert self.prepare
            return Prepared(self.prepare(variables, batch, jax.random.fold_in(key, step)))

        return self.jit(prepared, compiler_options=compiler_options())


class Prepared(NamedTuple):
    batch: Batch


def ahead(
    objective: Objective, key: jax.Array, variables: Variables, batches: Iterable[Batch], done: int
) -> Iterator[Batch | Prepared]:
    """The batches of the steps after `done`. On the CPU, each is prepared while the one before it is used.

    XLA's CPU threads wait for each other after every operation, and the second program fills those gaps.
    """
    if not (objective.prepare and on_cpu() and jax.device_count() == 1):
        yield from batches
        return
    own = jax.tree.map(jnp.array, variables)  # The step uses up its state.
    with ThreadPoolExecutor(1) as pool:
        waiting, keep_heap = [], heap_keeper()
        for step, batch in enumerate(batches, done):
            keep_heap()
            waiting.append(
                pool.submit(
                    lambda *inputs: jax.block_until_ready(objective.prepared(*inputs)), key, own, batch, step
                )
            )
            if len(waiting) > 1:
                yield waiting.pop(0).result()
        yield from (last.result() for last in waiting)


def in_turn(state: State) -> State:
    """On the CPU, waits for the last step, so that the next can have the same scratch memory."""
    return jax.block_until_ready(state) if on_cpu() else state


def make_step(objective: Objective) -> tuple[Callable[[Variables], State], Any]:
    """`start(variables)`, and `step(key, state, batch)`, which uses up its state. It also gives the loss."""
    batch, replicated = shardings()

    def trainable(variables: Variables) -> Variables:
        # Frozen layers are not differentiated at all, so the backward pass ends where they do.
        return {name: own for name, own in variables["params"].items() if name not in objective.frozen}

    def start(variables: Variables) -> State:
        return State(variables, objective.rule.init(trainable(variables)), jnp.zeros((), jnp.int32))

    def step(key: jax.Array, state: State, batch: Batch | Prepared) -> tuple[State, jax.Array]:
        key = jax.random.fold_in(key, state.step)
        if isinstance(batch, Prepared):
            batch = batch.batch
        elif objective.prepare:
            batch = objective.prepare(state.variables, batch, key)

        def with_params(params: Any) -> Variables:
            return {**state.variables, "params": {**state.variables["params"], **params}}

        def loss_fn(params: Variables) -> tuple[jax.Array, Variables]:
            return objective.loss(with_params(params), batch, key)

        params = trainable(state.variables)
        (loss, updated), gradients = jax.value_and_grad(loss_fn, has_aux=True)(params)
        updates, moments = objective.rule.update(gradients, state.moments, params)
        variables = {**with_params(optax.apply_updates(params, updates)), **updated}
        return State(variables, moments, state.step + 1), loss

    return jax.jit(start, out_shardings=replicated), objective.jit(
        step,
        in_shardings=(replicated, replicated, batch),
        out_shardings=replicated,
        donate_argnums=1,
        compiler_options=compiler_options(),
    )
