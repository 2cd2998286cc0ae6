"""Decides which layers are computed once for all shifts, and groups them into passes over positions."""

import dataclasses
import math
from collections.abc import Mapping, Sequence

import numpy as np

from jaxlesion.kernels import winograd
from jaxlesion.kernels.sharing.graph import IMAGES, Graph, Node, Sliding
from jaxlesion.kernels.sharing.grids import MOST_PAIRS, Grid, Tiles
from jaxlesion.kernels.sharing.pointwise import Layout, Rules
from jaxlesion.kernels.sharing.stages import uses_winograd
from jaxlesion.kernels.windows import Window

# No layer's distinct positions hold more numbers than this, which bounds memory.
MOST_NUMBERS = 2**26


@dataclasses.dataclass(frozen=True)
class Place:
    """Where a shared value is computed. Values in one place come from one pass over its grid's positions.

    `depth` counts the windows between the image and the value. A pass reads only from those of less depth,
    or of its own depth and a coarser grid.
    """

    depth: int
    grid: Grid

    @property
    def order(self) -> tuple[int, int]:
        return self.depth, sum(self.grid.counts)


@dataclasses.dataclass(frozen=True, eq=False)
class Step:
    """A shared node. `sliding` is None if it is pointwise, and `tiles` are for Winograd's convolution."""

    node: Node
    place: Place
    layout: Layout
    sliding: Sliding | None = None
    tiles: Tiles | None = None

    @property
    def share(self) -> float:
        """Of the work that the views would do apart."""
        grid = self.place.grid
        if self.tiles:
            return self.tiles.used.sum() / (len(grid.views) * winograd.tiles(*grid.size))
        return len(grid.cells) / grid.positions


class Sharing:
    """A node is shared if its inputs are, it is understood, and it does at most `limit` of the views' work.

    Attributes:
        steps: the shared nodes, in order.
        rest: the nodes that run on each view.
        pixels: the pixel of the image that each pair of its grid's labels is.
    """

    def __init__(self, graph: Graph, offsets: np.ndarray, limit: float, *, cpu: bool) -> None:
        self.graph, self.rules, self._limit, self._cpu = graph, Rules(graph), limit, cpu
        _, height, width, _ = graph.shape(IMAGES)
        grid, self.pixels = Grid.of_image((height, width), offsets)
        self.places = {IMAGES: Place(0, grid)}
        self.layouts = {IMAGES: Layout((1, 2), (height, width))}
        self._grids = {(grid.size, grid.key): grid}
        self.steps: list[Step] = []
        self.rest: list[Node] = []
        per_view: set[int] = set()
        for node in graph.nodes:
            if per_view.isdisjoint(node.inputs) and (step := self._step(node)):
                self.steps.append(step)
                self.places |= dict.fromkeys(node.outputs, step.place)
                self.layouts |= dict.fromkeys(node.outputs, step.layout)
            else:
                self.rest.append(node)
                per_view.update(node.outputs)
        self._hand_over_sooner()

    @property
    def pays(self) -> bool:
        return any(step.place.depth for step in self.steps)

    def passes(self) -> Mapping[Place, Sequence[Step]]:
        places = sorted(dict.fromkeys(step.place for step in self.steps), key=lambda place: place.order)
        return {place: [step for step in self.steps if step.place == place] for place in places}

    def features(self, value: int) -> int:
        return self.layouts[value].features(self.graph.shape(value))

    def _hand_over_sooner(self) -> None:
        """What the views start from is stored whole, so the last steps must not widen it past the bound."""
        read: set[int] = set()
        for step in self.steps[::-1]:
            outputs = step.node.outputs
            if read.isdisjoint(outputs) and any(map(self._too_large, outputs)):
                self.steps.remove(step)
                self.rest.insert(0, step.node)
                for value in outputs:
                    del self.places[value]
            else:
                read.update(step.node.inputs)

    def _too_large(self, value: int) -> bool:
        return len(self.places[value].grid.cells) * self.features(value) > MOST_NUMBERS

    def _step(self, node: Node) -> Step | None:
        if any(0 in self.graph.shape(value) for value in node.outputs):
            return None
        if layout := self.rules.follow(node, self.layouts):
            first, *others = dict.fromkeys(self.places[v] for v in node.inputs if v in self.places)
            if not others:
                return Step(node, first, layout)
            grid = self._worthwhile(first.grid.joined([place.grid for place in others]), node, layout)
            return Step(node, Place(max(p.depth for p in (first, *others)), grid), layout) if grid else None
        source, *weights = node.inputs
        if source not in self.places or any(value in self.places for value in weights):
            return None
        sliding = self.rules.as_window(node, self.layouts[source])
        return self._window_step(node, sliding) if sliding else None

    def _window_step(self, node: Node, sliding: Sliding) -> Step | None:
        source, window = self.places[node.inputs[0]], sliding.operation.window
        (_, rows, columns, _), shape = sliding.target, self.graph.shape(node.outputs[0])
        layout = Layout((rows, columns), (shape[rows], shape[columns]))
        if window == Window():
            return Step(node, source, layout, sliding)
        grid = self._worthwhile(source.grid.slid(window), node, layout)
        if not grid or self._too_large(node.inputs[0]):
            return None
        tiled = self._cpu and uses_winograd(self.graph, node, len(grid.views))
        step = Step(
            node, Place(source.depth + 1, grid), layout, sliding, grid.tiles(winograd.TILE) if tiled else None
        )
        return step if step.share <= self._limit else None

    def _worthwhile(self, grid: Grid, node: Node, layout: Layout) -> Grid | None:
        grid = self._grids.setdefault((grid.size, grid.key), grid)
        if math.prod(grid.counts) > MOST_PAIRS:
            return None
        numbers = len(grid.cells) * layout.features(self.graph.shape(node.outputs[0]))
        return grid if len(grid.cells) <= self._limit * grid.positions and numbers <= MOST_NUMBERS else None
