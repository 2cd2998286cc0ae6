"""Truth tables and lesion tables, recognised by their headers."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlesion.data.ids import image_id
from jaxlesion.data.published import (
    CLASSES_2018,
    CLASSES_2019,
    HAM_NUMBERS,
    HELD_OUT_NUMBERS,
    UNKNOWN,
    isic_number,
)
from jaxlesion.data.tables import IMAGE_COLUMNS, find_column, read_table
from jaxlesion.errors import InputError, some

__all__ = ["Labels", "image_id", "read_groups", "read_labels"]

LESION_COLUMNS = ("lesion_id", "lesion")
PATIENT_COLUMNS = ("patient_id", "patient")
TRUTH_FORMS = (
    "A truth table has a column of image ids (image, image_id or isic_id) and either a dx, label or "
    "diagnosis column, or one column of 0 and 1 for each class (MEL, NV, ...)."
)

_ISIC_ORDER = ("MEL", "NV", "BCC", "AKIEC", "AK", "BKL", "DF", "VASC", "SCC", UNKNOWN)
_BLANKS = ("-", "#n/a", "n/a", "na", "nan", "none", "null", "unknown")
# The finest level of the ISIC Archive's taxonomy comes first; older exports have only `diagnosis`.
_WORD_COLUMNS = ("diagnosis_3", "diagnosis", "diagnosis_2")
_WORDS = {
    "MEL": "melanoma",
    "NV": "nevus",
    "BCC": "basal cell carcinoma",
    "AK": "actinic keratosis",
    "BKL": "benign keratosis|seborrheic keratosis|solar lentigo|lichenoid keratosis|lichen planus like",
    "DF": "dermatofibroma",
    "VASC": "vascular|angioma|angiokeratoma|pyogenic granuloma",
    "SCC": "squamous cell carcinoma",
}


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """A truth table.

    Attributes:
        form: which kind of table it is, a key of `_READERS`.
        columns: the columns of a submission for it.
        rows: `image`, `label`, `lesion` ("" if none) and, if the table gives `score_weight`, `weight`.
            One row an image, indexed by line number.
    """

    form: str
    columns: tuple[str, ...]
    rows: pd.DataFrame

    @property
    def classes(self) -> tuple[str, ...]:
        has_unknown = (self.rows["label"] == UNKNOWN).any()
        return tuple(name for name in self.columns if name != UNKNOWN or has_unknown)


def read_labels(path: Path) -> Labels:
    """The labels in any one truth table. Raises on the first kind of problem."""
    labels, problems = parse_labels(read_table(path), str(path))
    if problems:
        raise InputError(problems[0])
    return labels


def read_groups(path: Path) -> dict[str, str]:
    """Each image's lesion, from any table that names both. An image with none is its own lesion."""
    table = read_table(path)
    if not (find_column(table, IMAGE_COLUMNS) and find_column(table, LESION_COLUMNS)):
        raise InputError(
            f"{path} has the columns {some(table.columns, 12)}. "
            "A table of lesions needs an image column (image, image_id or isic_id) and lesion_id or lesion."
        )
    rows = parse_ids(table)
    rows = rows[rows["image"] != ""]
    named = rows[rows["lesion"] != ""].drop_duplicates(["image", "lesion"])
    if problems := disagreements(named.assign(place=str(path)), "image", "lesion"):
        raise InputError(problems[0])
    return {image: image for image in rows["image"]} | dict(zip(named["image"], named["lesion"], strict=True))


def truth_form(table: pd.DataFrame) -> str | None:
    """Which kind of truth table this is, if any."""
    if not find_column(table, IMAGE_COLUMNS):
        return None
    if len(class_columns(table)) > 1:
        return "one-hot"
    if find_column(table, ["dx"]):
        return "dx"
    if find_column(table, _WORD_COLUMNS):
        return "words"
    return "label" if find_column(table, ["label"]) else None


def class_columns(table: pd.DataFrame) -> list[str]:
    return [name.lower() for name in _ISIC_ORDER if name.lower() in table]


def parse_ids(table: pd.DataFrame) -> pd.DataFrame:
    """The `image`, `lesion` and `patient` of each row, "" where there is none."""

    def column(names: Sequence[str]) -> pd.Series:
        name = find_column(table, names)
        cells = table[name] if name else pd.Series("", index=table.index, dtype=str)
        return cells.mask(cells.str.lower().isin(_BLANKS), "")

    return pd.DataFrame(
        {
            "image": column(IMAGE_COLUMNS).map(image_id).astype(str),
            "lesion": column(LESION_COLUMNS).str.upper(),
            "patient": column(PATIENT_COLUMNS).str.upper(),
        }
    )


def parse_labels(table: pd.DataFrame, place: str) -> tuple[Labels, list[str]]:
    """The sound rows of a truth table, and a message for each kind of problem in the others."""
    form = truth_form(table)
    if form is None:
        raise InputError(f"{place} has the columns {some(table.columns, 12)}. {TRUTH_FORMS}")
    if table.empty:
        raise InputError(f"{place} has a header but no rows. Add a row for each image.")
    rows = parse_ids(table)
    read = _READERS[form](table)
    rows["label"] = read.names
    checks: list[tuple[pd.Series, Sequence[str | None], str, str]] = [
        (rows["image"] == "", [find_column(table, IMAGE_COLUMNS)], "no image id", "Fill it in"),
        (read.names == "", read.cells, "no usable label", read.mend),
    ]
    kept = ["image", "label", "lesion"]
    if weight := find_column(table, ["score_weight"]):
        rows["weight"] = numbers(table[[weight]])[:, 0]
        unusable = ~(np.isfinite(rows["weight"]) & (rows["weight"] >= 0))
        checks.append((unusable, [weight], "no usable weight", "Give a number of 0 or more"))
        kept.append("weight")

    problems = []
    for bad, cells, cause, mend in checks:
        if lines := list(rows.index[bad[rows.index]]):
            shown = ", ".join(f"{name}={table.at[lines[0], name]!r}" for name in cells)
            more = f" So too on line {some(lines[1:])}." if lines[1:] else ""
            problems.append(f"{place}, line {lines[0]}: {cause} ({shown}).{more} {mend}, or remove the row.")
            rows = rows.drop(index=lines)
    problems += disagreements(rows.assign(place=place), "image", "label")
    return Labels(form, read.columns, rows.drop_duplicates("image")[kept]), problems


def disagreements(rows: pd.DataFrame, key: str, value: str, subject: str | None = None) -> list[str]:
    """A message, if rows with one `key` differ in `value`. `rows` holds each row's `place` and line index."""
    distinct = rows.drop_duplicates([key, value])
    clashing = distinct[distinct.duplicated(key, keep=False)]
    if clashing.empty:
        return []
    first, *others = clashing[key].unique()
    sides = [
        f"{row[value]} ({row['image']}: {row['place']}, line {line})"
        for line, row in clashing[clashing[key] == first].iterrows()
    ]
    subject = subject or f"{key} {first}"
    more = f" There are {len(others):,} more such conflicts." if others else ""
    return [
        f"Conflicting {value}s for {subject}: {' and '.join(sides)}.{more} Correct or remove the wrong rows."
    ]


def numbers(cells: pd.DataFrame) -> np.ndarray:
    """NaN where a cell is not a number."""
    spelled = cells.apply(lambda column: column.str.lower().replace({"true": "1", "false": "0"}))
    return spelled.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)


@dataclasses.dataclass(frozen=True)
class _Reading:
    """Each row's class ("" if unusable), the submission columns, the columns read, and how to mend a row."""

    names: pd.Series
    columns: tuple[str, ...]
    cells: list[str]
    mend: str


def _read_one_hot(table: pd.DataFrame) -> _Reading:
    cells = class_columns(table)
    columns = tuple(name.upper() for name in cells)
    values = numbers(table[cells].replace("", "0"))
    sound = ((values == 1).sum(axis=1) == 1) & ((values == 0).sum(axis=1) == len(cells) - 1)
    names = np.where(sound, np.array(columns)[(values == 1).argmax(axis=1)], "")
    return _Reading(
        pd.Series(names, table.index), columns, cells, "Put 1 under one class and 0 under the rest"
    )


def _read_dx(table: pd.DataFrame) -> _Reading:
    names = table["dx"].str.upper()
    mend = f"Use one of {', '.join(CLASSES_2018).lower()}"
    return _Reading(names.where(names.isin(CLASSES_2018), ""), CLASSES_2018, ["dx"], mend)


def _read_words(table: pd.DataFrame) -> _Reading:
    cells = [column for name in _WORD_COLUMNS if (column := find_column(table, [name]))]
    names = pd.Series("", table.index)
    for column in cells:
        for name, pattern in _WORDS.items():
            names[(names == "") & table[column].str.contains(rf"{pattern}|^{name}$", case=False)] = name
    mend = f"Name one of: {', '.join(pattern.partition('|')[0] for pattern in _WORDS.values())}"
    if parse_ids(table)["image"].map(isic_number).between(HAM_NUMBERS[0], HELD_OUT_NUMBERS[-1]).all():
        # The Archive parts HAM10000's `akiec` in two; these images keep the classes they were published with.
        return _Reading(names.replace(["AK", "SCC"], "AKIEC"), CLASSES_2018, cells, mend)
    return _Reading(names, (*CLASSES_2019, UNKNOWN), cells, mend)


def _read_names(table: pd.DataFrame) -> _Reading:
    names = table["label"].str.upper()
    found = set(names) - {""}
    columns = (*(name for name in _ISIC_ORDER if name in found), *sorted(found - set(_ISIC_ORDER)))
    return _Reading(names, columns, ["label"], "Fill it in")


_READERS = {"one-hot": _read_one_hot, "dx": _read_dx, "words": _read_words, "label": _read_names}
