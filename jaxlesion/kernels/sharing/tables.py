"""Runs the shared layers: each value becomes a table with a row for each of its distinct positions."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.kernels import winograd
from jaxlesion.kernels.sharing.graph import IMAGES, Values
from jaxlesion.kernels.sharing.grids import Both, Grid, take
from jaxlesion.kernels.sharing.loops import in_steps
from jaxlesion.kernels.sharing.plan import Place, Sharing, Step
from jaxlesion.kernels.windows import Window

# A turn of a loop takes enough rows to repay reading the weights, and few enough to stay in cache.
_CPU_NUMBERS, _ACCELERATOR_NUMBERS = 2**19, 2**26
_FEWEST_ROWS = 2048
_TILES = 384


@dataclasses.dataclass(frozen=True)
class Table:
    """`rows` is `[P, features]`, and `slots` gives the row for each pair of the grid's labels."""

    grid: Grid
    rows: jax.Array
    slots: np.ndarray

    def find(self, rows: jax.Array, columns: jax.Array) -> jax.Array:
        """`[N, i, j]` row numbers, from `[N, i]` and `[N, j]` labels. Padding is -1 in all three."""
        slots = np.pad(self.slots.astype(np.int32), (1, 0), constant_values=-1)
        return take(slots.ravel(), (rows[:, :, None] + 1) * slots.shape[1] + columns[:, None] + 1)

    def seen(self, reads: Both, cells: jax.Array) -> jax.Array:
        return self.find(take(reads[0], cells[:, 0]), take(reads[1], cells[:, 1]))

    def read(self, rows: jax.Array) -> jax.Array:
        return take(self.rows, rows)


def _over(
    function: Callable[[jax.Array], Any], cells: np.ndarray, most: int, after: Table
) -> tuple[Any, int]:
    """Joins `function` over `[P, 2]` cells in equal steps of at most `most`. Also gives the step."""
    turns = -(-len(cells) // most)
    filled = np.pad(cells, ((0, -len(cells) % turns), (0, 0)), "edge").astype(np.int32)
    step = len(filled) // turns
    return in_steps(lambda part, _: function(part), filled, step, len(filled), after.rows), step


def _tiled(step: Step, source: Table, kernel: jax.Array) -> Table:
    assert step.tiles
    assert step.sliding
    reads, weights = (
        step.tiles.reads(source.grid, step.sliding.operation.window),
        winograd.transformed(kernel),
    )

    def convolve(tiles: jax.Array) -> jax.Array:
        seen = jnp.moveaxis(source.seen(reads, tiles), 0, -1)
        y = winograd.on_tiles([jnp.where(r[..., None] < 0, 0, source.read(r)) for r in seen], weights)
        return y.reshape(-1, y.shape[-1])

    rows, chunk = _over(convolve, np.argwhere(step.tiles.used), _TILES, source)
    return Table(step.place.grid, rows, step.tiles.slots(chunk))


@dataclasses.dataclass
class _Run:
    sharing: Sharing
    constants: Mapping[int, jax.Array]
    tables: dict[int, Table]
    numbers: int

    def one_pass(self, place: Place, steps: Sequence[Step], wanted: set[int]) -> None:
        """Makes tables of what the steps give that is `wanted` elsewhere."""
        for step in steps:
            if step.tiles:
                source, (kernel,) = self.tables[step.node.inputs[0]], self._weights(step)
                self.tables[step.node.outputs[0]] = _tiled(step, source, kernel)
        steps = [step for step in steps if not step.tiles]
        if not (kept := [value for step in steps for value in step.node.outputs if value in wanted]):
            return

        def on_cells(cells: jax.Array) -> list[jax.Array]:
            lists: Values = {}
            for step in steps:
                lists.update(zip(step.node.outputs, self._apply(step, cells, lists), strict=True))
            return [lists[value].reshape(len(cells), -1) for value in kept]

        rows = max(self.numbers // max(map(self._width, steps)), _FEWEST_ROWS)
        tables, _ = _over(on_cells, place.grid.cells, rows, next(reversed(self.tables.values())))
        self.tables |= {v: Table(place.grid, t, place.grid.slots) for v, t in zip(kept, tables, strict=True)}

    def _apply(self, step: Step, cells: jax.Array, lists: Values) -> list[jax.Array]:
        node, grid, sharing = step.node, step.place.grid, self.sharing

        def listed(value: int, rows: jax.Array) -> jax.Array:
            return rows.reshape(sharing.layouts[value].listed(sharing.graph.shape(value), len(cells)))

        def find(table: Table, window: Window) -> jax.Array:
            return table.seen(grid.reads(table.grid, window), cells).reshape(len(cells), -1)

        if step.sliding and (operation := step.sliding.operation).window != Window():
            table = self.tables[node.inputs[0]]
            result = operation.gathered(table.read, find(table, operation.window), *self._weights(step))
            return [listed(node.outputs[0], result)]
        for value in node.inputs:
            if value not in lists and (source := self.tables.get(value)):
                lists[value] = listed(value, source.read(find(source, Window())[:, 0]))
        if not step.sliding:
            return sharing.rules.apply(node, step.layout, lists, self.constants)
        column = lists[node.inputs[0]].reshape(len(cells), 1, 1, -1)
        return [listed(node.outputs[0], step.sliding.operation(column, *self._weights(step)))]

    def _weights(self, step: Step) -> list[jax.Array]:
        assert step.sliding
        return step.sliding.weights(self.constants[value] for value in step.node.inputs[1:])

    def _width(self, step: Step) -> int:
        """The most numbers that the step holds for one position."""
        widths = [self.sharing.features(value) for value in step.node.outputs]
        if step.sliding and len(step.node.inputs) > 1:
            widths.append(self.constants[step.node.inputs[1]].size // widths[0])
        return max(widths)


def shared_values(
    sharing: Sharing, constants: Mapping[int, jax.Array], image: jax.Array, *, cpu: bool
) -> Callable[[jax.Array], Values]:
    """Runs the shared nodes. The result maps a group of `Grid.views` to the values that the rest need."""
    graph = sharing.graph
    needed = {graph.output, *(value for node in sharing.rest for value in node.inputs)} & set(sharing.places)
    wanted = set(needed)
    for step in sharing.steps:
        wanted.update(v for v in step.node.inputs if sharing.places.get(v, step.place) != step.place)
    pixels = Table(sharing.places[IMAGES].grid, image.reshape(-1, image.shape[-1]), sharing.pixels)
    run = _Run(sharing, constants, {IMAGES: pixels}, _CPU_NUMBERS if cpu else _ACCELERATOR_NUMBERS)
    for place, steps in sharing.passes().items():
        run.one_pass(place, steps, wanted)

    def maps(value: int, views: jax.Array) -> jax.Array:
        table = run.tables[value]
        return sharing.layouts[value].restored(
            table.read(table.seen(table.grid.labels, views)), graph.shape(value)
        )

    return lambda views: {value: maps(value, views) for value in sorted(needed)}
