"""Reading a file of predictions."""

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlesion.data.intake.classes import class_key
from jaxlesion.data.intake.ids import Index
from jaxlesion.data.intake.labels import matched_listing, with_header
from jaxlesion.data.intake.tables import read_table
from jaxlesion.data.published import CLASSES_2018, CLASSES_2019, UNKNOWN
from jaxlesion.errors import InputError, some
from jaxlesion.evaluation.metrics import top_class
from jaxlesion.posterior.probabilities import RULES
from jaxlesion.reporting.submission import FORMULA

_PREFIXES = ("", "p_", "prob_", "probability_", "score_")
# The columns of `predict` and of `cases.csv` that hold no score.
_REMARKS = (
    *RULES.values(),
    *("set", "over_threshold", "disagreement", "shifts", "unfamiliar", "trained_on", "path"),
)
# A lone column of one of these names scores the class of one of those, as in ISIC 2020's submissions.
_LONE_COLUMNS = ("target", "probability", "prob", "p", "score", "prediction", "pred", "y_pred", "y_score")
_POSITIVES = ("1", "true", "yes", "positive", "malignant", "melanoma", "mel")
_PUBLISHED = {name.lower() for name in (*CLASSES_2018, *CLASSES_2019, UNKNOWN)}


@dataclasses.dataclass(frozen=True)
class Predictions:
    """The N rows of a predictions file."""

    path: Path
    lines: dict[str, int]  # each image's line in the file, in the order of the rows
    classes: tuple[str, ...]  # those asked for, then any others that the file scores
    scores: np.ndarray  # [N, K]
    decisions: np.ndarray  # [N] indices into `classes`, or UNDECIDED
    decision: str  # the column that they came from, "argmax" or "above 0.5"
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


def read_predictions(
    path: Path, classes: Sequence[str], known: Index, decision: str = "class"
) -> Predictions:
    """Reads a score for each of `classes`, or for one of two. `decision` is read if it is a column."""
    table = _as_expected(with_header(read_csv(path), known, "score"), classes)
    listing = matched_listing(table, str(path), {}, known)
    if listing is None:
        raise InputError(f"{path} has no image column. Name the column of image ids `image`.")
    if table.empty:
        raise InputError(f"{path} has a header and no predictions. Add a row for each image.")
    lines, table = _image_lines(path, listing.images), table.drop(columns=listing.column)

    wanted = [name.lower() for name in classes]
    prefix = max(_PREFIXES, key=lambda start: sum(start + name in table for name in wanted))
    columns = [prefix + name for name in wanted]
    if all(column in table for column in columns):
        extra = _other_classes(path, table, columns, prefix)
        classes, columns = [*classes, *(name.removeprefix(prefix).upper() for name in extra)], columns + extra
        scores = _scores(path, table[columns])
        decisions, rule = top_class(scores), "argmax"
    else:
        column, positive = _lone_column(path, table, classes, prefix)
        columns, own = [column], _scores(path, table[[column]])[:, 0]
        if own.min() < 0 or own.max() > 1:
            raise InputError(f"{path}: the column {column} must hold probabilities, from 0 to 1.")
        # Not `1 - own`, which would round small scores into ties.
        scores = np.outer(own, np.where(np.arange(2) == positive, 1, -1))
        decisions, rule = np.where(own > 0.5, positive, 1 - positive), "above 0.5"
    if prefix == "p_" and decision in table:
        decisions, rule = _decisions(path, table[decision], classes), decision
    ignored = tuple(name for name in table if name not in (*columns, *(_REMARKS if prefix else ["shifts"])))
    return Predictions(path, lines, tuple(classes), scores, decisions, rule, ignored)


def _as_expected(table: pd.DataFrame, classes: Sequence[str]) -> pd.DataFrame:
    """With a column such as `P Blue-Nevus` under the name that is looked for, `p_blue nevus`."""
    names = [*(prefix + name.lower() for prefix in _PREFIXES for name in classes), *RULES.values()]
    absent = {class_key(name): name for name in names if name not in table}
    return table.rename(columns={own: absent.pop(class_key(own), own) for own in table if own not in names})


def _other_classes(path: Path, table: pd.DataFrame, columns: list[str], prefix: str) -> list[str]:
    """The columns that score a class which the truth lacks, such as UNK. They compete for the decision.

    A column is one if its name says so, or if the scores add up to 1 only with it.
    """
    numbers = (
        table.drop(columns=[*columns, *_REMARKS], errors="ignore").map(_number).dropna(axis=1, how="all")
    )
    if prefix:
        return [name for name in numbers if name.startswith(prefix)]
    named = [name for name in numbers if name in _PUBLISHED]
    scores = _scores(path, table[columns + named])
    others = numbers.drop(columns=named)
    others = others.loc[:, ((others >= 0) & (others <= 1)).all()]
    fractions = others.loc[:, (others % 1 > 0).any()]
    for group in (others.iloc[:, :0], others, fractions, *(others[[name]] for name in others)):
        # Each score may be rounded to two places.
        if np.allclose(scores.sum(1) + group.sum(axis=1), 1, atol=0.005 * (scores.shape[1] + group.shape[1])):
            return named + list(group)
    if doubtful := [name for name in fractions if (fractions[name] > scores.max(1)).any()]:
        raise InputError(
            f"{path}: is {some(doubtful)} the score of a class that the truth lacks? If so, start the name "
            "of every column of scores with p_. If not, remove it."
        )
    return named


def _lone_column(path: Path, table: pd.DataFrame, classes: Sequence[str], prefix: str) -> tuple[str, int]:
    """The column that scores one of two classes, and the index of that class."""
    wanted = [name.lower() for name in classes]
    found = [(prefix + name, k) for k, name in enumerate(wanted) if prefix + name in table] or [
        (column, k)
        for column in _LONE_COLUMNS
        for k, name in enumerate(wanted)
        if column in table
        if name in _POSITIVES
    ]
    if len(classes) == 2 and len(found) == 1:
        return found[0]
    missing = [prefix + name for name in classes if prefix + name.lower() not in table]
    raise InputError(
        f"{path} has no column for {some(missing)}; it has {some(table.columns, 12)}. "
        f"Give {'one or both classes' if len(classes) == 2 else 'every class'} of the truth a column of "
        "scores under its name."
    )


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
    indices = cells.map(class_key).map({class_key(name): k for k, name in enumerate(classes)})
    if indices.isna().any():
        line = indices.isna().idxmax()
        raise InputError(
            f"{path}, line {line}: the class is {cells[line]!r}. Use one of {some(classes, 12)}."
        )
    return indices.to_numpy(int)
