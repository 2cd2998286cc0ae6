"""A data folder as one table of labelled images."""

import dataclasses
import functools
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from jaxlesion.data.duplicates import near_duplicates
from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake import given
from jaxlesion.data.intake.classes import class_key
from jaxlesion.data.intake.columns import Named
from jaxlesion.data.intake.details import gather_details
from jaxlesion.data.intake.files import first_copies, identify, images_among
from jaxlesion.data.intake.groups import connect, gather_ids
from jaxlesion.data.intake.labels import disagreements
from jaxlesion.data.intake.truth import gather_truth
from jaxlesion.data.masks import masks_among
from jaxlesion.data.parallel import map_images
from jaxlesion.data.published import LICENCES
from jaxlesion.data.sources import Source, walk
from jaxlesion.errors import InputError, some
from jaxlesion.runtime.progress import say


@dataclasses.dataclass(frozen=True, eq=False)
class Catalog:
    """The labelled images of a folder, sorted by id.

    Attributes:
        name: the set that was recognised, a key of `published.LICENCES`.
        columns: the columns of a submission, which include any class that has no image here.
        rows: `image`, `lesion`, `group` (what a split keeps together) and `label`.
        files: each row's image.
        digests: the SHA-256 of each row's image.
        skipped: how many labelled rows have no image.
        ungrouped: the images that have neither a lesion id nor a patient id.
        notes: what was left out, and why.
        masks: the folder's lesion masks, not yet read or matched to the rows.
        details: by image, the `DETAILS` that are known.
        parts: by image, its part in a split that came with the data. Empty if none did.
        leaks: what that split shares between parts, in words.
        duplicates: pairs of near-duplicate images, which are in one group.
        terms: the licence, if the user states it.
        patient_ids: by image, its patient, where that is known.
    """

    name: str
    columns: tuple[str, ...]
    rows: pd.DataFrame
    files: tuple[ImageFile, ...] = dataclasses.field(repr=False)
    digests: tuple[str, ...] = dataclasses.field(repr=False)
    skipped: int = 0
    ungrouped: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)
    notes: tuple[str, ...] = ()
    masks: tuple[Source, ...] = dataclasses.field(default=(), repr=False)
    details: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame, repr=False)
    parts: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    leaks: tuple[str, ...] = ()
    duplicates: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)
    terms: str = ""
    patient_ids: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)

    @property
    def patients(self) -> int | None:
        """How many patients the ids name, or None if no image has one."""
        return self.rows["image"].map(self.patient_ids).nunique() or None

    @property
    def licence(self) -> str:
        return self.terms or LICENCES[self.name]

    @functools.cached_property
    def classes(self) -> tuple[str, ...]:
        """The `columns` that have images."""
        found = set(self.rows["label"])
        return tuple(name for name in self.columns if name in found)

    @functools.cached_property
    def labels(self) -> np.ndarray:
        """Each row's index into `classes`."""
        return pd.Index(self.classes).get_indexer(self.rows["label"]).astype(np.int32)

    @functools.cached_property
    def fingerprint(self) -> str:
        """Changes with any id, label, group or image, and not with the folder's place or layout."""
        content = self.rows.assign(digest=self.digests).to_csv(index=False, lineterminator="\n")
        return hashlib.sha256(f"{self.columns}\n{content}".encode()).hexdigest()

    def select(self, classes: Sequence[str]) -> "Catalog":
        """Only the images of these classes. Says how many that leaves out."""
        spelled = {class_key(name): name for name in self.classes}
        wanted = {spelled.get(class_key(name)) for name in classes}
        if len(wanted) < 2 or not wanted <= set(self.classes):
            raise InputError(
                f"config.data.classes is {tuple(classes)}. Name two or more of the classes that have "
                f"images: {', '.join(self.classes)}."
            )
        kept = np.flatnonzero(self.rows["label"].isin(wanted))
        if len(kept) == len(self.rows):
            return self
        others = ", ".join(name for name in self.classes if name not in wanted)
        note = f"Left out {len(self.rows) - len(kept):,} images of the classes {others}."
        say(note)
        rows = self.rows.iloc[kept].reset_index(drop=True)
        return dataclasses.replace(
            self,
            rows=rows,
            files=tuple(self.files[row] for row in kept),
            digests=tuple(self.digests[row] for row in kept),
            ungrouped=self.ungrouped.intersection(rows["image"]),
            notes=(*self.notes, note),
        )


def read_catalog(folder: Path, **options: Any) -> Catalog:
    """`survey`, which raises on its first problem, and says what was left out."""
    catalog, problems = survey(folder, **options)
    if problems:
        raise InputError(problems[0])
    for note in catalog.notes:
        say(note)
    return catalog


def survey(
    folder: Path, *, skip_missing: bool = False, columns: Named | None = None, given_split: bool = True
) -> tuple[Catalog, list[str]]:
    """What can be catalogued in a folder or zip, and the problems that bar training on it."""
    folder = folder.expanduser()
    if not folder.exists():
        raise InputError(
            f"The data folder {folder} does not exist. Name the folder of the images and labels."
        )
    if folder.is_file() and folder.suffix.lower() != ".zip":
        raise InputError(f"{folder} is a file. Name the folder or zip that holds the images and labels.")
    unread: list[str] = []
    sources = list(walk(folder, unread))
    images = identify(images_among(sources, folder))
    truth, files = gather_truth(folder, sources, images, columns or {}, unread), first_copies(images)
    problems, notes = list(truth.problems), list(truth.notes)

    has_image = truth.rows["image"].isin(files)
    rows, missing = truth.rows[has_image].sort_values("image"), truth.rows[~has_image]
    if len(missing) and (nested := [source for source in sources if source.suffix == ".zip"]):
        problems.append(f"{nested[0]} is a zip inside a zip, which is not read. Unpack {nested[0].path}.")
    if rows.empty:
        problems.append(
            f"{folder} holds none of the images that its tables label. Put them beside the tables."
        )
    elif len(missing) and not skip_missing:
        problems.append(_missing_images(missing))
    elif len(missing):
        notes.append(f"Left out {len(missing):,} labelled rows that have no image, and kept {len(rows):,}.")
    if unlabelled := sorted(set(files) - set(truth.rows["image"]) - truth.held_out):
        notes.append(f"Left out {len(unlabelled):,} images that have no label: {some(unlabelled)}.")
    ids = gather_ids(truth.listings, truth.rows.set_index("image")["label"])
    if ungrouped := frozenset(rows["image"]) - frozenset(ids["image"]):
        notes.append(
            f"{len(ungrouped):,} images are ungrouped: no table gives their lesions, so each counts as its "
            "own. If a lesion has several images, scores will be too high."
        )

    chosen = tuple(files[image] for image in rows["image"])
    digests = tuple(map_images(_digest, chosen, "Reading images")) if chosen else ()
    lesions = ids[ids["lesion"] != ""].drop_duplicates("image").set_index("image")["lesion"]
    rows = rows.assign(digest=digests, lesion=rows["image"].map(lesions.to_dict().get).fillna(rows["image"]))
    links = pd.concat([ids, rows[["image", "digest"]]])
    image_of = dict(zip(digests, rows["image"], strict=True))
    found = [(image_of[a], image_of[b]) for a, b in near_duplicates(chosen, digests)]
    pairs = sorted((min(pair), max(pair)) for pair in found)
    known = connect(links)
    if new := [f"{a} and {b}" for a, b in pairs if known[a] != known[b]]:
        notes.append(f"Grouped {len(new):,} pairs of near-duplicates that no table links: {some(new, 3)}.")
    twins = pd.DataFrame([(image, str(pair)) for pair in pairs for image in pair], columns=["image", "twins"])
    rows["group"] = rows["image"].map(connect(pd.concat([links, twins])))
    problems += disagreements(rows, "lesion", "label")
    problems += disagreements(rows[rows["digest"] != ""], "digest", "label", "identical image files")

    parts = pd.DataFrame(columns=["image", "part"])
    try:
        parts = (
            given.parts(folder, truth.listings, truth.parts, images, rows["image"]) if given_split else parts
        )
    except InputError as error:
        problems.append(str(error))
    return Catalog(
        name=truth.name,
        columns=truth.columns,
        rows=rows[["image", "lesion", "group", "label"]].reset_index(drop=True),
        files=chosen,
        digests=digests,
        skipped=len(missing),
        ungrouped=ungrouped,
        notes=tuple(notes),
        masks=tuple(masks_among(sources, folder)),
        details=gather_details(truth.listings),
        parts=dict(zip(parts["image"], parts["part"], strict=True)),
        leaks=tuple(given.leaks(parts, pd.concat([links, twins, rows[["image", "group"]]]))),
        duplicates=tuple(pairs),
        patient_ids=dict(ids.loc[ids["patient"] != "", ["image", "patient"]].to_numpy()),
    ), problems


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
