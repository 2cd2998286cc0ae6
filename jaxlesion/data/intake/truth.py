"""Which of a folder's tables, or else its class folders, give the labels."""

import dataclasses
from collections.abc import Mapping, Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data import published
from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake import filters, given, labels, roles
from jaxlesion.data.intake.classes import in_order, spellings
from jaxlesion.data.intake.columns import find_column, listed
from jaxlesion.data.intake.folders import contradicted, folder_labels
from jaxlesion.data.intake.labels import Labels, Listing
from jaxlesion.data.intake.listings import Tables, find_listings
from jaxlesion.data.intake.options import Options
from jaxlesion.data.intake.sources import Source
from jaxlesion.errors import InputError, some

_OWN_FORMS = ("label", "folders")


@dataclasses.dataclass(frozen=True, eq=False)
class Truth:
    """What the tables or the folders of one data set say.

    Attributes:
        name: the set that they belong to, a key of `published.LICENCES`.
        columns: the columns of a submission.
        rows: `image`, `label` and `place` (the table), indexed by line number. An image recurs only with
            another label.
        listings: every table about the images, the main one first, with its columns by role.
        parts: `image` and `part`, for each row of a table that is named for a part.
        aside: the images that were set aside, by reason.
        known_conflicts: whether the set is published with identical files under different labels.
        problems: what must be mended before training.
        notes: what was decided on the way.
    """

    name: str
    columns: tuple[str, ...]
    rows: pd.DataFrame
    listings: dict[Listing, dict[str, list[str]]]
    parts: pd.DataFrame
    aside: dict[str, set[str]]
    known_conflicts: bool
    problems: tuple[str, ...]
    notes: tuple[str, ...]


def gather_truth(
    folder: Path,
    sources: Sequence[Source],
    images: Sequence[ImageFile],
    options: Options,
    unread: Sequence[str],
) -> Truth:
    """Merges the truth tables among `sources`. `images` are all the files, copies included.

    `unread` are the problems met in listing the folder, which may be why it seems to have no table.
    """
    tables, present = find_listings(folder, sources, images, options.columns), {file.id for file in images}
    problems, notes, listings = [*unread, *tables.problems], tables.notes, tables.listings
    kept = present
    if options.filter and not problems:
        kept = filters.passing(list(listings.values()), options.filter)
        if not kept & present:
            raise InputError(f"No image meets config.data.filter={options.filter!r}.")
        images = [file for file in images if file.id in kept]
    parsed = (
        {} if options.class_level else _parse(listings, kept if options.filter else None, options, problems)
    )
    found = {source: table for source, (table, _) in parsed.items()}
    if not found:
        in_doubt = problems or (tables.doubts and not options.class_level)
        by_folder = None if in_doubt else folder_labels(folder, images, options.class_level)
        if by_folder is None:
            raise InputError([*problems, *tables.doubts, _no_truth(folder, tables)][0])
        found = {Source(folder): by_folder}
        notes.append(f"The classes are the folders {some(by_folder.columns, 12)}.")
    notes += [f"A table is not used. {doubt}" for doubt in tables.doubts]

    used = {source: table for source, table in found.items() if not _is_held_out(source, table)}
    if not any(present.intersection(table.rows["image"]) for table in used.values()):
        used = found
    held_out = {source: table for source, table in found.items() if source not in used}
    notes += [
        f"{source} labels {len(table.rows):,} validation or test images, which are kept out of training."
        for source, table in held_out.items()
    ]
    used = _without_second_opinions(used)
    for source in filter(parsed.__contains__, used):
        problems += parsed[source][1]
        if not (options.filter or options.classes or parsed[source][1]):
            notes += _table_notes(listings[source], used[source])
    main = max(used, key=lambda source: len(used[source].rows))
    columns, rows, clashes = _merge(used, main)
    if parsed and not options.columns.get("label"):
        clashes += _against_folders(folder, images, rows, listings[main], used[main])
    parts = [
        table.rows[["image"]].assign(part=given.part_of_file(source.name) if len(used) > 1 else "")
        for source, table in used.items()
    ]
    layout = used[main].layout
    return Truth(
        name=_recognise(used[main]),
        columns=columns,
        rows=rows.drop_duplicates(["image", "label"]),
        listings={
            listings[source]: roles.used_columns(
                listings[source], used[source].cells if source in used else ()
            )
            for source in sorted(listings, key=lambda source: source != main)
        },
        parts=pd.concat(parts).query("part != ''"),
        aside={
            "images that do not meet data.filter": present - kept,
            "validation or test images of a challenge": {
                image for table in held_out.values() for image in table.rows["image"]
            },
        },
        known_conflicts=bool(layout and layout.conflicts),
        problems=(*problems, *clashes),
        notes=tuple(notes),
    )


def _parse(
    listings: Mapping[Source, Listing], kept: set[str] | None, options: Options, problems: list[str]
) -> dict[Source, tuple[Labels, list[str]]]:
    """The tables that give labels. One of lesions or patients does so only if none of images does."""
    parsed: dict[Source, tuple[Labels, list[str]]] = {}
    for source, listing in listings.items():
        if listing.lines is not None and any(listings[other].lines is None for other in parsed):
            continue
        if kept is not None and (listing := listing.where(listing.images.isin(kept))).table.empty:
            continue
        try:
            if result := labels.parse_labels(listing, skip_unusable=bool(options.classes)):
                parsed[source] = result
        except InputError as error:
            problems.append(str(error))
    return parsed


def _without_second_opinions(tables: dict[Source, Labels]) -> dict[Source, Labels]:
    """An Archive export beside a challenge's truth for the same images gives only their metadata."""
    exports = [s for s, table in tables.items() if table.layout and table.layout.name == "isic-archive"]
    others = [table for source, table in tables.items() if table.layout and source not in exports]
    return {
        source: table
        for source, table in tables.items()
        if source not in exports
        or not any(
            o.columns != table.columns and table.rows["image"].isin(o.rows["image"]).any() for o in others
        )
    }


def _table_notes(listing: Listing, table: Labels) -> list[str]:
    notes = []
    if repeats := len(listing.table) - table.undiagnosed - len(table.rows):
        notes.append(
            f"{listing.place} has {repeats:,} rows for images that it lists already. Each image counts once."
        )
    if table.undiagnosed:
        coarse = find_column(listing.table, ("diagnosis_1", "benign_malignant"))
        choice = f" To train on benign and malignant, set --config.columns.label={coarse}." if coarse else ""
        notes.append(f"{listing.place} has {table.undiagnosed:,} rows with no specific diagnosis.{choice}")
    if table.form == "words" and (others := (table.rows["label"] == published.UNKNOWN).sum()):
        named = ",".join(name for name in in_order(table.rows["label"]) if name != published.UNKNOWN)
        notes.append(
            f"{others:,} rows have a diagnosis outside ISIC's eight classes, and are of class UNK. "
            f"Train without them with --config.data.classes={named}."
        )
    return notes


def _merge(tables: Mapping[Source, Labels], main: Source) -> tuple[tuple[str, ...], pd.DataFrame, list[str]]:
    """The submission columns, all rows, and the doubts. Tables of the user's own classes add up."""
    columns, problems = tables[main].columns, []
    own = any(table.form in _OWN_FORMS for table in tables.values())

    def kind(table: Labels) -> object:
        return all(name.isdecimal() for name in table.columns) if own else table.columns

    if others := [source for source, table in tables.items() if kind(table) != kind(tables[main])]:
        sides = (f"{source} ({some(tables[source].columns)})" for source in (main, *others))
        problems.append(
            f"{' and '.join(sides)} have different classes, so they belong to different data sets. "
            f"Leave out all but one, as with --config.data.ignore={','.join(s.name for s in others)}."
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
    return columns, rows, problems


def _against_folders(
    folder: Path, images: Sequence[ImageFile], rows: pd.DataFrame, listing: Listing, table: Labels
) -> list[str]:
    wrong = contradicted(
        folder, images, dict(zip(rows["image"].tolist(), rows["label"].tolist(), strict=True))
    )
    if not wrong:
        return []
    return [
        f"{listing.place} and the class folders differ on {len(wrong):,} images: {some(wrong, 3)}. Take the "
        f"table's labels with --config.columns.label={','.join(table.cells)}, or the folders' with "
        "--config.data.class_level=-1."
    ]


def _is_held_out(source: Source, table: Labels) -> bool:
    """Whether a table is a challenge's own validation or test truth."""
    if table.form in _OWN_FORMS or table.rows.empty:
        return False
    if given.part_of_file(source.name) in ("validation", "test") and "groundtruth" in source.name.lower():
        return True
    return all(published.isic_number(image) in published.HELD_OUT_NUMBERS for image in table.rows["image"])


def _recognise(table: Labels) -> str:
    """A published header on other images is the user's own set, with the user's own licence."""
    images, name = table.rows["image"], table.layout.name if table.layout else ""
    if len(images) and images.str.startswith(published.GENERATED_PREFIX).all():
        return "generated"
    if not images.str.startswith({"ph2": "IMD", "pad-ufes-20": "PAT_"}.get(name, "ISIC_")).any():
        return "custom"
    if table.columns == published.CLASSES_2018:
        return "isic2018" if table.form == "one-hot" else "ham10000"
    return name or "isic-archive"


def _no_truth(folder: Path, tables: Tables) -> str:
    seen = "".join(
        f" {s.name} has the columns {listed(table, 30)}." for s, table in list(tables.read.items())[:5]
    )
    return (
        f"{folder} holds no table of labels, and no folder for each class.{seen} {labels.TRUTH_FORMS} "
        "Name other columns with --config.columns.image=NAME and --config.columns.label=NAME."
    )
