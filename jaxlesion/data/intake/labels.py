"""Truth tables and lesion tables: their rows, and what is wrong with them."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from jaxlesion.data.intake.classes import numbers, read_classes
from jaxlesion.data.intake.columns import (
    VAGUE_IMAGE_COLUMNS,
    Named,
    as_written,
    candidates,
    find_column,
    keys,
    listed,
)
from jaxlesion.data.intake.groups import within_patients
from jaxlesion.data.intake.ids import Index, distinct_ids, image_id, parse_name
from jaxlesion.data.intake.layouts import Layout
from jaxlesion.data.intake.placeholders import placeholders
from jaxlesion.data.published import UNKNOWN, isic_number
from jaxlesion.errors import InputError, some

TRUTH_FORMS = (
    "A truth table has a column of images (such as image, image_id or filename) and either a column of "
    "labels (such as label, class, dx or diagnosis) or one column of 0 and 1 for each class."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Listing:
    """A table about images. `images` is each row's id, or "", read from the column `column`.

    The table is indexed by line number, unless a line stands for several images. `lines` then has them.
    """

    table: pd.DataFrame
    place: str
    named: Named
    column: str
    images: pd.Series
    lines: pd.Series | None = None

    def lines_of(self, rows: pd.Index) -> list[int]:
        return (rows if self.lines is None else self.lines[rows]).tolist()

    @functools.cached_property
    def placeholders(self) -> dict[str, list[str]]:
        """For "lesion" and "patient", the values that stand for "not known"."""
        lesions, patients = self._keys["lesion"], self._keys["patient"]
        return {"lesion": placeholders(lesions, patients), "patient": placeholders(patients)}

    @functools.cached_property
    def ids(self) -> pd.DataFrame:
        """The `image`, `lesion` and `patient` of each row, "" where there is none."""
        known = {role: ids.mask(ids.isin(self.placeholders[role]), "") for role, ids in self._keys.items()}
        return pd.DataFrame({"image": self.images, **known})

    @functools.cached_property
    def _keys(self) -> dict[str, pd.Series]:
        return {role: keys(self.table, role, self.named) for role in ("lesion", "patient")}

    def where(self, kept: pd.Series) -> Listing:
        return dataclasses.replace(self, table=self.table[kept], images=self.images[kept])


@dataclasses.dataclass(frozen=True, eq=False)
class Labels:
    """A truth table.

    Attributes:
        form: as in `Layout`, or "folders".
        columns: the columns of a submission for it.
        rows: `image`, `label`, `lesion`, `group` and, if the table gives `score_weight`, `weight`. The group
            is the patient, or else the lesion, or else "". Indexed by line number. An image recurs only
            with another label.
        cells: the table's columns that were read as labels.
        layout: the published layout by which they were read.
        undiagnosed: how many rows the publisher gives no class.
    """

    form: str
    columns: tuple[str, ...]
    rows: pd.DataFrame
    cells: tuple[str, ...] = ()
    layout: Layout | None = None
    undiagnosed: int = 0

    @property
    def classes(self) -> tuple[str, ...]:
        has_unknown = (self.rows["label"] == UNKNOWN).any()
        return tuple(name for name in self.columns if name != UNKNOWN or has_unknown)


def own_listing(table: pd.DataFrame, place: str) -> Listing:
    """A table that is read with no images beside it, so that its own cells give the ids."""
    table = with_header(table, Index({}))
    found = candidates(table, "image", {})
    if not found:
        raise InputError(f"{place} has the columns {some(table.columns, 12)}. {TRUTH_FORMS}")
    cells = table[found[0]]
    # A name without an extension stands for the same name with any.
    bare = {name[:2]: cell for cell in cells if not (name := parse_name(cell)).suffix}
    paths = cells.map(lambda cell: bare.get(parse_name(cell)[:2], cell))
    return Listing(table, place, {}, found[0], paths.map(distinct_ids(paths)).astype(str))


def with_header(table: pd.DataFrame, known: Index, second: str = "label") -> pd.DataFrame:
    """A table of images and one more column, with the row put back that was taken for its header."""
    first = as_written(table, table.columns)
    if len(first) != 2 or candidates(table, "image", {}) or not names_an_image(first[0], known):
        return table
    line = table.index[0] - 1 if len(table) else 1
    rows = pd.DataFrame([first, *table.to_numpy().tolist()], [line, *table.index], dtype=str)
    return rows.set_axis(["image", second], axis=1)


def names_an_image(cell: str, known: Index) -> bool:
    name = parse_name(cell)
    return bool(name.suffix or isic_number(name.stem) >= 0 or known.match([cell])[cell])


def matched_listing(
    table: pd.DataFrame, place: str, named: Named, known: Index, home: str = "", *, only_home: bool = False
) -> Listing | None:
    """A table whose ids are those of the `known` images that it names. None if it has no image column.

    `home` and `only_home` are as for `Index.match`.
    """
    matches = {
        column: known.match(table[column].tolist(), home, only_home=only_home)
        for column in candidates(table, "image", named)
    }
    if not matches:
        return None
    column = max(matches, key=lambda name: sum(len(found) == 1 for found in matches[name].values()))
    _check_rivals(table, place, column, matches)
    cells, found = table[column], matches[column]
    if lines := [line for line, cell in cells.items() if found[cell][1:]]:
        more = f" So too on line {some(lines[1:])}." if lines[1:] else ""
        raise InputError(
            f"{place}, line {lines[0]}: {cells[lines[0]]!r} could be "
            f"{' or '.join(found[cells[lines[0]]][:3])}, which are different images.{more} "
            "Write the folder or the extension too, or rename one."
        )
    # A row without an image must not get the id of a file that it was not matched to.
    absent = {cell: image_id(cell) for cell in found if not found[cell]}
    absent |= {cell: f"{home if only_home else '.'}/{cell}" for cell in absent if absent[cell] in known}
    ids = {cell: images[0] for cell, images in found.items() if images} | absent
    return Listing(table, place, named, column, cells.map(ids).astype(str))


def _check_rivals(
    table: pd.DataFrame, place: str, column: str, matches: Mapping[str, Mapping[str, list[str]]]
) -> None:
    """Raises if another column names images as well as `column` does, and other ones."""
    images = {name: [found[cell] for cell in table[name].tolist()] for name, found in matches.items()}
    most = sum(map(bool, images[column]))
    rivals = [
        name
        for name, own in images.items()
        if name not in VAGUE_IMAGE_COLUMNS
        and 2 * sum(len(a) == len(b) == 1 and a != b for a, b in zip(own, images[column], strict=True)) > most
    ]
    if rivals:
        choices = as_written(table, [column, *rivals])
        raise InputError(
            f"{place}: the columns {' and '.join(choices)} name different images. "
            f"Choose with {' or '.join(f'--config.columns.image={name}' for name in choices)}."
        )


def parse_labels(listing: Listing, *, skip_unusable: bool = False) -> tuple[Labels, list[str]] | None:
    """The sound rows of a truth table, and a message for each kind of problem in the others."""
    table, place = listing.table, listing.place
    read = read_classes(table, listing.named, place)
    if read is None:
        return None
    if table.empty:
        raise InputError(f"{place} has a header but no rows. Add a row for each image.")
    labelled = read.names.notna() & ((read.names != "") | (not skip_unusable))
    rows = _with_groups(listing.ids).assign(label=read.names)[labelled].astype({"label": str})
    checks: list[tuple[pd.Series, Sequence[str], str, str]] = [
        (rows["image"] == "", [listing.column], "no image id", "Fill it in"),
        (read.names == "", read.cells, "no usable label", read.mend),
    ]
    kept = ["image", "label", "lesion", "group"]
    if weight := find_column(table, ["score_weight"]):
        rows["weight"] = numbers(table.loc[labelled, [weight]])[:, 0]
        unusable = ~(np.isfinite(rows["weight"]) & (rows["weight"] >= 0))
        checks.append((unusable, [weight], "no usable weight", "Give a number of 0 or more"))
        kept.append("weight")

    problems = []
    for bad, cells, cause, mend in checks:
        if len(wrong := rows.index[bad[rows.index]]):
            lines = list(dict.fromkeys(listing.lines_of(wrong)))
            shown = ", ".join(f"{name}={table.at[wrong[0], name]!r}" for name in cells)
            more = f" So too on line {some(lines[1:])}." if lines[1:] else ""
            problems.append(f"{place}, line {lines[0]}: {cause} ({shown}).{more} {mend}, or remove the row.")
            rows = rows.drop(index=wrong)
    rows, undiagnosed = rows.drop_duplicates(["image", "label"])[kept], int(read.names.isna().sum())
    rows.index = pd.Index(listing.lines_of(rows.index), dtype=int)
    return Labels(read.form, read.columns, rows, tuple(read.cells), read.layout, undiagnosed), problems


def _with_groups(ids: pd.DataFrame) -> pd.DataFrame:
    ids = within_patients(ids)
    return ids.assign(group=("patient " + ids["patient"]).where(ids["patient"] != "", ids["lesion"]))


def require_labels(listing: Listing) -> Labels:
    """Raises on the first kind of problem."""
    parsed = parse_labels(listing)
    if parsed is None:
        raise InputError(f"{listing.place} has the columns {listed(listing.table, 12)}. {TRUTH_FORMS}")
    labels, problems = parsed
    if problems := problems + disagreements(labels.rows.assign(place=listing.place), "image", "label"):
        raise InputError(problems[0])
    return labels


def parse_groups(
    table: pd.DataFrame, place: str, known: Index, patients: Mapping[str, str]
) -> dict[str, str]:
    """Each image's patient, or else its lesion, or else the image itself.

    `patients` are those that another table gives, within whom this one may number its lesions.
    """
    listing = matched_listing(table, place, {}, known)
    if not (listing and (candidates(table, "lesion", {}) or candidates(table, "patient", {}))):
        raise InputError(
            f"{place} has the columns {some(table.columns, 12)}. "
            "A table of lesions needs an image column (such as image or image_id), and lesion or patient."
        )
    rows = listing.ids[listing.images != ""]
    if (rows["patient"] == "").all():
        numbered = within_patients(rows.assign(patient=[patients.get(image, "") for image in rows["image"]]))
        rows = rows.assign(lesion=numbered["lesion"])
    rows = _with_groups(rows)
    rows["lesion"] = rows["group"]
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
