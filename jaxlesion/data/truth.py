"""Which of a folder's tables give its labels and its lesion ids."""

import dataclasses
import re
from collections.abc import Collection, Iterable, Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data import labels, published
from jaxlesion.data.sources import Source
from jaxlesion.data.tables import IMAGE_COLUMNS, find_column, is_table, read_table
from jaxlesion.errors import InputError, some

_HELD_OUT_NAME = re.compile(r"(?<![a-z])(test|val|validation)(?![a-z])", re.IGNORECASE)
_NAMES_AN_IMAGE_COLUMN = re.compile(rb"image|isic.id", re.IGNORECASE)


@dataclasses.dataclass(frozen=True, eq=False)
class Truth:
    """What the tables of one folder say.

    Attributes:
        name: the set that they belong to, a key of `published.LICENCES`.
        columns: the columns of a submission.
        rows: `image`, `label` and `place` (the table), indexed by line number; one row an image.
        ids: `image`, `lesion` and `patient` from every table that gives either; an image may recur.
        held_out: the images of the validation and test tables that were set aside.
        problems: what must be mended before training.
        notes: what was decided on the way.
    """

    name: str
    columns: tuple[str, ...]
    rows: pd.DataFrame
    ids: pd.DataFrame
    held_out: frozenset[str]
    problems: tuple[str, ...]
    notes: tuple[str, ...]


def gather_truth(
    folder: Path, sources: Iterable[Source], present: Collection[str], unread: Sequence[str]
) -> Truth:
    """Merges the truth tables among `sources`, given the ids of the images that are `present`.

    `unread` are the problems met in listing the folder, which may be why it seems to have no table.
    """
    tables, problems, notes = _read_tables(sources)
    problems = [*unread, *problems]
    parsed = {}
    for source, table in tables.items():
        if labels.truth_form(table):
            try:
                parsed[source] = labels.parse_labels(table, str(source))
            except InputError as error:
                problems.append(str(error))
    if not parsed:
        raise InputError(problems[0] if problems else _no_truth(folder, tables))

    found = {source: table for source, (table, _) in parsed.items()}
    used = {source: table for source, table in found.items() if not _is_held_out(source, table)}
    if not any(image in present for table in used.values() for image in table.rows["image"]):
        used = found
    aside = {source: table for source, table in found.items() if source not in used}
    notes += [
        f"{source} labels {len(table.rows):,} validation or test images, which are kept out of training."
        for source, table in aside.items()
    ]

    # The largest table stands for the folder.
    main_source, main = max(used.items(), key=lambda item: len(item[1].rows))
    if others := [source for source, table in used.items() if table.columns != main.columns]:
        problems.append(
            f"{main_source} and {others[0]} have different classes, so they belong to different data sets. "
            "Name a folder that holds only one."
        )
    used = {source: table for source, table in used.items() if source not in others}
    problems += [problem for source in used for problem in parsed[source][1]]
    rows = pd.concat(
        table.rows[["image", "label"]].assign(place=str(source)) for source, table in used.items()
    )
    problems += labels.disagreements(rows, "image", "label")
    rows = rows.drop_duplicates("image")
    notes += [
        f"{source} has {repeats:,} rows for images that it lists already. Each image counts once."
        for source, table in used.items()
        if not parsed[source][1] and (repeats := len(tables[source]) - len(table.rows))
    ]

    return Truth(
        name=_recognise(main),
        columns=main.columns,
        rows=rows,
        ids=_gather_ids(tables, first=main_source),
        held_out=frozenset(image for table in aside.values() for image in table.rows["image"]),
        problems=tuple(problems),
        notes=tuple(notes),
    )


def _read_tables(sources: Iterable[Source]) -> tuple[dict[Source, pd.DataFrame], list[str], list[str]]:
    """The tables about images, the problems in reading them, and notes on those passed over."""
    tables, problems, notes = {}, [], []
    for source in filter(is_table, sources):
        try:
            # Kaggle's large tables of pixels are passed over unparsed. Without its zeros, UTF-16 gets
            # as far as the message that says how to save it.
            if not _NAMES_AN_IMAGE_COLUMN.search(source.read(4096).replace(b"\0", b"")):
                continue
            table = read_table(source)
        except InputError as error:
            if source.suffix or "metadata" in source.name.lower():
                problems.append(str(error))
            continue
        if _is_output(table):
            notes.append(f"{source} holds splits or predictions, and is not read as labels.")
        elif find_column(table, IMAGE_COLUMNS):
            tables[source] = table
    return tables, problems, notes


def _gather_ids(tables: dict[Source, pd.DataFrame], first: Source) -> pd.DataFrame:
    """The rows of each table that names any lesion or patient. The earliest name for a lesion is reported."""
    ids = [labels.parse_ids(tables[source]) for source in sorted(tables, key=lambda source: source != first)]
    named = [rows for rows in ids if (rows[["lesion", "patient"]] != "").any(axis=None)]
    return pd.concat(named or [ids[0][:0]], ignore_index=True)


def _is_output(table: pd.DataFrame) -> bool:
    """Whether a run wrote this table, as a workdir may lie inside the data folder."""
    scores = labels.numbers(table[labels.class_columns(table)].head(100))
    fractional = ((scores > 0) & (scores < 1)).any(axis=1)
    return {"fold", "part"} <= set(table.columns) or 2 * fractional.sum() > len(scores)


def _is_held_out(source: Source, table: labels.Labels) -> bool:
    numbers = table.rows["image"].map(published.isic_number)
    official = len(numbers) > 0 and numbers.isin(published.HELD_OUT_NUMBERS).all()
    return bool(official or _HELD_OUT_NAME.search(source.name))


def _recognise(table: labels.Labels) -> str:
    images = table.rows["image"]
    if len(images) and images.str.startswith(published.GENERATED_PREFIX).all():
        return "generated"
    if not images.str.startswith("ISIC_").any():
        return "custom"
    if table.columns == published.CLASSES_2018:
        return "isic2018" if table.form == "one-hot" else "ham10000"
    return "isic2019" if table.form == "one-hot" and "SCC" in table.columns else "isic-archive"


def _no_truth(folder: Path, tables: Collection[Source]) -> str:
    seen = f" No labels were recognised in {some(source.name for source in tables)}." if tables else ""
    return f"{folder} holds no table of labels.{seen} Add one as a .csv file. {labels.TRUTH_FORMS}"
