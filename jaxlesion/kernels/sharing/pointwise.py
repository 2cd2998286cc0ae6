"""Operations that treat every position of a map alike and alone, and so can run on any list of positions.

A map's first axis is the batch. Its `Axes` say where H and W are: (1, 2) for NHWC and (2, 3) for NCHW, or
one axis twice once a reshape has merged them. A list of P positions has that shape, with B = P, H = W = 1.
"""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import jax
import jax.numpy as jnp

from jaxlesion.kernels.pooling import Copy
from jaxlesion.kernels.sharing.graph import Graph, Node, Sliding, window_of
from jaxlesion.kernels.windows import Pair

Axes = tuple[int, int]
Shape = tuple[int, ...]

ELEMENTWISE = frozenset(
    """abs acos acosh add add_any and asin asinh atan atan2 atanh cbrt ceil clamp convert_element_type copy
    cos cosh div eq erf erf_inv erfc exp exp2 expm1 floor ge gt integer_pow is_finite le log log1p logistic lt
    max min mul name ne neg not or pow reduce_precision rem round rsqrt select_n sign sin sinh sqrt square
    stop_gradient sub tan tanh xor""".split()  # noqa: SIM905
)
REDUCTIONS = frozenset(f"reduce_{name}" for name in ("sum", "max", "min", "prod", "and", "or"))
_SHAPES = {"broadcast_in_dim": "shape", "reshape": "new_sizes"}


@dataclasses.dataclass(frozen=True)
class Layout:
    axes: Axes
    size: Pair

    def listed(self, shape: Sequence[int], positions: int) -> Shape:
        return positions, *(1 if axis in self.axes else n for axis, n in enumerate(shape) if axis)

    def features(self, shape: Shape) -> int:
        return math.prod(self.listed(shape, 1))

    def restored(self, maps: jax.Array, shape: Shape) -> jax.Array:
        """`[B, H, W, features]` to the traced `shape`."""
        axes = [axis for axis in dict.fromkeys(self.axes) if axis]
        others = [n for axis, n in enumerate(shape) if axis not in (0, *axes)]
        ordered = maps.reshape(shape[0], *(shape[axis] for axis in axes), *others)
        return jnp.moveaxis(ordered, range(1, len(axes) + 1), axes)


class Rules:
    """Follows the positions through one graph."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._batch = graph, graph.shape(0)[0]
        self._broadcasts = {n.outputs[0]: n for n in graph.fixed if n.primitive.name == "broadcast_in_dim"}

    def follow(self, node: Node, layouts: Mapping[int, Layout]) -> Layout | None:
        """The outputs' layout, or None unless the node is pointwise. Inputs with no layout are constants."""
        layout, *others = (layouts[value] for value in node.inputs if value in layouts)
        name, held = node.primitive.name, (0, *layout.axes)
        before, after = self._graph.shape(node.inputs[0]), self._graph.shape(node.outputs[0])
        if any(other != layout for other in others):
            return None
        if name in ELEMENTWISE or (name == "concatenate" and node["dimension"] not in held):
            return layout if all(self._fits(v, v in layouts, held, after) for v in node.inputs) else None
        if others or node.inputs[0] not in layouts:
            return None
        if name == "reshape":
            return None if node["dimensions"] else self._reshaped(layout, before, after)
        moves = _moves(node, before)
        if moves.get(0) != 0 or any(a not in moves or after[moves[a]] != before[a] for a in held):
            return None
        return Layout((moves[held[1]], moves[held[2]]), layout.size)

    def as_window(self, node: Node, layout: Layout) -> Sliding | None:
        """The node as a window that slides over the positions, if it is one."""
        shape, order = self._graph.shape(node.inputs[0]), (0, *layout.axes, *{1, 2, 3} - set(layout.axes))
        if len(shape) != 4 or len(order) != 4:
            return None
        if node.sliding:
            return node.sliding if node.sliding.source == order and node.sliding.target[0] == 0 else None
        if node.primitive.name in ("pad", "slice") and 0 not in self._graph.shape(node.outputs[0]):
            batch, rows, columns, channels = (_edges(node, shape)[axis] for axis in order)
            if batch == channels == (0, 0, 1) and rows[2] and columns[2]:
                window = window_of((1, 1), (rows[2], columns[2]), (rows[:2], columns[:2]))
                return Sliding(Copy(window), order, order)
        return None

    def apply(
        self, node: Node, layout: Layout, lists: Mapping[int, jax.Array], constants: Mapping[int, jax.Array]
    ) -> list[jax.Array]:
        """Runs a node, to which `follow` gave `layout`, on `lists` of positions."""
        name, positions = node.primitive.name, next(len(lists[v]) for v in node.inputs if v in lists)

        def argument(value: int) -> jax.Array:
            if value in lists:
                return lists[value]
            if name == "dot_general" or not self._graph.shape(value):
                return constants[value]
            narrow = constants[value][tuple(slice(n) for n in layout.listed(self._graph.shape(value), 1))]
            return jnp.broadcast_to(narrow, (positions, *narrow.shape[1:]))

        key = "limit_indices" if name == "slice" else _SHAPES.get(name)
        changes = {key: layout.listed(node[key], positions)} if key else {}
        return node.bind(*map(argument, node.inputs), **changes)

    def _fits(self, value: int, is_map: bool, held: Shape, result: Shape) -> bool:
        """A map must not be stretched, and a constant must be the same at every position."""
        shape = self._graph.shape(value)
        if is_map:
            return all(shape[axis] == result[axis] for axis in held)
        return not shape or all(self._uniform(value, axis) for axis in held)

    def _uniform(self, value: int, axis: int) -> bool:
        if self._graph.shape(value)[axis] == 1:
            return True
        if not (node := self._broadcasts.get(value)):
            return False
        kept = list(node["broadcast_dimensions"])
        return axis not in kept or self._uniform(node.inputs[0], kept.index(axis))

    def _reshaped(self, layout: Layout, before: Shape, after: Shape) -> Layout | None:
        """H and W must be side by side before and after, with as many numbers ahead of them."""
        (height, width), (first, second) = layout.size, layout.axes
        if second - first not in (0, 1):
            return None
        ahead = math.prod(before[1:first])
        if ahead == 1 and after[:1] == (self._batch * height * width,):
            return Layout((0, 0), layout.size)
        for axis in range(1, len(after)):
            if after[0] == self._batch and math.prod(after[1:axis]) == ahead:
                if after[axis : axis + 2] == layout.size:
                    return Layout((axis, axis + 1), layout.size)
                if after[axis] == height * width:
                    return Layout((axis, axis), layout.size)
        return None


def _edges(node: Node, shape: Shape) -> list[tuple[int, int, int]]:
    """For each axis of a pad or a slice: what is added before and after, and the stride (0 if it dilates)."""
    if node.primitive.name == "pad":
        return [(before, after, int(not between)) for before, after, between in node["padding_config"]]
    bounds = zip(
        node["start_indices"], node["limit_indices"], node["strides"] or [1] * len(shape), strict=True
    )
    return [(-start, limit - n, stride) for n, (start, limit, stride) in zip(shape, bounds, strict=True)]


def _moves(node: Node, shape: Shape) -> dict[int, int]:
    """Where the first input's axes end up, for those that the node only carries along."""
    name, axes = node.primitive.name, range(len(shape))

    def without(dropped: Sequence[int]) -> dict[int, int]:
        return {axis: to for to, axis in enumerate(a for a in axes if a not in dropped)}

    if name in REDUCTIONS:
        return without(node["axes"])
    if name == "squeeze":
        return without(node["dimensions"])
    if name == "dot_general":
        (contracted, _), (batched, _) = node["dimension_numbers"]
        return {} if batched else without(contracted)
    if name == "transpose":
        return {axis: to for to, axis in enumerate(node["permutation"])}
    if name == "broadcast_in_dim":
        return dict(enumerate(node["broadcast_dimensions"]))
    if name == "split":
        return {axis: axis for axis in axes if axis != node["axis"]}
    if name in ("pad", "slice"):
        return {axis: axis for axis, edges in enumerate(_edges(node, shape)) if edges == (0, 0, 1)}
    return {}
