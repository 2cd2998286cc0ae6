"""Age, sex and site, each of which may be missing."""

from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake.columns import Named, candidates, cells, find_columns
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


def _names_in(table: pd.DataFrame, named: Named, place: str) -> Named:
    """A new table may have the column names that a model was trained with, or the usual ones."""
    named = {role: names for role, names in named.items() if find_columns(table, names)}
    if not any(candidates(table, role, named) for role in METADATA):
        raise InputError(
            f"{place} has the columns {some(table.columns, 12)}. Name one {' or '.join(METADATA)}."
        )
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


def read_metadata(path: Path, files: Sequence[ImageFile], named: Named) -> pd.DataFrame:
    """The `METADATA` of each of the `files`, by its id."""
    table, ids = read_table(path), [file.id for file in files]
    named = _names_in(table, named, str(path))
    listing = matched_listing(table, str(path), named, Index({file.absolute: file.id for file in files}))
    if listing is None or not listing.images.isin(ids).any():
        raise InputError(
            f"{path} names none of the images, such as {some(ids)}. Put them in a column `image`."
        )
    for note in unread_ages(listing):
        say(note)
    rows = _parsed(table, named).assign(image=listing.images, place=str(path))[listing.images.isin(ids)]
    for name in METADATA:
        if problems := disagreements(rows.dropna(subset=name), "image", name):
            raise InputError(problems[0])
    return rows.groupby("image")[list(METADATA)].first().reindex(ids)
