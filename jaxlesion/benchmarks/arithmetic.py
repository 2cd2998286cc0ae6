"""Counts the arithmetic that is really done, after sharing and Winograd's savings."""

import math

import jax
import numpy as np

from jaxlesion.kernels import winograd
from jaxlesion.kernels.convolution import Convolution
from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.kernels.operation import plain_xla
from jaxlesion.kernels.sharing.graph import Graph, Node, flatten
from jaxlesion.kernels.sharing.stages import uses_winograd
from jaxlesion.shifting.views import Apply, plan


def _per_view(graph: Graph, node: Node, views: int) -> float:
    outputs = graph.shape(node.outputs[0])
    if node.primitive.name == "dot_general":
        return math.prod(outputs) * math.prod(graph.shape(node.inputs[0], node["dimension_numbers"][0][0]))
    if not (node.sliding and isinstance(node.sliding.operation, Convolution)):
        return 0
    weights, size = (
        math.prod(graph.shape(node.inputs[1])),
        graph.shape(node.outputs[0], node.sliding.target[1:3]),
    )
    if on_cpu() and uses_winograd(graph, node, views):
        return 4 * weights * winograd.tiles(*size)
    return weights * math.prod(size)


def flops(apply_fn: Apply, image: np.ndarray, views: int, offsets: np.ndarray | None = None) -> float:
    """Of the convolutions and matrix products for `views` views, which share what `offsets` allow."""
    with plain_xla():
        traced = jax.make_jaxpr(lambda images: apply_fn(images))(image[None])
    graph, _ = flatten(traced.jaxpr, traced.consts)
    shares = dict.fromkeys(graph.nodes, 1.0)
    if offsets is not None:
        shares |= {step.node: step.share for step in plan(graph, offsets % image.shape[:2]).steps}
    return 2 * views * sum(share * _per_view(graph, node, views) for node, share in shares.items())
