"""Each row's class, from a table's label column, its one-hot columns or the ISIC Archive's diagnoses."""

import collections
import dataclasses
import unicodedata
from collections.abc import Iterable

import numpy as np
import pandas as pd

from jaxlesion.data.intake.columns import BLANKS, USUAL, Named, candidates, find_columns
from jaxlesion.data.intake.ids import image_id, plain_number
from jaxlesion.data.published import (
    CLASSES_2018,
    CLASSES_2019,
    HAM_NUMBERS,
    HELD_OUT_NUMBERS,
    UNKNOWN,
    isic_number,
)
from jaxlesion.errors import InputError, some

_ISIC_ORDER = ("MEL", "NV", "BCC", "AKIEC", "AK", "BKL", "DF", "VASC", "SCC", UNKNOWN)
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
# One-hot columns may have mistakes, which are then reported. Columns with more than this are something else.
_MOST_MISTAKES = 0.2


@dataclasses.dataclass(frozen=True)
class Classes:
    """Each row's class ("" if unusable), the submission columns, the columns read, and how to mend a row."""

    form: str
    names: pd.Series
    columns: tuple[str, ...]
    cells: list[str]
    mend: str


def read_classes(table: pd.DataFrame, named: Named, place: str) -> Classes | None:
    """None if the table gives no classes."""
    found = candidates(table, "label", named)
    if given := named.get("label"):
        if len(found) < len(given):
            return None
        return _one_hot(table, found) if found[1:] else _names(table, found[0])
    marks, isic = _marks(table, named), find_columns(table, _ISIC_ORDER)
    if isic[1:]:
        return _one_hot(table, marks if set(isic) < set(marks) else isic)
    if "isic_id" in table and "dx" not in table and (words := find_columns(table, _WORD_COLUMNS)):
        return _words(table, words)
    if found:
        return _names(table, _only_label(table, found, place))
    return _one_hot(table, marks) if marks else None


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
    return plain_number(" ".join(unicodedata.normalize("NFKC", name).split())).casefold()


def in_order(classes: Iterable[str]) -> tuple[str, ...]:
    found = set(classes)
    if found <= set(_ISIC_ORDER):
        return tuple(name for name in _ISIC_ORDER if name in found)
    return tuple(sorted(found, key=str.casefold))


def numbers(cells: pd.DataFrame) -> np.ndarray:
    """NaN where a cell is not a number."""
    spelled = cells.apply(lambda column: column.str.lower().replace({"true": "1", "false": "0"}))
    return spelled.apply(pd.to_numeric, errors="coerce").to_numpy(float, na_value=np.nan)


def holds_predictions(table: pd.DataFrame) -> bool:
    """Whether a table has the form of `predict`'s output, or of a submission."""
    if {"image", "class", "shifts"} <= set(table.columns):
        return True
    scores = numbers(table.iloc[:100, 1:])
    fractional = ((scores > 0) & (scores < 1)).any(axis=1) & np.isfinite(scores).all(axis=1)
    return table.shape[1] > 2 and 2 * (fractional & (scores <= 1).all(axis=1)).sum() > len(scores)


def _only_label(table: pd.DataFrame, found: list[str], place: str) -> str:
    """Columns that part the rows alike are one labelling, which is best read in words."""
    keys = table[found].map(class_key)
    if len(keys.drop_duplicates()) > keys.nunique().min():
        raise InputError(
            f"{place}: the columns {some(found)} could each be the label, and they differ. "
            f"Name one, such as --config.columns.label={found[0]}, or remove the others."
        )
    return min(found, key=lambda column: np.isfinite(numbers(table[[column]])).all())


def _marks(table: pd.DataFrame, named: Named) -> list[str]:
    """The columns of 0 and 1 with no other role, if they mark one class in most rows."""
    roles = {column for role in USUAL for column in candidates(table, role, named)}
    free = [column for column in table if column not in roles and not column.endswith("_weight")]
    if len(free) < 2 or table.empty:
        return []
    values = numbers(table[free].replace("", "0"))
    marks = (np.isin(values, (0, 1)).mean(0) >= 1 - _MOST_MISTAKES) & (table[free] != "").any().to_numpy()
    one_each = ((values[:, marks] == 1).sum(1) == 1).mean() >= 1 - _MOST_MISTAKES
    return list(np.array(free)[marks]) if marks.sum() > 1 and one_each else []


def _one_hot(table: pd.DataFrame, cells: list[str]) -> Classes:
    written = [table.attrs["spelled"][column] for column in cells]
    columns = np.array(list(map(spellings(written).get, written)))
    values = numbers(table[cells].replace("", "0"))
    sound = ((values == 1).sum(axis=1) == 1) & ((values == 0).sum(axis=1) == len(cells) - 1)
    names = pd.Series(np.where(sound, columns[(values == 1).argmax(axis=1)], ""), table.index)
    mend = "Put 1 under one class and 0 under the rest"
    return Classes("one-hot", names, in_order(columns.tolist()), cells, mend)


def _names(table: pd.DataFrame, column: str) -> Classes:
    typed = table[column].mask(table[column].str.lower().isin(BLANKS), "")
    upper = typed.str.upper()
    # HAM10000's own table is known by `dx_type`, and any other name in it is a slip.
    if column == "dx" and ("dx_type" in table or upper.isin(("", *CLASSES_2018)).all()):
        mend = f"Use one of {', '.join(CLASSES_2018).lower()}"
        return Classes("dx", upper.where(upper.isin(CLASSES_2018), ""), CLASSES_2018, [column], mend)
    spelled = spellings(typed[typed != ""])
    return Classes("label", typed.map(spelled | {"": ""}), in_order(spelled.values()), [column], "Fill it in")


def _words(table: pd.DataFrame, cells: list[str]) -> Classes:
    names = pd.Series("", table.index)
    for column in cells:
        for name, pattern in _WORDS.items():
            names[(names == "") & table[column].str.contains(rf"{pattern}|^{name}$", case=False)] = name
    mend = (
        f"To take the words as they are, set --config.columns.label={cells[0]}. Otherwise name one of: "
        + ", ".join(pattern.partition("|")[0] for pattern in _WORDS.values())
    )
    if table["isic_id"].map(image_id).map(isic_number).between(HAM_NUMBERS[0], HELD_OUT_NUMBERS[-1]).all():
        # The Archive parts HAM10000's `akiec` in two; these images keep the classes they were published with.
        return Classes("words", names.replace(["AK", "SCC"], "AKIEC"), CLASSES_2018, cells, mend)
    return Classes("words", names, (*CLASSES_2019, UNKNOWN), cells, mend)
