"""Each row's class: as a published layout gives it, or from a label column or one-hot columns."""

import collections
import dataclasses
import re
import unicodedata
from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from jaxlesion.data.intake.columns import BLANKS, USUAL, Named, as_written, candidates, find_columns
from jaxlesion.data.intake.diagnoses import HAM_TERMS, archive_class, term
from jaxlesion.data.intake.ids import image_id, plain_number
from jaxlesion.data.intake.layouts import ARCHIVE_LEVELS, Layout, layout_of
from jaxlesion.data.published import CLASSES_2018, HAM_NUMBERS, HELD_OUT_NUMBERS, UNKNOWN, isic_number
from jaxlesion.errors import InputError

_ISIC_ORDER = ("MEL", "NV", "BCC", "AKIEC", "AK", "BKL", "DF", "VASC", "SCC", UNKNOWN)
_MARKS = dict.fromkeys(("true", "yes", "x", "\u2713", "\u2714"), "1") | dict.fromkeys(("false", "no"), "0")
# One-hot columns may have mistakes, which are then reported. Columns with more than this are something else.
_MOST_MISTAKES = 0.2
_TRIAL_ROWS = 200
_JOINER = re.compile(r"_|(?<=[^\W\d])-(?=[^\W\d])")
_CLAIMS_TRUTH = re.compile(r"truth|true|^gt|gold|histo|patho|biops|final|confirm|correct|revis|reference")


@dataclasses.dataclass(frozen=True)
class Classes:
    """One reading of a table's labels.

    Attributes:
        form: as in `Layout`.
        names: each row's class: "" if it is unusable, and missing if the publisher gives none.
        columns: the columns of a submission.
        cells: the columns that were read.
        mend: how to mend an unusable row.
        layout: the published layout by which they were read.
    """

    form: str
    names: pd.Series
    columns: tuple[str, ...]
    cells: list[str]
    mend: str
    layout: Layout | None = None


def read_classes(table: pd.DataFrame, named: Named, place: str) -> Classes | None:
    """None if the table gives no classes. Raises if it gives them in several ways that differ."""
    found = candidates(table, "label", named)
    if given := named.get("label"):
        if len(found) < len(given):
            return None
        return _one_hot(table, found) if found[1:] else _names(table, found[0])
    free = table.drop(columns=find_columns(table, (name for names in named.values() for name in names)))
    layout = layout_of(table.drop(columns=find_columns(table, named.get("ignore", ()))), place)
    marks, isic = _marks(free, named), find_columns(free, _ISIC_ORDER)
    readings = []
    if layout and (published := _published(table, layout, marks)):
        readings.append(published)
        found = [
            name for name in found if name not in (*published.cells, *find_columns(table, layout.unread))
        ]
    elif isic[1:] and (not found or set(isic) <= set(marks)):
        readings.append(_one_hot(table, marks if set(isic) < set(marks) else isic))
    # Of columns that part the rows alike, the one in words is read. A blank one is a test table's.
    filled = [name for name in found if table.empty or (table[name] != "").any()]
    for name in sorted(filled, key=lambda name: np.isfinite(numbers(table[[name]])).all()):
        readings.append(_names(table, name))
    if not readings:
        return _one_hot(table, marks) if marks else None
    if not readings[0].layout:
        readings += _second_opinions(free, readings[0])
    if not all(_agree(readings[0], other) for other in readings[1:]):
        choices = [",".join(as_written(table, reading.cells)) for reading in readings]
        listed = (" and " if any("," in choice for choice in choices) else ", ").join(choices)
        raise InputError(
            f"{place}: the columns {listed} could each be the label, and they differ. "
            f"Name one with {' or '.join(f'--config.columns.label={choice}' for choice in choices)}."
        )
    return readings[0]


def spellings(names: Iterable[str]) -> dict[str, str]:
    """One name for all the ways in which a class is typed: ISIC's if all are ISIC's, else the commonest."""
    counts = collections.Counter(names)
    if all(name.upper() in _ISIC_ORDER for name in counts):
        return {name: name.upper() for name in counts}
    commonest: dict[str, str] = {}
    for name in sorted(counts, key=lambda name: (-counts[name], name)):
        commonest.setdefault(class_key(name), plain_number(" ".join(name.split())))
    return {name: commonest[class_key(name)] for name in counts}


def class_key(name: str) -> str:
    """The same for `Blue nevus`, `blue_nevus` and `blue-nevus.`, but not for `+ve` and `-ve`."""
    words = _JOINER.sub(" ", unicodedata.normalize("NFKC", name)).split()
    return plain_number(" ".join(words).removesuffix(".")).casefold()


def in_order(classes: Iterable[str]) -> tuple[str, ...]:
    found = set(classes)
    if found <= set(_ISIC_ORDER):
        return tuple(name for name in _ISIC_ORDER if name in found)
    return tuple(sorted(found, key=str.casefold))


def numbers(cells: pd.DataFrame) -> np.ndarray:
    """NaN where a cell is neither a number nor a mark."""
    codes, distinct = pd.factorize(cells.to_numpy(object).ravel())
    spelled = pd.Series([_MARKS.get(cell.lower(), cell) for cell in distinct], dtype=object)
    return pd.to_numeric(spelled, errors="coerce").to_numpy(float)[codes].reshape(cells.shape)


def holds_predictions(table: pd.DataFrame) -> bool:
    """Whether a table has the form of `predict`'s output, or of a submission."""
    if {"image", "class", "shifts"} <= set(table.columns):
        return True
    scores = numbers(table.iloc[:100, 1:])
    fractional = ((scores > 0) & (scores < 1)).any(axis=1) & ((scores >= 0) & (scores <= 1)).all(axis=1)
    return bool(2 * fractional.sum() > len(scores))


def _second_opinions(table: pd.DataFrame, first: Classes) -> list[Classes]:
    """The columns, such as `histology`, that are named as the truth and give a row another of its classes."""
    keys, found = first.names.map(class_key), []
    for column in filter(_CLAIMS_TRUTH.search, table):
        own = table[column].map(class_key)
        shared = own.isin(set(keys) - {""}) & (keys != "")
        # Beside classes that are numbers, a column of 0 and 1 is as likely to say whether a test was made.
        if (own != keys)[shared & ~own.str.isdecimal()].any():
            found.append(_names(table, column))
    return [reading for reading in found if reading.cells != first.cells]


def _agree(first: Classes, second: Classes) -> bool:
    """Whether two readings part the rows alike, and call no part by the names of two diagnoses."""
    pairs = pd.DataFrame({"a": first.names, "b": second.names}).dropna().drop_duplicates()
    known = pairs.map(lambda name: HAM_TERMS.get(term(name))).dropna()
    return len(pairs) == pairs.nunique().min() and bool((known["a"] == known["b"]).all())


def _marks(table: pd.DataFrame, named: Named) -> list[str]:
    """The columns of 0 and 1 with no other role, if they mark one class in most rows."""
    roles = {column for role in USUAL for column in candidates(table, role, named)}
    free = [column for column in table if column not in roles and not column.endswith("_weight")]
    if len(free) < 2 or table.empty:
        return []
    # A trial on a few rows spares reading all of a wide table's measurements.
    trial = numbers(table[free].iloc[:: len(table) // _TRIAL_ROWS + 1].replace("", "0"))
    free = [column for column, share in zip(free, np.isin(trial, (0, 1)).mean(0), strict=True) if share > 0.5]
    values = numbers(table[free].replace("", "0"))
    marks = np.isin(values, (0, 1)).mean(0) >= 1 - _MOST_MISTAKES
    marks &= (table[free] != "").any().to_numpy(bool)
    one_each = ((values[:, marks] == 1).sum(1) == 1).mean() >= 1 - _MOST_MISTAKES
    return np.array(free)[marks].tolist() if marks.sum() > 1 and one_each else []


def _published(table: pd.DataFrame, layout: Layout, marks: Sequence[str]) -> Classes | None:
    cells = find_columns(table, layout.label)
    if layout.form == "words":
        read = _archive(table, layout)
    elif not cells or (len(table) and (table[cells] == "").all(axis=None)):
        read = None
    elif set(cells) < set(marks):
        # The user has added a class.
        read = _one_hot(table, list(marks))
    elif layout.form == "coded":
        read = _coded(table, cells[0], layout)
    elif layout.form == "label":
        read = _names(table, cells[0])
    else:
        read = _one_hot(table, cells + find_columns(table, [UNKNOWN]), layout.implied)
    return read and dataclasses.replace(read, layout=layout)


def _one_hot(table: pd.DataFrame, cells: list[str], implied: str = "") -> Classes:
    written = as_written(table, cells)
    columns = list(map(spellings(written).__getitem__, written))
    values = numbers(table[cells].replace("", "0"))
    if implied:
        columns.append(implied)
        values = np.column_stack([values, (values == 0).all(axis=1)])
    sound = ((values == 1).sum(axis=1) == 1) & ((values == 0).sum(axis=1) == len(columns) - 1)
    names = pd.Series(np.where(sound, np.array(columns)[(values == 1).argmax(axis=1)], ""), table.index)
    return Classes("one-hot", names, in_order(columns), cells, "Put 1 under one class and 0 under the rest")


def _names(table: pd.DataFrame, column: str) -> Classes:
    typed = table[column].mask(table[column].str.lower().isin(BLANKS), "")
    if column == "dx" and typed.str.upper().isin(("", *CLASSES_2018)).all():
        return Classes("coded", typed.str.upper(), CLASSES_2018, [column], "Fill it in")
    spelled = spellings(typed[typed != ""])
    return Classes("label", typed.map(spelled | {"": ""}), in_order(spelled.values()), [column], "Fill it in")


def _coded(table: pd.DataFrame, column: str, layout: Layout) -> Classes:
    # `term` would drop the sign of -1, which marks a row without a label.
    codes = {cell: plain_number(cell) for cell in table[column].unique()}
    names = {
        cell: layout.codes.get(code if code[:1] == "-" else term(code), "") for cell, code in codes.items()
    }
    mend = f"{_as_they_are(column)} Otherwise use one of {', '.join(layout.classes).lower()}"
    return Classes("coded", table[column].map(names), layout.classes, [column], mend)


def _archive(table: pd.DataFrame, layout: Layout) -> Classes | None:
    """None if no row has one of the Archive's diagnoses, as when the user has written their own."""
    levels = [find_columns(table, [level]) for level in ARCHIVE_LEVELS]
    rows = list(zip(*(table[own[0]].tolist() if own else [""] * len(table) for own in levels), strict=True))
    classes = {row: archive_class(*row) for row in set(rows)}
    if not any(classes.values()):
        coarse = find_columns(table, ("diagnosis_1", "benign_malignant"))
        own = [name for name in find_columns(table, ["diagnosis"]) if "" in classes.values()]
        return _names(table, (own + coarse)[0]) if own or coarse else None
    names = pd.Series([classes[row] for row in rows], table.index, dtype=object)
    cells = [name for own in levels for name in own]
    mend = f"{_as_they_are(cells[-1])} Otherwise write one of the ISIC Archive's diagnoses"
    ids = table[find_columns(table, ["isic_id"])[0]].map(image_id).map(isic_number)
    if ids.between(HAM_NUMBERS[0], HELD_OUT_NUMBERS[-1]).all() and UNKNOWN not in classes.values():
        # The Archive parts HAM10000's `akiec` in two; these images keep the classes they were published with.
        return Classes("words", names.replace(["AK", "SCC"], "AKIEC"), CLASSES_2018, cells, mend)
    return Classes("words", names, layout.classes, cells, mend)


def _as_they_are(column: str) -> str:
    return f"To take the values as they are, set --config.columns.label={column}."
