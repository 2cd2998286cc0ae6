"""Reads a data folder into a catalog, and finds what would bar training on it."""

import dataclasses
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import pandas as pd

from jaxlesion.data.catalog import Catalog, left_out_note
from jaxlesion.data.duplicates import near_duplicates
from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake import copies, dittos, given, roles
from jaxlesion.data.intake.class_map import renaming
from jaxlesion.data.intake.columns import as_written, find_column, find_columns
from jaxlesion.data.intake.diagnoses import is_no_class, synonyms
from jaxlesion.data.intake.files import (
    COPIES,
    ROUTINE,
    Contents,
    first_copies,
    identify,
    list_contents,
    second_formats,
)
from jaxlesion.data.intake.folders import folder_ids
from jaxlesion.data.intake.groups import connect, gather_ids
from jaxlesion.data.intake.labels import disagreements
from jaxlesion.data.intake.metadata import gather_columns, gather_metadata, unread_ages
from jaxlesion.data.intake.options import Options
from jaxlesion.data.intake.sources import Source
from jaxlesion.data.intake.truth import Truth, gather_truth
from jaxlesion.data.parallel import map_images
from jaxlesion.errors import InputError, some
from jaxlesion.runtime.progress import say

_NO_IMAGE = "labelled rows that have no image"


@dataclasses.dataclass
class _Findings:
    """What a survey gathers beside the rows."""

    problems: list[str]
    notes: list[str]
    left_out: dict[str, list[str]]


def read_catalog(folder: Path, **options: Any) -> Catalog:
    """`survey`, which raises on its first problem, and says what was left out."""
    catalog, problems = survey(folder, Options(**options))
    if problems:
        raise InputError(problems[0])
    for remark in catalog.remarks:
        say(remark)
    return catalog


def survey(folder: Path, options: Options) -> tuple[Catalog, list[str]]:
    """What can be catalogued in a folder or zip, and the problems that bar training on it."""
    folder = folder.expanduser()
    if not folder.exists():
        raise InputError(
            f"The data folder {folder} does not exist. Name the folder of the images and labels."
        )
    if folder.is_file() and folder.suffix.lower() != ".zip":
        raise InputError(f"{folder} is a file. Name the folder or zip that holds the images and labels.")
    unread: list[str] = []
    contents = list_contents(folder, unread, options.ignore)
    seconds = second_formats(contents.images, folder)
    images = identify([source for source in contents.images if source not in seconds])
    truth, files = gather_truth(folder, contents.others, images, options, unread), first_copies(images)
    passed_over: dict[str, Sequence[Source]] = {
        **contents.passed_over,
        "images that are there in another format too": sorted(seconds, key=str),
        COPIES: [file for file in images if files[file.id] is not file],
    }
    names = {reason: [source.name for source in sources] for reason, sources in passed_over.items()}
    found = _Findings(list(truth.problems), list(truth.notes), names)

    rows = _with_images(folder, contents, truth, files, options, found)
    ids = gather_ids([listing.ids for listing in truth.listings])
    if ids.empty and len(ids := gather_ids([folder_ids(folder, files.values())])):
        found.notes.append(f"The paths of {len(ids):,} images give their patients or lesions.")
    rows = _without_conflicts(_described(rows, files, ids), truth, options, found)
    chosen = tuple(files[image] for image in rows["image"])
    patients = ids[ids["patient"] != ""].drop_duplicates("image").set_index("image")["patient"]
    ungrouped = frozenset(rows["image"]) - frozenset(ids["image"][ids["lesion"] + ids["patient"] != ""])
    links, pairs = _links(rows, chosen, ids, ungrouped, found)
    rows["group"] = rows["image"].map(connect(links))
    unused = _check_columns(truth, rows, patients, options, found)
    if ungrouped:
        found.notes.append(
            f"{len(ungrouped):,} images are ungrouped: no table gives their lesions or patients, so the "
            "leak is not known. Each counts as its own lesion. If some share one, scores will be too high."
        )
    parts = pd.DataFrame(columns=["image", "part"])
    try:
        if options.given_split:
            parts = given.parts(folder, list(truth.listings), truth.parts, images, rows["image"])
    except InputError as error:
        found.problems.append(str(error))
    places = {listing.place for listing in truth.listings}
    left_out = {what: names for what, names in found.left_out.items() if names}
    found.notes += [left_out_note(what, names) for what, names in left_out.items() if what not in ROUTINE]
    catalog = Catalog(
        name=truth.name,
        columns=truth.columns,
        rows=rows[["image", "lesion", "group", "label"]].reset_index(drop=True),
        files=chosen,
        digests=tuple(rows["digest"]),
        skipped=len(found.left_out[_NO_IMAGE]),
        ungrouped=ungrouped,
        unlisted=ungrouped - frozenset(ids["image"]),
        notes=tuple(found.notes),
        masks=tuple(contents.masks),
        metadata=gather_metadata(truth.listings),
        parts=dict(zip(parts["image"], parts["part"], strict=True)),
        leaks=tuple(given.leaks(parts, pd.concat([links, rows[["image", "group"]]]))),
        duplicates=tuple(pairs),
        patient_ids=patients.to_dict(),
        roles=roles.by_role(truth.listings),
        unused_columns=unused,
        unused_files=tuple(
            "/".join((*source.folders(folder), source.name))
            for source in contents.others
            if str(source) not in places
        ),
        left_out=left_out,
    )
    try:
        catalog = dataclasses.replace(catalog, kept=gather_columns(truth.listings, options.kept))
        catalog = catalog.relabelled(renaming(options.class_map, [*catalog.classes, *options.known]))
        return _chosen_classes(catalog, options.classes), found.problems
    except InputError as error:
        return catalog, [*found.problems, str(error)]


def _with_images(
    folder: Path,
    contents: Contents,
    truth: Truth,
    files: Mapping[str, ImageFile],
    options: Options,
    found: _Findings,
) -> pd.DataFrame:
    """The labelled rows that have an image, in the order of their ids."""
    has_image = truth.rows["image"].isin(files)
    rows, missing = truth.rows[has_image].sort_values("image", kind="stable"), truth.rows[~has_image]
    if len(missing) and (nested := [source for source in contents.others if source.suffix == ".zip"]):
        found.problems.append(
            f"{nested[0]} is a zip inside a zip, which is not read. Unpack {nested[0].path}."
        )
    if rows.empty:
        found.problems.append(
            f"{folder} holds none of the images that its tables label. Put them beside the tables."
        )
    elif len(missing) and not options.skip_missing:
        found.problems.append(_missing_images(missing))
    found.left_out[_NO_IMAGE] = missing["image"].unique().tolist()
    rest = set(files) - set(rows["image"])
    for reason, images in truth.aside.items():
        found.left_out[reason], rest = sorted(rest & images), rest - images
    found.left_out["images that have no label"] = sorted(rest)
    return rows


def _described(rows: pd.DataFrame, files: Mapping[str, ImageFile], ids: pd.DataFrame) -> pd.DataFrame:
    """With each image's `digest` and `lesion`. An image whose lesion is not known is its own."""
    chosen = [files[image] for image in rows["image"]]
    lesions = ids[ids["lesion"] != ""].drop_duplicates("image").set_index("image")["lesion"].to_dict()
    return rows.assign(
        digest=list(map_images(_digest, chosen, "Reading images")) if chosen else [],
        lesion=[lesions.get(image, image) for image in rows["image"].tolist()],
    )


def _without_conflicts(rows: pd.DataFrame, truth: Truth, options: Options, found: _Findings) -> pd.DataFrame:
    """One label for each image. What has two is left out if that is allowed, and else is a problem."""
    for key, subject in (("image", None), ("digest", "identical image files"), ("lesion", None)):
        known = rows[rows[key] != ""]
        if not (problems := disagreements(known, key, "label", subject)):
            continue
        if options.skip_conflicts or (key == "digest" and truth.known_conflicts):
            keys = known[key][known.groupby(key)["label"].transform("nunique") > 1]
            images = rows["image"][rows[key].isin(keys)].unique().tolist()
            found.left_out[f"images with conflicting labels for {subject or f'one {key}'}"] = images
            rows = rows[~rows[key].isin(keys)]
        else:
            places = dict.fromkeys(os.path.basename(place) for place in known["place"].unique())
            choice = ""
            if key == "image" and len(places) > 1 and known.index.all():
                choice = f" To use only one of {some(places)}, name the others in --config.data.ignore."
            found.problems.append(
                f"{problems[0]} Or leave all such images out with --config.data.skip_conflicts=True.{choice}"
            )
            rows = rows.drop_duplicates("image")
    return rows


def _links(
    rows: pd.DataFrame,
    files: Sequence[ImageFile],
    ids: pd.DataFrame,
    ungrouped: frozenset[str],
    found: _Findings,
) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    """All that ties images together, as `connect` takes it, and the pairs of near-duplicates."""
    digests = tuple(rows["digest"])
    links = pd.concat([ids, rows[["image", "digest"]]])
    image_of = dict(zip(digests, rows["image"], strict=True))
    alike = [(image_of[a], image_of[b]) for a, b in near_duplicates(files, digests, ungrouped, found.notes)]
    pairs = sorted((min(pair), max(pair)) for pair in alike)
    known = connect(links)
    if new := [f"{a} and {b}" for a, b in pairs if known[a] != known[b]]:
        found.notes.append(
            f"Grouped {len(new):,} pairs of near-duplicates that no table links: {some(new, 3)}."
        )
    named = copies.sources(files, rows["label"].tolist())
    if len(named):
        found.notes.append(
            f"Grouped {len(named):,} images whose names show them to be copies of "
            f"{named['source'].nunique():,} photographs: {some(named['image'], 3)}."
        )
    alike = pd.DataFrame(
        [(image, str(pair)) for pair in pairs for image in pair], columns=["image", "duplicates"]
    )
    return pd.concat([links, named, alike]), pairs


def _check_columns(
    truth: Truth, rows: pd.DataFrame, patients: pd.Series, options: Options, found: _Findings
) -> tuple[str, ...]:
    """The unused columns. Adds the questions that the columns raise, and says which ids are placeholders."""
    groups = rows[~rows["image"].isin(patients.index)].set_index("image")["group"]
    unused: list[str] = []
    for listing, used in truth.listings.items():
        own = roles.unused_columns(listing, {**used, "kept": find_columns(listing.table, options.kept)})
        unused += as_written(listing.table, own)
        found.notes += roles.id_notes(listing, used) + unread_ages(listing)
        for role, question in dittos.unfilled_ids(listing, used, rows.set_index("image")).items():
            # Naming the column is the answer that its blanks are not known.
            (found.notes if options.columns.get(role) else found.problems).append(question)
        found.problems += roles.rival_columns(listing)
        if not options.columns.get("patient"):
            found.problems += roles.repeated_ids(listing, own, groups)
        kinds = find_column(listing.table, ["image_type"])
        shown = listing.table[kinds][listing.images.isin(rows["image"])].unique() if kinds else ()
        if len(shown) > 1:
            found.notes.append(
                f"The images are of several types: {some(map(repr, shown))}. Keep one with "
                f'--config.data.filter="{kinds}=VALUE".'
            )
    return tuple(dict.fromkeys(unused))


def _chosen_classes(catalog: Catalog, classes: Sequence[str]) -> Catalog:
    if classes:
        return catalog.select(classes)
    if same := synonyms(catalog.classes):
        raise InputError(
            f"The classes {' and '.join(map(repr, same))} are names of one diagnosis. Write it one way, or "
            f'keep them apart with --config.data.classes="{",".join(catalog.classes)}".'
        )
    coded = ["-1"] if {"-1", "0", "1"} <= set(catalog.classes) else []
    if doubtful := [*filter(is_no_class, catalog.classes), *coded]:
        rest = [name for name in catalog.classes if name not in doubtful]
        raise InputError(
            f"{some(map(repr, doubtful))} may stand for images that have no label. Train without them with "
            f'--config.data.classes="{",".join(rest)}", or add them to that list if they are a class.'
        )
    return catalog


def _digest(file: ImageFile) -> str:
    """Blank for a file that is empty or cannot be read, which decoding reports with the other bad images."""
    try:
        content = file.read()
    except InputError:
        return ""
    return hashlib.sha256(content).hexdigest() if content else ""


def _missing_images(missing: pd.DataFrame) -> str:
    first = missing.iloc[0]
    more = f" In all, {len(missing):,} rows have none: {some(missing['image'])}." if len(missing) > 1 else ""
    return (
        f"{first['place']}, line {first.name}: {first['image']} has a label but no image.{more} "
        "Add what is missing, or work on the images that are present with --config.data.skip_missing=True."
    )
