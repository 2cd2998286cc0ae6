"""A split that comes with the data: in a column, in the names of the tables, or in folders."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake.columns import candidates, cells
from jaxlesion.data.intake.labels import Listing
from jaxlesion.errors import InputError, some

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("cal", "calib", "calibration"), "calibration"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
_SHARED = {
    "image": "images",
    "lesion": "lesions",
    "digest": "identical images",
    "patient": "patients",
    "twins": "near-duplicate images",
    "group": "images that are linked through others",
}
_DEAL_ANEW = "or have the images dealt anew with --config.split.given=False"


def part_named(name: str) -> str:
    """The part that a cell or a folder names, or ""."""
    return _PARTS.get(re.sub(r"[\W_]*(set|data|images)?$", "", name.casefold()), "")


def part_of_file(name: str) -> str:
    """The part that a table's file name mentions, or "" if it mentions none or several."""
    found = {_PARTS.get(word) for word in re.findall("[a-z]+", name.casefold())} - {None}
    return str(found.pop()) if len(found) == 1 else ""


def parts(
    folder: Path,
    listings: Sequence[Listing],
    by_table: pd.DataFrame,
    files: Sequence[ImageFile],
    images: pd.Series,
) -> pd.DataFrame:
    """`image` and `part`, from columns, else tables' names, else folders. The rest is trained on."""
    columns = [(listing, _parts_in(listing)) for listing in listings]
    in_folders = [(file.id, part_named(name)) for file in files for name in file.folders(folder)]
    for ways in (
        [pd.DataFrame({"image": listing.images, "part": own}) for listing, own in columns if own is not None],
        [by_table],
        [pd.DataFrame(in_folders, columns=["image", "part"]).query("part != ''").drop_duplicates()],
    ):
        placed = pd.concat(ways) if ways else by_table[:0]
        found = images.to_frame().merge(placed.drop_duplicates(), "left").fillna("train")
        if found["part"].nunique() > 1:
            return found
    return found[:0]


def _parts_in(listing: Listing) -> pd.Series | None:
    """Each row's part, if the table has a column for it."""
    columns, typed = (
        candidates(listing.table, "split", listing.named),
        cells(listing.table, "split", listing.named),
    )
    parts = typed.map(part_named).astype(str)
    # A column called `part` or `set` may be about something else.
    meant = bool(listing.named.get("split")) or "split" in "".join(columns[:1])
    if not ((parts != "").any() or (meant and (typed != "").any())):
        return None
    if lines := list(parts.index[parts == ""]):
        more = f" So too on line {some(lines[1:])}." if lines[1:] else ""
        raise InputError(
            f"{listing.place}, line {lines[0]}: {columns[0]} is {typed[lines[0]]!r}.{more} "
            f"Write train, validation, calibration or test, {_DEAL_ANEW}."
        )
    return parts


def leaks(placed: pd.DataFrame, links: pd.DataFrame) -> list[str]:
    """A message for each kind of thing that lies in two parts. `links` is as for `groups.connect`."""
    rows, problems = placed.merge(links).fillna(""), list[str]()
    for link, what in _SHARED.items():
        distinct = rows[rows[link] != ""].drop_duplicates([link, "part"])
        names = [
            (f"{key} " if link in ("lesion", "patient") else "")
            + f"({' and '.join(f'{row.image} in {row.part}' for row in own.itertuples())})"
            for key, own in distinct[distinct.duplicated(link, keep=False)].groupby(link)
        ]
        if names and not (link == "group" and problems):
            problems.append(
                f"The given split shares {what} between parts: {some(names)}. Scores would be too high. "
                f"Put each in one part, {_DEAL_ANEW}."
            )
    return problems
