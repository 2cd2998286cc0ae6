"""Which of a folder's tables, or else its class folders, give the labels."""

import dataclasses
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data import published
from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake import given, labels
from jaxlesion.data.intake.classes import holds_predictions, in_order, spellings
from jaxlesion.data.intake.columns import VAGUE_IMAGE_COLUMNS, Named, find_column
from jaxlesion.data.intake.folders import folder_labels
from jaxlesion.data.intake.ids import Index
from jaxlesion.data.intake.labels import Labels, Listing
from jaxlesion.data.intake.tables import TABLE_SUFFIXES, is_table, read_table
from jaxlesion.data.sources import Source
from jaxlesion.errors import InputError, some

_ABOUT_IMAGES = re.compile(rb"image|isic.id|file|lesion|patient", re.IGNORECASE)
_TRIAL_ROWS = 200


@dataclasses.dataclass(frozen=True, eq=False)
class Truth:
    """What the tables or the folders of one data set say.

    Attributes:
        name: the set that they belong to, a key of `published.LICENCES`.
        columns: the columns of a submission.
        rows: `image`, `label` and `place` (the table), indexed by line number; one row an image.
        listings: every table about the images, the main one first.
        parts: `image` and `part`, for each row of a table that is named for a part.
        held_out: the images of the challenges' validation and test tables, which were set aside.
        problems: what must be mended before training.
        notes: what was decided on the way.
    """

    name: str
    columns: tuple[str, ...]
    rows: pd.DataFrame
    listings: tuple[Listing, ...]
    parts: pd.DataFrame
    held_out: frozenset[str]
    problems: tuple[str, ...]
    notes: tuple[str, ...]


def gather_truth(
    folder: Path, sources: Sequence[Source], images: Sequence[ImageFile], named: Named, unread: Sequence[str]
) -> Truth:
    """Merges the truth tables among `sources`. `images` are all the files, copies included.

    `unread` are the problems met in listing the folder, which may be why it seems to have no table.
    """
    present, known = {file.id for file in images}, Index({file.absolute: file.id for file in images})
    tables, problems, doubts, notes = _read_tables(sources, named)
    problems = [*unread, *problems, *_absent_columns(folder, tables, named)]
    listings, parsed = {}, {}
    for source, table in tables.items():
        try:
            listing = labels.matched_listing(table, str(source), named, known)
            if listing and (listing.column not in VAGUE_IMAGE_COLUMNS or listing.images.isin(present).any()):
                listings[source] = listing
                if result := labels.parse_labels(listing):
                    parsed[source] = result
            else:
                doubts += _unnamed_image_column(source, table, known)
        except InputError as error:
            problems.append(str(error))
    found = {source: table for source, (table, _) in parsed.items()}
    if not found:
        by_folder = None if problems or doubts else folder_labels(folder, images)
        if by_folder is None:
            raise InputError([*problems, *doubts, _no_truth(folder, tables)][0])
        found = {Source(folder): by_folder}
        notes.append(f"The classes are the folders {some(by_folder.columns, 12)}.")
    notes += [f"A table is not used. {doubt}" for doubt in doubts]

    used = {source: table for source, table in found.items() if not _is_held_out(source, table)}
    if not any(image in present for table in used.values() for image in table.rows["image"]):
        used = found
    aside = {source: table for source, table in found.items() if source not in used}
    notes += [
        f"{source} labels {len(table.rows):,} validation or test images, which are kept out of training."
        for source, table in aside.items()
    ]
    notes += [
        f"{source} has {repeats:,} rows for images that it lists already. Each image counts once."
        for source, (table, wrong) in parsed.items()
        if source in used and not wrong and (repeats := len(tables[source]) - len(table.rows))
    ]
    main = max(used, key=lambda source: len(used[source].rows))
    columns, rows, clashes = _merge(used, main)
    problems += [problem for source in used if source in parsed for problem in parsed[source][1]] + clashes
    parts = [
        table.rows[["image"]].assign(part=given.part_of_file(source.name) if len(used) > 1 else "")
        for source, table in used.items()
    ]
    return Truth(
        name=_recognise(used[main]),
        columns=columns,
        rows=rows.drop_duplicates("image"),
        listings=tuple(listings[source] for source in sorted(listings, key=lambda source: source != main)),
        parts=pd.concat(parts).query("part != ''"),
        held_out=frozenset(image for table in aside.values() for image in table.rows["image"]),
        problems=tuple(problems),
        notes=tuple(notes),
    )


def _read_tables(
    sources: Sequence[Source], named: Named
) -> tuple[dict[Source, pd.DataFrame], list[str], list[str], list[str]]:
    """The tables; errors in those about images; errors in those that may not be; notes on the rest."""
    tables, problems, doubts, notes = {}, list[str](), list[str](), []
    workdirs = tuple(f"{Path(str(source)).parent}/" for source in sources if source.name == "workdir.json")
    for source in filter(is_table, sources):
        start = b""
        try:
            # Without its zeros, UTF-16 gets as far as the message that says how to save it.
            start = source.read(4096).replace(b"\0", b"")
            # Kaggle's copy of HAM10000 has large tables of pixels.
            if start.startswith(b"pixel0000") or Path(str(source)).as_posix().startswith(workdirs):
                continue
            table = read_table(source, [name for names in named.values() for name in names])
        except InputError as error:
            if source.suffix in TABLE_SUFFIXES or "metadata" in source.name.lower():
                certain = _ABOUT_IMAGES.search(start) or source.suffix.startswith(".xls")
                (problems if certain else doubts).append(str(error))
            continue
        if {"image", "lesion", "label", "fold", "part"} == set(table.columns) or holds_predictions(table):
            notes.append(f"{source} holds splits or predictions, and is not read as labels.")
        elif table.shape[1] > 1:
            tables[source] = table
    return tables, problems, doubts, notes


def _absent_columns(folder: Path, tables: Mapping[Source, pd.DataFrame], named: Named) -> list[str]:
    columns = list(dict.fromkeys(column for table in tables.values() for column in table))
    return [
        f"config.columns.{role} names {name!r}, which no table in {folder} has. "
        f"They have: {some(columns, 20)}."
        for role, names in named.items()
        for name in names
        if not find_column(columns, [name])
    ]


def _unnamed_image_column(source: Source, table: pd.DataFrame, known: Index) -> list[str]:
    def matches(column: str) -> int:
        return sum(map(bool, known.match(table[column].head(_TRIAL_ROWS)).values()))

    column = max(table, key=matches)
    if 2 * matches(column) <= min(len(table), _TRIAL_ROWS):
        return []
    return [
        f"{source} has no column with a usual name for images, but {column!r} seems to hold them. "
        f'Name it with --config.columns.image="{column}".'
    ]


def _merge(tables: Mapping[Source, Labels], main: Source) -> tuple[tuple[str, ...], pd.DataFrame, list[str]]:
    """The submission columns, all rows, and the disagreements. Tables of the user's own classes add up."""
    columns, problems = tables[main].columns, []
    own = any(table.form in ("label", "folders") for table in tables.values())
    if not own and (others := [source for source, table in tables.items() if table.columns != columns]):
        problems.append(
            f"{main} and {others[0]} have different classes, so they belong to different data sets. "
            "Name a folder that holds only one."
        )
        tables = {source: table for source, table in tables.items() if source not in others}
    rows = pd.concat(
        table.rows[["image", "label"]].assign(place=table.rows.get("place", str(source)))
        for source, table in tables.items()
    )
    if own:
        rows["label"] = rows["label"].map(spellings(rows["label"]))
        columns = (
            columns if set(rows["label"]) <= set(columns) and len(tables) == 1 else in_order(rows["label"])
        )
    return columns, rows, problems + labels.disagreements(rows, "image", "label")


def _is_held_out(source: Source, table: Labels) -> bool:
    """Whether a table is a challenge's own validation or test truth."""
    if table.form in ("label", "folders") or table.rows.empty:
        return False
    numbers = table.rows["image"].map(published.isic_number)
    by_name = (
        given.part_of_file(source.name) in ("validation", "test") and "groundtruth" in source.name.lower()
    )
    return bool(by_name or numbers.isin(published.HELD_OUT_NUMBERS).all())


def _recognise(table: Labels) -> str:
    images = table.rows["image"]
    if len(images) and images.str.startswith(published.GENERATED_PREFIX).all():
        return "generated"
    if not images.str.startswith("ISIC_").any():
        return "custom"
    if table.columns == published.CLASSES_2018:
        return "isic2018" if table.form == "one-hot" else "ham10000"
    return "isic2019" if table.form == "one-hot" and "SCC" in table.columns else "isic-archive"


def _no_truth(folder: Path, tables: Mapping[Source, pd.DataFrame]) -> str:
    seen = "".join(
        f" {s.name} has the columns {some(table.columns, 12)}." for s, table in list(tables.items())[:3]
    )
    return (
        f"{folder} holds no table of labels, and no folder for each class.{seen} {labels.TRUTH_FORMS} "
        "Name other columns with --config.columns.image=NAME and --config.columns.label=NAME."
    )
