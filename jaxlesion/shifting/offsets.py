"""Lattices of shifts, and their random partition among networks. Offsets are rows `(dy, dx)`."""

from collections.abc import Sequence
from typing import Any

import numpy as np

SHAPES = ("square", "diamond")
# Those of a square: four rotations, and the same of the mirror image.
SYMMETRIES = 8


def lattice(rho: float = 22, stride: int = 1, shape: str = "square") -> np.ndarray:
    """The `[S, 2]` offsets for the paper's `rho` and `R` (`stride`).

    "square" is what the paper's results used: on each axis the non-zero multiples of `R` up to `rho / 2`.
    "diamond" is its Eq. 2 as printed: the multiples of `R` whose Manhattan norm is below `rho`.

    >>> len(lattice()), len(lattice(shape="diamond"))
    (484, 925)
    """
    if shape not in SHAPES:
        raise ValueError(f"shape must be one of {SHAPES}, not {shape!r}")
    reach = int(rho // stride)
    axis = stride * np.arange(-reach, reach + 1, dtype=np.int32)
    grid = np.stack(np.meshgrid(axis, axis, indexing="ij"), -1).reshape(-1, 2)
    if shape == "diamond":
        return grid[np.abs(grid).sum(1) < rho]
    return grid[((grid != 0) & (np.abs(grid) <= rho / 2)).all(1)]


def partition(seed: int, shifts: int, members: int, draw: int = 0) -> list[np.ndarray]:
    """Splits `range(shifts)` into equal shares, give or take one, each in random order."""
    # Unlike Generator's, RandomState's stream is fixed across NumPy versions.
    order = np.random.RandomState([seed, draw]).permutation(shifts)
    return [order[member::members] for member in range(members)]


def with_flips_and_rotations(offsets: np.ndarray, shares: Sequence[np.ndarray]) -> np.ndarray:
    """Rows `(dy, dx, symmetry)`. Each share cycles through the symmetries, so its first views differ most."""
    symmetries = np.empty(len(offsets), offsets.dtype)
    for share in shares:
        symmetries[share] = np.arange(len(share)) % SYMMETRIES
    return np.column_stack([offsets, symmetries])


def transformed(images: Any, dy: int, dx: int, symmetry: int = 0) -> Any:
    """One view of `[B, H, W, C]`: mirrored if the symmetry is 4 to 7, turned as often, and rolled."""
    xp = images.__array_namespace__()
    return xp.roll(xp.rot90(images[:, :, :: -1 if symmetry & 4 else 1], symmetry, (1, 2)), (dy, dx), (1, 2))
