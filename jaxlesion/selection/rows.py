"""Checks and weights for rows of features and their labels."""

from typing import Any

import numpy as np
from jax.typing import ArrayLike

from jaxlesion.errors import InputError, some

Rows = tuple[ArrayLike, ArrayLike]


def finite(features: ArrayLike, name: str, width: int | None = None) -> np.ndarray:
    """`features` as a `[N, D]` array of finite numbers. `name` says in a message whose they are."""
    table = np.asarray(features)
    if table.ndim != 2 or not table.shape[1] or width not in (None, table.shape[1]):
        raise InputError(f"The {name} must be [rows, {width or 'features'}], not of shape {table.shape}.")
    if not (good := np.isfinite(table)).all():
        raise InputError(
            f"The {name} are not finite in row {some(np.flatnonzero(~good.all(1)))}, "
            f"column {some(np.flatnonzero(~good.all(0)))}. Drop or fill those values."
        )
    return table


def checked(rows: Rows, classes: int, part: str, width: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    features, labels = finite(rows[0], f"{part} features", width), np.asarray(rows[1])
    if labels.shape != (len(features),):
        raise InputError(f"The {len(features):,} {part} rows have labels of shape {labels.shape}.")
    if len(unknown := np.setdiff1d(labels, np.arange(classes))):
        raise InputError(f"The {part} labels must be from 0 to {classes - 1}, not {some(unknown)}.")
    return features, labels.astype(np.int32)


def shares(labels: np.ndarray, balanced: bool) -> np.ndarray:
    """Each row's weight, summing to 1. If `balanced`, the classes that are present weigh alike."""
    weights = 1 / np.bincount(labels)[labels] if balanced else np.ones(len(labels))
    return weights / weights.sum()


def row_weights(labels: np.ndarray, counted: Any, count: int, balanced: bool) -> np.ndarray:
    """`[R, N]`: what each validation row weighs for each of `count` searches or classifiers."""
    counted = np.ones((count, len(labels)), bool) if counted is None else np.asarray(counted)
    if counted.dtype != bool or counted.shape != (count, len(labels)):
        raise InputError(
            f"counted must be [{count}, {len(labels)}] booleans, not {counted.dtype} {counted.shape}."
        )
    if not counted.any(1).all():
        raise InputError("Every search needs at least one validation row to measure its error on.")
    weights = np.zeros(counted.shape, np.float32)
    for row, used in zip(weights, counted, strict=True):
        row[used] = shares(labels[used], balanced)
    return weights


def padded(array: np.ndarray, axis: int = 0) -> np.ndarray:
    """With zeros up to a multiple of 256 rows, so that tables of similar length share a compiled program."""
    widths = [(0, 0)] * array.ndim
    widths[axis] = (0, -array.shape[axis] % 256)
    return np.pad(array, widths)
