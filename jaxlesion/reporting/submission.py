"""Writing our CSV files."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlesion.errors import some
from jaxlesion.runtime.files import replacing

# A spreadsheet runs a cell that starts like this. Leading apostrophes are part of the pattern so that
# a name which already has one can be told from a name that was given one.
FORMULA = re.compile(r"['\s]*[-+=@]")


def write_csv(path: Path, table: pd.DataFrame) -> None:
    """Writes `table` whole or not at all. Text that looks like a formula gets a leading apostrophe."""
    table = table.rename(columns=_guarded)
    for column in table.select_dtypes(exclude=["number", "bool"]):
        table[column] = table[column].map(_guarded)
    with replacing(path) as temporary:
        table.to_csv(temporary, index=False, lineterminator="\n", compression=None)


def write_submission(
    path: Path, images: Sequence[str], scores: np.ndarray, classes: Sequence[str], columns: Sequence[str]
) -> None:
    """Writes `scores` [N, K] of `classes` in the ISIC format. Any other of `columns` is all 0.0."""
    scores = np.asarray(scores)
    if scores.shape != (len(images), len(classes)) or not np.isfinite(scores).all():
        raise ValueError(f"Scores must be finite, of shape {len(images), len(classes)}.")
    if unwritten := [name for name in classes if name not in columns]:
        raise ValueError(f"There is no column for {some(unwritten)}.")
    # pandas prints the shortest digits that tell a float from its neighbours, so order and ties survive.
    table = pd.DataFrame(scores if scores.dtype == np.float32 else scores.astype(float), columns=classes)
    table = table.reindex(columns=columns, fill_value=0.0)
    table.insert(0, "image", list(images))
    write_csv(path, table)


def _guarded(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and FORMULA.match(cell) else cell
