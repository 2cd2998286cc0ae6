"""Which of a folder's tables are about its images."""

import collections
import dataclasses
import os
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake import given
from jaxlesion.data.intake.classes import holds_predictions, numbers
from jaxlesion.data.intake.columns import VAGUE_IMAGE_COLUMNS, Named, as_written, find_column
from jaxlesion.data.intake.ids import Index
from jaxlesion.data.intake.joins import join
from jaxlesion.data.intake.labels import Listing, matched_listing, names_an_image, with_header
from jaxlesion.data.intake.layouts import HEADER_NAMES, layout_of
from jaxlesion.data.intake.sources import Source
from jaxlesion.data.intake.tables import TABLE_SUFFIXES, is_table, read_table
from jaxlesion.errors import InputError, some

_ABOUT_IMAGES = re.compile(rb"image|isic.id|file|lesion|patient", re.IGNORECASE)
_SAMPLE_SUBMISSION = re.compile(r"(sample|example).?submi|submission.?(sample|example|template|format)")
_MAY_BE_A_SAMPLE = re.compile(r"submi|sample|example|template|dummy|predict")
_TRIAL_ROWS = 200


@dataclasses.dataclass
class Tables:
    """A folder's tables.

    Attributes:
        read: all that could be read, less splits, predictions and sample submissions.
        listings: those about the images. The ones with a row for each lesion or patient come last.
        problems: errors in those about the images.
        doubts: errors in those that may not be.
        notes: what was set aside.
    """

    read: dict[Source, pd.DataFrame] = dataclasses.field(default_factory=dict)
    listings: dict[Source, Listing] = dataclasses.field(default_factory=dict)
    problems: list[str] = dataclasses.field(default_factory=list)
    doubts: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)


def find_listings(root: Path, sources: Sequence[Source], images: Sequence[ImageFile], named: Named) -> Tables:
    """`images` are all the files, copies included."""
    found, known = Tables(), Index({file.absolute: file.id for file in images})
    for source in filter(is_table, sources):
        _read(source, named, known, found)
    found.problems += _absent_columns(root, found, named)
    namesakes = collections.Counter(source.name for source in found.read)
    folders = {os.path.dirname(file.absolute) for file in images}
    rest = {}
    for source, table in found.read.items():
        home, layout = _home(source, folders), layout_of(table, source.name)
        has_own = (namesakes[source.name] > 1 or bool(layout and layout.relative)) and any(
            os.path.join(folder, "").startswith(os.path.join(home, "")) for folder in folders
        )
        try:
            listing = matched_listing(table, str(source), named, known, home, only_home=has_own)
        except InputError as error:
            found.problems.append(str(error))
            continue
        if listing and (
            listing.column not in VAGUE_IMAGE_COLUMNS or any(map(known.__contains__, listing.images))
        ):
            found.listings[source] = listing
        else:
            rest[source] = table
    # Lesions first, as their table may be what gives each image's patient.
    for source, table in sorted(rest.items(), key=lambda item: not any("lesion" in name for name in item[1])):
        if joined := join(table, str(source), named, list(found.listings.values()), root, images):
            found.listings[source] = joined
        else:
            found.doubts += _unnamed_image_column(source, table, known)
    return found


def _read(source: Source, named: Named, known: Index, found: Tables) -> None:
    start = b""
    try:
        # UTF-16 has a zero beside each letter.
        start = source.read(4096).replace(b"\0", b"")
        # Kaggle's copy of HAM10000 has large tables of pixels.
        if start.startswith(b"pixel0000"):
            return
        table = read_table(source, [*HEADER_NAMES, *(name for names in named.values() for name in names)])
    except InputError as error:
        if source.suffix in TABLE_SUFFIXES or "metadata" in source.name.lower():
            certain = _ABOUT_IMAGES.search(start) or source.suffix.startswith(".xls")
            (found.problems if certain else found.doubts).append(str(error))
        return
    # What lay under no column's name, such as the legend of PH2's text file, leaves empty rows.
    table = with_header(table[(table != "").any(axis=1)], known)
    if _is_sample_submission(source, table):
        found.notes.append(f"{source} is a sample submission, and is not read as labels.")
    elif {"image", "lesion", "label", "fold", "part"} == set(table.columns) or holds_predictions(table):
        found.notes.append(f"{source} holds splits or predictions, and is not read as labels.")
    elif table.shape[1] > 1:
        found.read[source] = table


def _is_sample_submission(source: Source, table: pd.DataFrame) -> bool:
    """Known by its name, or by a name that hints at it and the same numbers in every row."""
    name, values = source.name.lower(), table.iloc[:, 1:]
    if _SAMPLE_SUBMISSION.search(name):
        return True
    if not (values.size and (_MAY_BE_A_SAMPLE.search(name) or given.part_of_file(name) == "test")):
        return False
    constant = len(values) > 1 and (values.nunique() == 1).all()
    return bool(constant and ("submi" in name or pd.notna(numbers(values[:1])).all()))


def _home(source: Source, folders: set[str]) -> str:
    """Where a table's images are looked for first: in `train` for `train.csv`, or else beside it."""
    beside, part = os.path.dirname(source.absolute), given.part_of_file(source.name)
    start = os.path.join(beside, "")
    below = {Path(folder[len(start) :]).parts[0] for folder in folders if part and folder.startswith(start)}
    own = [name for name in below if given.part_named(name) == part]
    return start + own[0] if len(own) == 1 else beside


def _absent_columns(root: Path, found: Tables, named: Named) -> list[str]:
    columns = list(dict.fromkeys(column for table in found.read.values() for column in table))
    return [
        f"config.columns.{role} names {name!r}, which no table in {root} has. They have: {some(columns, 20)}."
        for role, names in named.items()
        for name in names
        if not find_column(columns, [name])
    ]


def _unnamed_image_column(source: Source, table: pd.DataFrame, known: Index) -> list[str]:
    def holds_images(column: str) -> bool:
        found = known.match(table[column].head(_TRIAL_ROWS))
        return 2 * sum(map(bool, found.values())) > min(len(table), _TRIAL_ROWS)

    columns = as_written(table, filter(holds_images, table))
    if not columns:
        return []
    if names_an_image(columns[0], known):
        return [f"{source} has no header row. Add a first line that names its columns, such as image,label."]
    settings = " or ".join(f'--config.columns.image="{column.lower()}"' for column in columns)
    return [
        f"{source} has no column with a usual name for images, but {' or '.join(map(repr, columns))} seems "
        f"to hold them. Name it with {settings}."
    ]
