"""A data folder as one table of labelled images."""

import dataclasses
import functools
import hashlib
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake.class_map import ClassMap, renaming
from jaxlesion.data.intake.classes import class_key, in_order
from jaxlesion.data.intake.files import (
    ROUTINE,
)
from jaxlesion.data.intake.metadata import METADATA
from jaxlesion.data.intake.sources import Source
from jaxlesion.data.published import LICENCES
from jaxlesion.errors import InputError, some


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
        unlisted: those of them that no table of lesions or patients has a row for.
        notes: what was decided on the way, and what was left out unless it is routine.
        masks: the folder's lesion masks, not yet read or matched to the rows.
        metadata: by image, the `METADATA` that are known.
        kept: by image, the further columns that were asked for.
        parts: by image, its part in a split that came with the data. Empty if none did.
        leaks: what that split shares between parts, in words.
        duplicates: pairs of near-duplicate images, which are in one group.
        terms: the licence, if the user states it.
        patient_ids: by image, its patient, where that is known.
        roles: by role, the table's column, or its several one-hot columns.
        unused_columns: the other columns of the tables about the images.
        unused_files: the files that are neither pictures nor such tables.
        left_out: by reason, the images or rows that are not among `rows`.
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
    metadata: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame, repr=False)
    kept: pd.DataFrame = dataclasses.field(default_factory=pd.DataFrame, repr=False)
    parts: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    leaks: tuple[str, ...] = ()
    duplicates: tuple[tuple[str, str], ...] = dataclasses.field(default=(), repr=False)
    terms: str = ""
    patient_ids: dict[str, str] = dataclasses.field(default_factory=dict, repr=False)
    unlisted: frozenset[str] = dataclasses.field(default=frozenset(), repr=False)
    roles: dict[str, str | list[str]] = dataclasses.field(default_factory=dict)
    unused_columns: tuple[str, ...] = ()
    unused_files: tuple[str, ...] = dataclasses.field(default=(), repr=False)
    left_out: dict[str, list[str]] = dataclasses.field(default_factory=dict, repr=False)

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

    @property
    def remarks(self) -> list[str]:
        """The `notes`, and all that was not used, in words."""
        unused = {"columns": self.unused_columns, "files": self.unused_files}
        return [
            *self.notes,
            *(left_out_note(what, names) for what, names in self.left_out.items() if what in ROUTINE),
            *(f"Unused {kind}: {some(names, 20)}." for kind, names in unused.items() if names),
        ]

    def groups(self, rows: np.ndarray) -> np.ndarray:
        """Named after its lesions, a group gets the resamples that `score` draws for the same images."""
        return self.rows.iloc[rows].groupby("group")["lesion"].transform("min").to_numpy()

    def metadata_of(self, rows: np.ndarray) -> pd.DataFrame:
        return self.metadata.reindex(index=self.rows["image"].iloc[rows], columns=METADATA)

    def one_a_lesion(self, rows: np.ndarray) -> np.ndarray:
        """Of each lesion's `rows`, the one whose file has the least hash: as good as a random one."""
        rows = rows[np.argsort([self.digests[row] for row in rows], kind="stable")]
        return np.sort(self.rows["lesion"].iloc[rows].drop_duplicates().index.to_numpy(int))

    @functools.cached_property
    def lesion_sizes(self) -> np.ndarray:
        """For each row, how many images its lesion has."""
        return self.rows.groupby("lesion")["image"].transform("size").to_numpy()

    def relabelled(self, names: Mapping[str, str]) -> Catalog:
        """`names` gives each class its new one."""
        if not (changed := [f"{old} as {new}" for old in self.classes if (new := names[old]) != old]):
            return self
        rows, note = self.rows.assign(label=self.rows["label"].map(names)), f"Counted {', '.join(changed)}."
        return dataclasses.replace(
            self, rows=rows, columns=in_order(rows["label"]), notes=(*self.notes, note)
        )

    def with_readers(self, columns: Sequence[str], class_map: ClassMap) -> Catalog:
        """With the diagnoses in these of the `kept` columns under the class map."""
        said = {name: self.kept[name] for name in columns if name in self.kept}
        names = {name: renaming(class_map, own.dropna().unique(), strict=False) for name, own in said.items()}
        return dataclasses.replace(
            self, kept=self.kept.assign(**{n: own.map(names[n]) for n, own in said.items()})
        )

    def select(self, classes: Sequence[str]) -> Catalog:
        """Only the images of these classes."""
        spelled = {class_key(name): name for name in self.classes}
        wanted = {spelled.get(class_key(name)) for name in classes}
        if len(wanted) < 2 or not wanted <= set(self.classes):
            raise InputError(
                f"config.data.classes is {tuple(classes)}. Name two or more of the classes that have "
                f"images: {', '.join(self.classes)}."
            )
        is_kept = self.rows["label"].isin(wanted)
        others = ", ".join(name for name in self.classes if name not in wanted)
        return self.where(is_kept.to_numpy(), f"images of the classes {others}")

    def where(self, is_kept: np.ndarray, others: str) -> Catalog:
        """`others` says what is left out."""
        if is_kept.all():
            return self
        dropped = self.rows["image"][~is_kept].tolist()
        kept, rows = np.flatnonzero(is_kept), self.rows[is_kept].reset_index(drop=True)
        return dataclasses.replace(
            self,
            rows=rows,
            files=tuple(self.files[row] for row in kept),
            digests=tuple(self.digests[row] for row in kept),
            ungrouped=self.ungrouped.intersection(rows["image"]),
            unlisted=self.unlisted.intersection(rows["image"]),
            notes=(*self.notes, f"Left out {len(dropped):,} {others}."),
            left_out=self.left_out | {others: dropped},
        )


def left_out_note(what: str, names: Sequence[str]) -> str:
    return f"Left out {len(names):,} {what}: {some(names, 6)}."
