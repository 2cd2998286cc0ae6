"""Classes, patients and lesions that are given by the paths of images."""

import collections
import functools
import os
import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake.classes import class_key, in_order, spellings
from jaxlesion.data.intake.diagnoses import is_diagnosis
from jaxlesion.data.intake.given import folder_parts
from jaxlesion.data.intake.labels import Labels
from jaxlesion.errors import InputError, some

# Folders that differ only in a number are batches, patients or years, unless the rest says otherwise.
_NUMBERED_CLASS = re.compile(r"(class|label|grade|type|stage|category)?[\W_]*\d{1,2}", re.IGNORECASE)
_CONTAINER = re.compile(r"data|dataset|images?|imgs?|photos|pictures|jpe?g|png|files", re.IGNORECASE)
_PATIENT = re.compile(r"(patient|pat|pt|subject|participant|mrn)[\W_]*(id|no)?[\W_]*0*(\d+)", re.IGNORECASE)
# Cameras name their files so too, and a few such folders are as likely to be parts.
_SHORT_PATIENT, _FEWEST_SHORT = re.compile(r"(p)([\W_]*)0*(\d+)", re.IGNORECASE), 8
_LESION = re.compile(r"lesion[\W_]*\d+", re.IGNORECASE)

Folders = tuple[str, ...]


def folder_labels(root: Path, files: Sequence[ImageFile], level: int = 0) -> Labels | None:
    """The rows have a `place` too. None if there are not two class folders.

    Folders such as `train` and `images` are not counted. Of the rest, `level` 1 is the outermost and -1 the
    innermost. With 0, it is the one level that could be the classes; several are a question.
    """
    written = {file: file.folders(root) for file in files}
    names = {name for path in written.values() for name in path}
    meant = {name: name for name in names} | {name: rest for name, (_, rest) in folder_parts(names).items()}
    meant = {name: rest for name, rest in meant.items() if rest and not _CONTAINER.fullmatch(rest)}
    paths = {file: tuple(meant[name] for name in path if name in meant) for file, path in written.items()}
    # A set may be there twice, under other outer folders. The copy that is nearest the top stands for it.
    nearest: dict[tuple[str, Folders], Folders] = {}
    for file, path in sorted(paths.items(), key=lambda item: len(item[1])):
        nearest.setdefault((file.id, _innermost(path)), path)
    level = level or _class_level(root, set(nearest.values()))
    rows = []
    for file, path in paths.items():
        twin = nearest[file.id, _innermost(path)]
        if name := _at(path[len(path) - len(twin) :], level):
            rows.append({"image": file.id, "label": name, "place": os.path.dirname(str(file))})
    if len({row["label"] for row in rows}) < 2:
        return None
    # No line of any table.
    table = pd.DataFrame(rows, index=[0] * len(rows))
    table["label"] = table["label"].map(spellings(table["label"]))
    return Labels("folders", in_order(table["label"]), table)


def folder_ids(root: Path, files: Collection[ImageFile]) -> pd.DataFrame:
    """`image`, `lesion` and `patient` for images such as `patient_12/lesion 2/a.jpg` or `pat12_a.jpg`."""
    short = {name for file in files for name in file.folders(root) if _SHORT_PATIENT.fullmatch(name)}
    patterns = [_PATIENT, _SHORT_PATIENT][: 1 + (len(short) >= _FEWEST_SHORT)]

    @functools.cache
    def ids(path: Folders) -> tuple[str, str]:
        patients = [match[3] for name in path for own in patterns if (match := own.fullmatch(name))]
        # Each class or patient may number its lesions from 1.
        lesions = ["/".join(path[: end + 1]) for end, name in enumerate(path) if _LESION.fullmatch(name)]
        return "".join(lesions[-1:]), "".join(patients[-1:])

    rows = []
    for file in files:
        lesion, patient = ids(file.folders(root))
        if not patient and (match := _PATIENT.match(file.name)):
            patient = match[3]
        if lesion or patient:
            rows.append((file.id, lesion, patient))
    return pd.DataFrame(rows, columns=["image", "lesion", "patient"], dtype=str)


def contradicted(root: Path, files: Sequence[ImageFile], labels: Mapping[str, str]) -> list[str]:
    """The images that lie in a folder named for another of the table's classes, in words.

    Numbers are left aside, as numbered folders are as often patients or batches.
    """
    classes = {key for name in set(labels.values()) if not (key := class_key(name)).isdigit()}
    named: dict[Folders, set[str]] = {}
    found = []
    for file in files:
        path = file.folders(root)
        if path not in named:
            named[path] = classes.intersection(map(class_key, path))
        if named[path] and file.id in labels and class_key(labels[file.id]) not in named[path]:
            found.append(f"{file.id} ({labels[file.id]}, in {'/'.join(path)})")
    return found


def _innermost(path: Folders) -> Folders:
    return tuple(map(class_key, path[-1:]))


def _at(path: Folders, level: int) -> str:
    return path[level - (level > 0)] if 0 < abs(level) <= len(path) else ""


def _class_level(root: Path, paths: set[Folders]) -> int:
    """0 if no level could be the classes."""
    depth = max(map(len, paths), default=0)
    names = {level: {_at(path, level) for path in paths} - {""} for level in range(1, depth + 1)}
    varied = [level for level in names if len(names[level]) > 1]
    usable = [level for level in varied if not _are_numbered(names[level])]
    if not usable:
        return 0
    first, *deeper = usable
    if all(map(is_diagnosis, names[first])):
        return first
    innermost = {path[-1] for path in paths if path}
    # One class may be outermost in one path and nested in another: `nevus` and `extra/nevus`.
    uneven = any(name in names[first] and is_diagnosis(name) for path in paths for name in path[first:])
    rivals = {
        level: names[level]
        for level in deeper
        if not _mostly_diagnoses(names[first])
        and (_mostly_diagnoses(names[level]) or _recur(paths, first, level))
    }
    if uneven and not rivals:
        rivals = {-1: innermost}
    if rivals:
        choices = (
            f"{some(sorted(own), 8)} (--config.data.class_level={level})"
            for level, own in ({first: names[first]} | rivals).items()
        )
        raise InputError(f"The classes in {root} could be the folders {', or '.join(choices)}. Choose one.")
    # Below numbered folders, such as patients', names that do not recur are theirs alone.
    return first if first == varied[0] or _recur(paths, varied[0], first) else 0


def _are_numbered(names: set[str]) -> bool:
    alike = len({re.sub(r"\d+", "", name.casefold()) for name in names}) == 1
    return alike and not all(map(_NUMBERED_CLASS.fullmatch, names))


def _mostly_diagnoses(names: set[str]) -> bool:
    return 2 * sum(map(is_diagnosis, names)) >= len(names)


def _recur(paths: set[Folders], outer: int, inner: int) -> bool:
    """Whether most names at the `inner` level are found under several of the `outer`."""
    pairs = {(_at(path, outer), class_key(_at(path, inner))) for path in paths if _at(path, inner)}
    parents = collections.Counter(name for _, name in pairs)
    return 2 * sum(count > 1 for count in parents.values()) > len(parents)
