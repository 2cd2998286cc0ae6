"""Writing our CSV files."""

import csv
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from jaxlesion.errors import some
from jaxlesion.runtime.files import replacing

# A spreadsheet runs a cell that starts like this. Leading apostrophes are part of the pattern so that
# a name which already has one can be told from a name that was given one.
FORMULA = re.compile(r"['\s]*[-+=@]")


def write_csv(path: Path, columns: Mapping[str, Any]) -> None:
    """Writes a DataFrame, or columns by name, whole or not at all.

    NaN is left blank, and text that looks like a formula gets a leading apostrophe. A float has the shortest
    digits that tell it from its neighbours, so order and ties survive.
    """
    names, values = zip(*columns.items(), strict=True)
    rows = zip(*(np.asarray(own) if hasattr(own, "dtype") else own for own in values), strict=True)
    with replacing(path) as temporary, temporary.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file, lineterminator="\n").writerows(map(_cell, row) for row in (names, *rows))


def write_submission(
    path: Path, images: Sequence[str], scores: np.ndarray, classes: Sequence[str], columns: Sequence[str]
) -> None:
    """Writes `scores` [N, K] of `classes` in the ISIC format. Any other of `columns` is all 0.0."""
    scores = np.asarray(scores)
    if scores.shape != (len(images), len(classes)) or not np.isfinite(scores).all():
        raise ValueError(f"Scores must be finite, of shape {len(images), len(classes)}.")
    if unwritten := [name for name in classes if name not in columns]:
        raise ValueError(f"There is no column for {some(unwritten)}.")
    given = dict(
        zip(classes, scores.T if scores.dtype == np.float32 else scores.T.astype(float), strict=True)
    )
    write_csv(path, {"image": images, **{name: given.get(name, np.zeros(len(images))) for name in columns}})


def _cell(value: object) -> str:
    if isinstance(value, str):
        return "'" * bool(FORMULA.match(value)) + value
    return "" if value is None or value != value else str(value)
