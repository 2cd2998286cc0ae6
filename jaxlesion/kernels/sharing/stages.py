"""Chooses how many views each operation takes at once on the CPU.

Maps should stay in a core's own cache, which wants few views. A matrix product must repay reading its
weights, which wants many. So the nodes are grouped into stages, each a loop with a step of its own.
"""

import dataclasses
import math
from collections.abc import Sequence

from jaxlesion.kernels import winograd
from jaxlesion.kernels.convolution import Convolution
from jaxlesion.kernels.sharing.graph import Graph, Node
from jaxlesion.runtime.process import CORES

# A product with `[K, N]` weights wants this many times `K N / (K + N)` rows.
ROWS = 4 * max(CORES, 2)
# It stays in a stage whose step is between these multiples of what it wants.
_LEAST, _MOST = 0.4, 6


@dataclasses.dataclass
class Stage:
    step: int
    nodes: list[Node] = dataclasses.field(default_factory=list)


def uses_winograd(graph: Graph, node: Node, groups: int) -> bool:
    if not (node.sliding and isinstance(node.sliding.operation, Convolution)):
        return False
    batch, *rest = graph.shape(node.inputs[0], node.sliding.source)
    kernel = graph.shape(node.inputs[1], node.sliding.kernel)
    precise = graph.is_precise(node.inputs[0])
    return precise and winograd.pays(node.sliding.operation.window, (groups * batch, *rest), kernel)


def _wanted(graph: Graph, node: Node, groups: int) -> float | None:
    """The groups of views that a node wants at once, if it is a matrix product."""
    if node.primitive.name == "dot_general":
        contracted = math.prod(graph.shape(node.inputs[0], node["dimension_numbers"][0][0]))
        rows, columns = (math.prod(graph.shape(value)) / max(contracted, 1) for value in node.inputs)
    elif node.sliding and isinstance(node.sliding.operation, Convolution):
        *size, channels, columns = graph.shape(node.inputs[1], node.sliding.kernel)
        if channels == 1:
            return None
        batch, height, width, _ = graph.shape(node.outputs[0], node.sliding.target)
        contracted, rows = math.prod(size) * channels, batch * height * width
        if uses_winograd(graph, node, groups):
            contracted, rows = channels, batch * winograd.tiles(height, width)
    else:
        return None
    return (
        ROWS * contracted * columns / (contracted + columns) / rows if contracted * columns * rows else None
    )


def stages(graph: Graph, nodes: Sequence[Node], groups: int) -> list[Stage]:
    """Each stage's step divides `groups`, and a stage needs only those before it."""
    divisors = [step for step in range(1, groups + 1) if groups % step == 0]
    result = [Stage(1)]
    earliest: dict[int, int] = {}
    settled: dict[Node, int] = {}
    for node in nodes:
        index = max(earliest.get(value, 0) for value in node.inputs)
        if wanted := _wanted(graph, node, groups):
            wanted = min(max(wanted, 1), groups)
            best = min(divisors, key=lambda step: abs(math.log(step / wanted)))
            suited = [best == s.step or _LEAST * wanted <= s.step <= _MOST * wanted for s in result]
            if not any(suited[index:]):
                result.append(Stage(best))
            index = settled[node] = [*suited, True].index(True, index)
        elif 2 * math.prod(graph.shape(node.outputs[0])) <= math.prod(graph.shape(node.inputs[0])):
            settled[node] = index
        earliest |= dict.fromkeys(node.outputs, index)
    # Any other node waits for the first that needs it, and is fused into that one.
    latest: dict[int, int] = {}
    for node in reversed(nodes):
        index = settled.get(node, min(latest.get(value, len(result) - 1) for value in node.outputs))
        result[index].nodes.insert(0, node)
        latest |= {value: min(index, latest.get(value, index)) for value in node.inputs}
    return [stage for stage in result if stage.nodes] or result[:1]
