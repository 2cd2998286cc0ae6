"""A split that comes with the data: in a column, in the names of the tables, or in folders."""

import collections
import functools
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake.columns import as_written, candidates, cells
from jaxlesion.data.intake.labels import Listing
from jaxlesion.errors import InputError, some

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev"), "validation"),
    **dict.fromkeys(("cal", "calib", "calibration"), "calibration"),
    **dict.fromkeys(("test", "testing", "holdout"), "test"),
}
# What is written beside a part's name: `train_dir`, `x_test`, `ISIC-2017_Training_Data`.
_FILLER = re.compile("dataset|set|data|images?|imgs?|photos|dir|folder|files|split|input|sorted|isic|x")
_SHARED = {
    "image": "images",
    "lesion": "lesions",
    "digest": "identical images",
    "patient": "patients",
    "source": "copies of one photograph",
    "duplicates": "near-duplicate images",
    "group": "images that are linked through others",
}
_ASSIGN_ANEW = "or have the images assigned anew with --config.split.given=False"


@functools.lru_cache(maxsize=4096)
def part_named(name: str) -> str:
    """The part that a cell or a folder names, or ""."""
    words = [word for word in re.findall(r"[^\W\d_]+", name.casefold()) if not _FILLER.fullmatch(word)]
    return _PARTS.get(re.sub(f"({_FILLER.pattern})$", "", "".join(words)), "")


def folder_parts(names: Iterable[str]) -> dict[str, tuple[str, str]]:
    """For each folder that names a part, that part and the rest of its name.

    `skin_test` is a part beside `skin_train`, whereas `patch test` alone is not.
    """
    found, longer = {}, collections.defaultdict[str, dict[str, str]](dict)
    for name in set(names):
        if part := part_named(name):
            found[name] = part, ""
        elif part := part_of_file(name):
            rest = re.sub("[a-zA-Z]+", lambda word: "" if word[0].lower() in _PARTS else word[0], name)
            longer[rest.strip("-_ .")][name] = part
    for rest, own in longer.items():
        if len(set(own.values())) > 1:
            found |= {name: (part, rest) for name, part in own.items()}
    return found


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
    paths = [file.folders(folder) for file in files]
    named = folder_parts(name for path in paths for name in path)
    # The innermost counts, as the whole set may lie in a folder such as `test_data`.
    in_folders = [
        (file.id, named[name][0])
        for file, path in zip(files, paths, strict=True)
        for name in [name for name in path if name in named][-1:]
    ]
    for ways in (
        [pd.DataFrame({"image": listing.images, "part": own}) for listing, own in columns if own is not None],
        [by_table],
        [pd.DataFrame(in_folders, columns=["image", "part"])],
    ):
        placed = pd.concat(ways) if ways else by_table[:0]
        found = images.to_frame().merge(placed.drop_duplicates(), "left").fillna("train")
        if found["part"].nunique() > 1:
            return found
    return found[:0]


def split_columns(listing: Listing) -> list[str]:
    """The columns that give parts. One that is called `part` or `set` may be about something else."""
    return [
        column
        for column in candidates(listing.table, "split", listing.named)
        if any(
            part_named(cell) or (cell and (listing.named.get("split") or "split" in column))
            for cell in _typed(listing, column).unique()
        )
    ]


def _typed(listing: Listing, column: str) -> pd.Series:
    return cells(listing.table, "split", {"split": [column]})


def _parts_in(listing: Listing) -> pd.Series | None:
    """Each row's part, if the table has a column for it."""
    columns = split_columns(listing)
    if not columns:
        return None
    typed = _typed(listing, columns[0])
    parts, *others = (_typed(listing, column).map(part_named).astype(str) for column in columns)
    if not all(map(parts.equals, others)):
        raise InputError(
            f"{listing.place}: the columns {' and '.join(as_written(listing.table, columns))} could each be "
            f"the split, and they differ. Name one with --config.columns.split=NAME, {_ASSIGN_ANEW}."
        )
    if lines := list(parts.index[parts == ""]):
        more = f" So too on line {some(lines[1:])}." if lines[1:] else ""
        raise InputError(
            f"{listing.place}, line {lines[0]}: {columns[0]} is {typed[lines[0]]!r}.{more} "
            f"Write train, validation, calibration or test, {_ASSIGN_ANEW}."
        )
    return parts


def leaks(placed: pd.DataFrame, links: pd.DataFrame) -> list[str]:
    """A message for each kind of thing that lies in two parts. `links` is as for `groups.connect`."""
    if placed.empty:
        return []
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
                f"Put each in one part, {_ASSIGN_ANEW}."
            )
    return problems
