"""Age, sex, site and other columns about the images, each of which may be missing."""

from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake.classes import class_key
from jaxlesion.data.intake.columns import Named, as_written, candidates, cells, find_columns
from jaxlesion.data.intake.groups import within_patients
from jaxlesion.data.intake.ids import Index
from jaxlesion.data.intake.labels import Listing, disagreements, matched_listing
from jaxlesion.data.intake.tables import read_table
from jaxlesion.errors import InputError, some
from jaxlesion.runtime.progress import say

METADATA = ("age", "sex", "site")

_SEXES = {"f": "female", "woman": "female", "m": "male", "man": "male"}
_OLDEST = 120


def _parsed(table: pd.DataFrame, named: Named) -> pd.DataFrame:
    age, sex, site = (_plain(cells(table, role, named)) for role in METADATA)
    number = age.str.replace(r"\s*y[a-z]*$", "", regex=True).str.replace(",", ".")
    years = pd.to_numeric(number, "coerce").astype(float)
    rows = pd.DataFrame(
        {"age": years.where(years.between(0, _OLDEST)), "sex": sex.replace(_SEXES), "site": site}
    )
    return rows.mask(rows == "")


def _plain(typed: pd.Series) -> pd.Series:
    spaced = typed.str.normalize("NFKC").str.replace(r"\s+", " ", regex=True)
    return spaced.str.lower().str.removesuffix(".")


def unread_ages(listing: Listing) -> list[str]:
    """A note, if some ages are given and cannot be read."""
    typed = cells(listing.table, "age", listing.named)
    unread = typed[(typed != "") & _parsed(listing.table, listing.named)["age"].isna()]
    if unread.empty:
        return []
    return [
        f"{listing.place}, line {listing.lines_of(unread.index)[0]}: {len(unread):,} ages are not a "
        f"number of years, and are taken as not known: {some(map(repr, unread.unique()))}."
    ]


def gather_metadata(listings: Iterable[Listing]) -> pd.DataFrame:
    """`METADATA` by image, each from the first table that gives it. What is not known is NaN."""
    tables = [_parsed(own.table, own.named).assign(image=own.images) for own in listings]
    rows = pd.concat(tables or [pd.DataFrame(columns=["image", *METADATA])])
    return rows[rows["image"] != ""].groupby("image").first().astype({"age": float})


def gather_columns(listings: Collection[Listing], names: Iterable[str]) -> pd.DataFrame:
    """By image, with NaN for what is not known. A value has its commonest spelling."""
    found = {}
    for name in names:
        each = [
            cells(own.table, name, {name: [name]}).set_axis(own.images)
            for own in listings
            if find_columns(own.table, [name])
        ]
        if not each:
            known = dict.fromkeys(column for own in listings for column in as_written(own.table, own.table))
            raise InputError(
                f"config.evaluate names the column {name!r}, which no table about the images has. "
                f"They have: {some(known, 20) or 'none'}."
            )
        values = (values := pd.concat(each))[values != ""]
        spellings = values.value_counts().index
        usual = {class_key(own): own for own in reversed(spellings)}
        found[name] = values.map({own: usual[class_key(own)] for own in spellings}).groupby(level=0).first()
    return pd.DataFrame(found)


def _names_in(table: pd.DataFrame, named: Named, place: str, roles: Sequence[str] = METADATA) -> Named:
    """A new table may have the column names that a model was trained with, or the usual ones."""
    named = {role: names for role, names in named.items() if find_columns(table, names)}
    if not any(candidates(table, role, named) for role in roles):
        raise InputError(f"{place} has the columns {some(table.columns, 12)}. Name one {' or '.join(roles)}.")
    return named


def given_metadata(given: object, count: int, named: Named) -> pd.DataFrame:
    """From anything that makes a DataFrame with a row for each of `count` images."""
    try:
        table = pd.DataFrame(given).rename(columns=str).reset_index(drop=True)
    except (ValueError, TypeError) as error:
        raise InputError(f"metadata must be a DataFrame, or a list of dicts ({error}).") from error
    if len(table) != count:
        raise InputError(f"metadata has {len(table):,} rows for {count:,} images. Give each image one row.")
    table = table.astype(object).map(lambda cell: "" if pd.isna(cell) else str(cell).strip()).astype(str)
    return _parsed(table, _names_in(table, named, "metadata"))


def read_listing(path: Path, files: Sequence[ImageFile], named: Named, roles: Sequence[str]) -> Listing:
    """A table's rows about the `files`. It must have a column for one of the `roles`."""
    table, ids = read_table(path), [file.id for file in files]
    named = _names_in(table, named, str(path), roles)
    listing = matched_listing(table, str(path), named, Index({file.absolute: file.id for file in files}))
    if listing is None or not listing.images.isin(ids).any():
        raise InputError(
            f"{path} names none of the images, such as {some(ids)}. Put them in a column `image`."
        )
    return listing


def metadata_in(listing: Listing, ids: Sequence[str]) -> pd.DataFrame:
    """The `METADATA` of each of these images."""
    for note in unread_ages(listing):
        say(note)
    return _agreed(_parsed(listing.table, listing.named).assign(image=listing.images), listing.place, ids)


def ids_in(listing: Listing, ids: Sequence[str]) -> pd.DataFrame:
    """The `lesion` and `patient` of each of these images."""
    rows = within_patients(listing.ids[listing.images != ""])
    return _agreed(rows.mask(rows == ""), listing.place, ids)


def _agreed(rows: pd.DataFrame, place: str, ids: Sequence[str]) -> pd.DataFrame:
    rows = rows[rows["image"].isin(ids)]
    for name in rows.columns.drop("image"):
        if problems := disagreements(rows.assign(place=place).dropna(subset=name), "image", name):
            raise InputError(problems[0])
    return rows.groupby("image").first().reindex(ids)
