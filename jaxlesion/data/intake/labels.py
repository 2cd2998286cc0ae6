"""Truth tables and lesion tables: their rows, and what is wrong with them."""

import dataclasses
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxlesion.data.intake.classes import numbers, read_classes
from jaxlesion.data.intake.columns import Named, candidates, find_column, keys
from jaxlesion.data.intake.ids import Index, distinct_ids, image_id, parse_name
from jaxlesion.data.published import UNKNOWN
from jaxlesion.errors import InputError, some

TRUTH_FORMS = (
    "A truth table has a column of images (such as image, image_id or filename) and either a column of "
    "labels (such as label, class, dx or diagnosis) or one column of 0 and 1 for each class."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Listing:
    """A table about images. `images` is each row's id, or "", read from the column `column`."""

    table: pd.DataFrame
    place: str
    named: Named
    column: str
    images: pd.Series

    @property
    def ids(self) -> pd.DataFrame:
        """The `image`, `lesion` and `patient` of each row, "" where there is none."""
        roles = {role: keys(self.table, role, self.named) for role in ("lesion", "patient")}
        return pd.DataFrame({"image": self.images, **roles})


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """A truth table.

    Attributes:
        form: "one-hot", "dx", "words", "label" or "folders".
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


def own_listing(table: pd.DataFrame, place: str) -> Listing:
    """A table that is read with no images beside it, so that its own cells give the ids."""
    found = candidates(table, "image", {})
    if not found:
        raise InputError(f"{place} has the columns {some(table.columns, 12)}. {TRUTH_FORMS}")
    cells = table[found[0]]
    # A name without an extension stands for the same name with any.
    bare = {name[:2]: cell for cell in cells if not (name := parse_name(cell)).suffix}
    paths = cells.map(lambda cell: bare.get(parse_name(cell)[:2], cell))
    return Listing(table, place, {}, found[0], paths.map(distinct_ids(paths)).astype(str))


def matched_listing(table: pd.DataFrame, place: str, named: Named, known: Index) -> Listing | None:
    """A table whose ids are those of the `known` images that it names. None if it has no image column."""
    matches = {column: known.match(table[column]) for column in candidates(table, "image", named)}
    if not matches:
        return None
    column = max(matches, key=lambda name: sum(len(found) == 1 for found in matches[name].values()))
    cells, found = table[column], matches[column]
    if lines := [line for line, cell in cells.items() if found[cell][1:]]:
        more = f" So too on line {some(lines[1:])}." if lines[1:] else ""
        raise InputError(
            f"{place}, line {lines[0]}: {cells[lines[0]]!r} could be "
            f"{' or '.join(found[cells[lines[0]]][:3])}, which are different images.{more} "
            "Write the folder or the extension too, or rename one."
        )
    taken = {images[0] for images in found.values() if images}
    absent = {cell: cell if image_id(cell) in taken else image_id(cell) for cell in found if not found[cell]}
    ids = {cell: images[0] for cell, images in found.items() if images} | absent
    return Listing(table, place, named, column, cells.map(ids).astype(str))


def parse_labels(listing: Listing) -> tuple[Labels, list[str]] | None:
    """The sound rows of a truth table, and a message for each kind of problem in the others."""
    table, place = listing.table, listing.place
    read = read_classes(table, listing.named, place)
    if read is None:
        return None
    if table.empty:
        raise InputError(f"{place} has a header but no rows. Add a row for each image.")
    rows = listing.ids.assign(label=read.names)
    checks: list[tuple[pd.Series, Sequence[str], str, str]] = [
        (rows["image"] == "", [listing.column], "no image id", "Fill it in"),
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
    return Labels(read.form, read.columns, rows.drop_duplicates("image")[kept]), problems


def require_labels(listing: Listing) -> Labels:
    """Raises on the first kind of problem."""
    parsed = parse_labels(listing)
    if parsed is None:
        raise InputError(f"{listing.place} has the columns {some(listing.table.columns, 12)}. {TRUTH_FORMS}")
    if parsed[1]:
        raise InputError(parsed[1][0])
    return parsed[0]


def parse_groups(table: pd.DataFrame, place: str, known: Index) -> dict[str, str]:
    """Each image's lesion, from any table that names both. An image with none is its own lesion."""
    listing = matched_listing(table, place, {}, known)
    if not (listing and candidates(table, "lesion", {})):
        raise InputError(
            f"{place} has the columns {some(table.columns, 12)}. "
            "A table of lesions needs an image column (such as image or image_id) and lesion_id or lesion."
        )
    rows = listing.ids[listing.images != ""]
    named = rows[rows["lesion"] != ""].drop_duplicates(["image", "lesion"])
    if problems := disagreements(named.assign(place=place), "image", "lesion"):
        raise InputError(problems[0])
    return {image: image for image in rows["image"]} | dict(zip(named["image"], named["lesion"], strict=True))


def disagreements(rows: pd.DataFrame, key: str, value: str, subject: str | None = None) -> list[str]:
    """A message, if rows with one `key` differ in `value`. `rows` holds each row's `place` and line index."""
    distinct = rows.drop_duplicates([key, value])
    clashing = distinct[distinct.duplicated(key, keep=False)]
    if clashing.empty:
        return []
    first, *others = clashing[key].unique()
    sides = [
        f"{row[value]} ({row['image']}: {row['place']}{f', line {line}' if line else ''})"
        for line, row in clashing[clashing[key] == first].iterrows()
    ]
    subject = subject or f"{key} {first}"
    more = f" There are {len(others):,} more such conflicts." if others else ""
    return [
        f"Conflicting {value}s for {subject}: {' and '.join(sides)}.{more} Correct or remove the wrong ones."
    ]
