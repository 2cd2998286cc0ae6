"""`data.filter`: only the images whose rows have certain values."""

import re
from collections.abc import Sequence

import pandas as pd

from jaxlesion.data.intake.classes import class_key
from jaxlesion.data.intake.columns import find_column
from jaxlesion.data.intake.labels import Listing
from jaxlesion.errors import InputError, some

_CONDITION = re.compile(r"\s*([^=]+?)\s*(!=|==?)\s*(.*?)\s*")


def passing(listings: Sequence[Listing], conditions: str) -> set[str]:
    """The images that meet all `conditions`, such as `image_type=dermoscopic; site!=palm|sole`."""
    return set.intersection(*(_meeting(listings, text) for text in conditions.strip("; ").split(";")))


def _meeting(listings: Sequence[Listing], condition: str) -> set[str]:
    match = _CONDITION.fullmatch(condition)
    if not match:
        raise InputError(f"config.data.filter has {condition!r}. Write COLUMN=VALUE or COLUMN!=VALUE.")
    name, relation, values = match.groups()
    found = [
        own.table[column].set_axis(own.images)
        for own in listings
        if (column := find_column(own.table, [name]))
    ]
    if not found:
        columns = dict.fromkeys(column for own in listings for column in own.table)
        raise InputError(
            f"config.data.filter names the column {name!r}, which no table about the images has. "
            f"They have: {some(columns, 20)}."
        )
    cells = pd.concat(found)
    keys = cells.map({cell: class_key(cell) for cell in cells.unique()})
    wanted = {class_key(value): value for value in values.split("|")}
    if absent := [value for key, value in wanted.items() if not (keys == key).any()]:
        raise InputError(
            f"config.data.filter names the value {absent[0]!r}, which no row has. "
            f"The column {name} has: {some(map(repr, cells.value_counts().index), 12)}."
        )
    hits = set(cells.index[keys.isin(wanted)])
    return set(cells.index) - hits if relation == "!=" else hits
