"""Reading a file of predictions."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlesion.data.intake.ids import Index
from jaxlesion.data.intake.labels import matched_listing
from jaxlesion.data.intake.tables import read_table
from jaxlesion.errors import InputError, some
from jaxlesion.evaluation.measures import top_class
from jaxlesion.reporting.submission import FORMULA

# The columns of `predict` that are neither scores nor the decision.
_REMARKS = ("set", "over_threshold", "disagreement", "shifts", "unfamiliar", "trained_on")


@dataclasses.dataclass(frozen=True)
class Predictions:
    """The N rows of a predictions file."""

    path: Path
    lines: dict[str, int]  # each image's line in the file, in the order of the rows
    classes: tuple[str, ...]  # those asked for, then any others that the file scores
    scores: np.ndarray  # [N, K]
    decisions: np.ndarray  # [N] indices into `classes`, or UNDECIDED
    ignored: tuple[str, ...]  # the columns that were not read


def read_csv(path: Path) -> pd.DataFrame:
    """`read_table`, without the apostrophes that `write_csv` adds."""
    table = read_table(path)
    spelled = {unguarded(name): unguarded(text) for name, text in table.attrs["spelled"].items()}
    table = table.rename(columns=unguarded).map(unguarded).astype(str)
    table.attrs["spelled"] = spelled
    return table


def unguarded(cell: str) -> str:
    """The text that `write_csv` was given for this cell."""
    return cell[1:] if cell.startswith("'") and FORMULA.match(cell) else cell


def read_predictions(path: Path, classes: Sequence[str], known: Index) -> Predictions:
    """Reads the ISIC format, or that of `predict`, which must score every one of `classes`."""
    table = read_csv(path)
    listing = matched_listing(table, str(path), {}, known)
    if listing is None:
        raise InputError(f"{path} has no image column. Name the column of image ids `image`.")
    if table.empty:
        raise InputError(f"{path} has a header and no predictions. Add a row for each image.")
    image, lines = listing.column, _image_lines(path, listing.images)

    wanted = [name.lower() for name in classes]
    prefix = max(["", "p_"], key=lambda start: sum(start + name in table for name in wanted))
    if missing := [prefix + name for name in classes if prefix + name.lower() not in table]:
        raise InputError(
            f"{path} has no column for {some(missing)}; it has {some(table.columns, 12)}. "
            "Give every class of the truth a column of scores under its name."
        )
    columns = [prefix + name for name in wanted]
    rest = [
        column for column in table if column not in (image, *columns, *(_REMARKS if prefix else ["shifts"]))
    ]
    # The score of a class that the truth lacks, such as UNK, still competes for the decision.
    extra = [name for name in rest if name.startswith(prefix) and table[name].map(_number).notna().any()]
    names = (*classes, *(name.removeprefix(prefix).upper() for name in extra))
    scores = _scores(path, table[columns + extra])
    for name, values in zip(extra, scores[:, len(classes) :].T, strict=True):
        if values.min() < 0 or values.max() > 1:
            raise InputError(
                f"{path}: the column {name} is no class of the truth, and its numbers are not "
                "probabilities. Remove the column."
            )
    decided = bool(prefix) and "class" in rest
    decisions = _decisions(path, table["class"], names) if decided else top_class(scores)
    ignored = tuple(name for name in rest if name not in extra and not (decided and name == "class"))
    return Predictions(path, lines, names, scores, decisions, ignored)


def _image_lines(path: Path, images: pd.Series) -> dict[str, int]:
    lines: dict[str, int] = {}
    for line, image in images.items():
        if not image:
            raise InputError(f"{path}, line {line}: the image id is blank. Fill it in or remove the row.")
        if image in lines:
            raise InputError(
                f"{path}, line {line}: {image} was already predicted on line {lines[image]}. Keep one row."
            )
        lines[image] = line
    return lines


def _number(cell: str) -> float:
    # Not `pd.to_numeric`: it rounds the last digits, which could make or break a tie.
    try:
        return float(cell[:-1]) / 100 if cell.endswith("%") else float(cell)
    except ValueError:
        return math.nan


def _scores(path: Path, cells: pd.DataFrame) -> np.ndarray:
    scores = cells.map(_number).to_numpy(float)
    if len(bad := np.argwhere(~np.isfinite(scores))):
        row, column = bad[0]
        more = f" ({len(bad):,} cells are like it)" if len(bad) > 1 else ""
        raise InputError(
            f"{path}, line {cells.index[row]}: the score for {cells.columns[column].upper()} is "
            f"{cells.iat[row, column]!r}{more}. Write a finite number, such as 0.25."
        )
    return scores


def _decisions(path: Path, cells: pd.Series, classes: Sequence[str]) -> np.ndarray:
    indices = cells.str.lower().map({name.lower(): k for k, name in enumerate(classes)})
    if indices.isna().any():
        line = indices.isna().idxmax()
        raise InputError(
            f"{path}, line {line}: the class is {cells[line]!r}. Use one of {some(classes, 12)}."
        )
    return indices.to_numpy(int)
