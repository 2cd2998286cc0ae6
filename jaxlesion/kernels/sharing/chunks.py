"""Runs a graph's nodes on each view, a chunk of views at a time.

The graph is traced for a small batch, a *group*. Each value here has a first axis that counts groups.
"""

import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.kernels import winograd
from jaxlesion.kernels.operation import Operation
from jaxlesion.kernels.sharing.graph import IMAGES, Graph, Node, Values
from jaxlesion.kernels.sharing.loops import in_steps
from jaxlesion.kernels.sharing.pointwise import ELEMENTWISE, REDUCTIONS
from jaxlesion.kernels.sharing.stages import stages, uses_winograd

# `vmap` is known to serve these. Any other operation goes group by group.
_MAPPED = {
    *ELEMENTWISE,
    *REDUCTIONS,
    *"""argmax argmin broadcast_in_dim concatenate conv_general_dilated cumsum dot_general dynamic_slice
    gather pad reshape rev slice split squeeze stack transpose unstack""".split(),  # noqa: SIM905
}
Apply = Callable[[Values], Sequence[jax.Array]]


@functools.partial(jax.jit, static_argnums=(0, 1))
def _cpu_form(operation: Operation, transformed: bool, x: jax.Array, *weights: jax.Array) -> jax.Array:
    """Jitted, so that layers that are alike are traced once."""
    return (
        winograd.on_maps(x, weights, operation.window.padding) if transformed else operation.cpu(x, *weights)
    )


def _window(graph: Graph, node: Node, constants: Mapping[int, jax.Array], groups: int) -> Apply:
    assert node.sliding
    sliding, operation = node.sliding, node.sliding.operation
    weights = sliding.weights(constants[value] for value in node.inputs[1:])
    if transformed := uses_winograd(graph, node, groups):
        weights = winograd.transformed(weights[0])

    def apply(values: Values) -> Sequence[jax.Array]:
        x = values[node.inputs[0]].transpose(0, *np.add(sliding.source, 1))
        y = _cpu_form(operation, transformed, x.reshape(-1, *x.shape[2:]), *weights)
        return [y.reshape(groups, -1, *y.shape[1:]).transpose(0, *np.argsort(sliding.target) + 1)]

    return apply


def _as_traced(node: Node, constants: Mapping[int, jax.Array], groups: int) -> Apply:
    def one_group(values: Values) -> list[jax.Array]:
        return node.bind(*(values[value] if value in values else constants[value] for value in node.inputs))

    def apply(values: Values) -> Sequence[jax.Array]:
        own = {value: values[value] for value in node.inputs if value in values}
        if groups == 1:
            return [result[None] for result in one_group({value: a[0] for value, a in own.items()})]
        return jax.vmap(one_group)(own) if node.primitive.name in _MAPPED else jax.lax.map(one_group, own)

    return apply


def per_view(
    graph: Graph,
    nodes: Sequence[Node],
    constants: Mapping[int, jax.Array],
    start: Callable[[jax.Array], Values],
    views: jax.Array | np.ndarray,
    count: int | jax.Array,
    *,
    groups: int,
    cpu: bool,
) -> jax.Array:
    """The graph's output for the first `count` of the `views`, a chunk of `groups` groups at a time.

    `start` maps one group of views to the values that the nodes begin with.
    """
    output, group = graph.output, graph.shape(IMAGES)[0]
    plan = stages(graph, nodes, groups)

    def prepared(node: Node, step: int) -> Apply:
        fast = cpu and node.sliding and graph.is_precise(node.inputs[0])
        return _window(graph, node, constants, step) if fast else _as_traced(node, constants, step)

    # Outside the loops, so that kernels are transformed once.
    applies = {node: prepared(node, stage.step) for stage in plan for node in stage.nodes}

    def run(index: int, given: Any, _: Any) -> Values:
        values = dict(given) if index else jax.vmap(start)(given)
        for node in plan[index].nodes:
            values.update(zip(node.outputs, applies[node](values), strict=True))
        later = {output}.union(*(node.inputs for stage in plan[index + 1 :] for node in stage.nodes))
        return {value: a for value, a in values.items() if value in later and not (index and value in given)}

    def chunk(views: jax.Array, count: jax.Array) -> jax.Array:
        values: Values = {}
        for index, stage in enumerate(plan):
            read = {value: values[value] for node in stage.nodes for value in node.inputs if value in values}
            values |= in_steps(functools.partial(run, index), read if index else views, stage.step, count)
        return values[output] if output in values else jnp.stack([constants[output]] * groups)

    padded = jnp.pad(views, ((0, -len(views) % (groups * group)), (0, 0)), "edge")
    scores = in_steps(chunk, padded.reshape(-1, group, views.shape[1]), groups, jnp.int32(-(-count // group)))
    return scores.reshape(len(padded), *scores.shape[2:])[: len(views)]
