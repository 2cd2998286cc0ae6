"""Which positions of a layer are equal across shifts.

Along one axis, each position of each shift gets a label that stands for the pixels and the padding that it
depends on. The axes are independent, so two positions are equal if their row and column labels both are.
"""

import dataclasses
import functools
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.kernels.windows import Pair, Window

# For the rows and for the columns, an array with a row for each label.
Both = tuple[np.ndarray, np.ndarray]
# Bounds the tables of label pairs, which irregular offsets on a large image could make vast.
MOST_PAIRS = 2**24


def both(function: Callable[[int], np.ndarray]) -> Both:
    return function(0), function(1)


def _numbered(keys: np.ndarray) -> np.ndarray:
    """`[U, n, k]` to `[U, n]`: equal keys get one number, in order of first use, so neighbours stay near."""
    flat = keys.reshape(-1, keys.shape[-1])
    _, first, inverse = np.unique(flat, return_index=True, return_inverse=True, axis=0)
    return np.argsort(np.argsort(first))[inverse].reshape(keys.shape[:2]).astype(np.int32)


def _at(labels: np.ndarray, shifts: np.ndarray, positions: np.ndarray) -> np.ndarray:
    inside = (positions >= 0) & (positions < labels.shape[1])
    return np.where(inside, labels[shifts, np.where(inside, positions, 0)], -1).astype(np.int32)


@dataclasses.dataclass(frozen=True, eq=False)
class Grid:
    """The distinct positions of one map.

    Attributes:
        labels: for each axis `[U, n]`, for its U distinct shifts and n positions.
        views: `[S, 2]`, each view's shift on each axis as a row of `labels`.
    """

    labels: Both
    views: np.ndarray

    @classmethod
    def of_image(cls, size: Pair, offsets: np.ndarray) -> tuple[Grid, np.ndarray]:
        """The rolled images' grid, and the pixel that each pair of labels is."""
        shifts, views = zip(*(np.unique(o, return_inverse=True) for o in offsets.T), strict=True)
        pixels = both(lambda axis: (np.arange(size[axis]) - shifts[axis][:, None]) % size[axis])
        grid = cls(both(lambda axis: _numbered(pixels[axis][..., None])), np.stack(views, 1))
        rows, columns = both(lambda axis: pixels[axis][grid.first[axis]])
        return grid, rows[:, None] * size[1] + columns

    def slid(self, window: Window) -> Grid:
        def along(axis: int) -> np.ndarray:
            labels = self.labels[axis]
            shifts = np.arange(len(labels))[:, None, None]
            return _numbered(_at(labels, shifts, window.reach(axis, labels.shape[1])))

        return Grid(both(along), self.views)

    def joined(self, others: Sequence[Grid]) -> Grid:
        """Positions are equal here if they are in all the grids."""
        stacked = both(lambda axis: np.stack([grid.labels[axis] for grid in (self, *others)], -1))
        return Grid(both(lambda axis: _numbered(stacked[axis])), self.views)

    @property
    def size(self) -> Pair:
        return self.labels[0].shape[1], self.labels[1].shape[1]

    @property
    def counts(self) -> Pair:
        return int(self.labels[0].max()) + 1, int(self.labels[1].max()) + 1

    @functools.cached_property
    def key(self) -> tuple[bytes, bytes]:
        return self.labels[0].tobytes(), self.labels[1].tobytes()

    @functools.cached_property
    def first(self) -> list[tuple[np.ndarray, ...]]:
        """For each axis, the shift and the position where each label is first used."""
        return [np.unravel_index(np.unique(a, return_index=True)[1], a.shape) for a in self.labels]

    @functools.cached_property
    def used(self) -> np.ndarray:
        """Whether some view holds each pair of labels."""
        holds = [
            np.zeros((len(a), count), np.float32) for a, count in zip(self.labels, self.counts, strict=True)
        ]
        for table, labels in zip(holds, self.labels, strict=True):
            np.put_along_axis(table, labels, 1, 1)
        present = np.zeros((len(holds[0]), len(holds[1])), np.float32)
        present[tuple(self.views.T)] = 1
        return holds[0].T @ present @ holds[1] > 0

    @functools.cached_property
    def cells(self) -> np.ndarray:
        """`[P, 2]`: the pairs that are used."""
        return np.argwhere(self.used).astype(np.int32)

    @property
    def slots(self) -> np.ndarray:
        """Each pair's place in `cells`."""
        return np.where(self.used, self.used.cumsum().reshape(self.counts) - 1, 0)

    @property
    def positions(self) -> int:
        """In all the views together."""
        return len(self.views) * self.size[0] * self.size[1]

    def reads(self, source: Grid, window: Window) -> Both:
        """`[labels, taps]`: the label in `source` that each tap sees, or -1 for padding."""

        def along(axis: int) -> np.ndarray:
            shifts, positions = self.first[axis]
            return _at(source.labels[axis], shifts[:, None], window.reach(axis, source.size[axis])[positions])

        return both(along)

    def tiles(self, length: int) -> Tiles:
        (rows, row_starts), (columns, column_starts) = (_cover(labels, length) for labels in self.labels)
        used = np.zeros((len(row_starts), len(column_starts)), bool)
        used[rows[self.cells[:, 0]] // length, columns[self.cells[:, 1]] // length] = True
        return Tiles(length, (rows, columns), (row_starts, column_starts), used)


@dataclasses.dataclass(frozen=True, eq=False)
class Tiles:
    """Squares of adjacent positions that between them hold every cell of a grid.

    Attributes:
        places: for each label, `length` times the number of its run, plus its place in the run.
        starts: each run's shift and first position.
        used: whether each pair of runs is a tile.
    """

    length: int
    places: Both
    starts: Both
    used: np.ndarray

    def reads(self, source: Grid, window: Window) -> Both:
        """`[runs, inputs]`: the labels in `source` that a window of stride 1 sees from each run."""

        def along(axis: int) -> np.ndarray:
            shifts, starts = self.starts[axis].T[..., None]
            span = np.arange(self.length + window.size[axis] - 1) - window.padding[axis][0]
            return _at(source.labels[axis], shifts, starts + span)

        return both(along)

    def slots(self, chunk: int) -> np.ndarray:
        """Each pair of labels' place in the flattened `[chunks, length, length, chunk]`."""
        (rows, down), (columns, across) = (np.divmod(places, self.length) for places in self.places)
        tile = np.maximum(self.used.cumsum().reshape(self.used.shape) - 1, 0)[rows[:, None], columns]
        return ((tile // chunk * self.length + down[:, None]) * self.length + across) * chunk + tile % chunk


def _cover(labels: np.ndarray, length: int) -> tuple[np.ndarray, np.ndarray]:
    """Starts a run at each label that no run holds yet."""
    places = np.full(labels.max() + 1, -1)
    starts: list[tuple[int, int]] = []
    for shift, row in enumerate(labels):
        while len(missing := np.flatnonzero(places[row] < 0)):
            start = max(min(int(missing[0]), len(row) - length), 0)
            run = row[start : start + length]
            new = places[run] < 0
            places[run[new]] = len(starts) * length + np.flatnonzero(new)
            starts.append((shift, start))
    return places, np.array(starts)


def take(array: jax.Array | np.ndarray, rows: jax.Array) -> jax.Array:
    """A gather with nothing around it, which XLA fuses into the loop that uses it. Row -1 gives any row."""
    return jnp.asarray(array).at[rows].get(mode="clip", wrap_negative_indices=False)
