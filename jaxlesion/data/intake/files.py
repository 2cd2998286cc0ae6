"""Which files are cases, and their ids. Every other file is accounted for."""

import collections
import dataclasses
import fnmatch
import hashlib
import os
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxlesion.data.decoding.formats import IMAGE_SUFFIXES, READ_SUFFIXES, is_image
from jaxlesion.data.images import ImageFile, attempt
from jaxlesion.data.intake.ids import distinct_ids, image_id
from jaxlesion.data.intake.sources import Source, walk
from jaxlesion.data.intake.tables import is_table
from jaxlesion.data.published import isic_number
from jaxlesion.errors import InputError, some
from jaxlesion.runtime.progress import say

# What a mask adds to its image's name. PH2's are `IMD003_lesion.bmp`.
MASK_ENDING = re.compile(r"([-_ .](segmentation|seg|mask)|(?<=IMD\d{3})_lesion)(?=\.\w+$)", re.IGNORECASE)
HEAT_MAP_ENDING = "_heat_map"
_OVERLAY = re.compile(
    rf"({HEAT_MAP_ENDING}|[-_ .](segmentation_outline|superpixels?|attribute_\w+)|^IMD\d{{3}}_R\d+\w*)\.\w+$",
    re.IGNORECASE,
)
_MASK_FOLDER = re.compile(
    r"((lesion|binary|segmentation|gt|train|val|test)[-_ ]?)?(mask|segmentation|superpixel)s?", re.IGNORECASE
)
# Pictures whose absence takes nothing from the data.
ROUTINE = (COPIES, _OVERLAYS, _OF_A_RUN) = ("exact copies", "superpixels or overlays", "figures of a run")
_ORDINARY = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")
_FORMAT_FOLDERS = ("jpeg", "jpg", "png", "raw", "dicom", "dcm", "heic")


@dataclasses.dataclass
class Contents:
    """The files at a path. `passed_over` has the pictures that are neither cases nor masks, by reason."""

    images: list[Source] = dataclasses.field(default_factory=list)
    masks: list[Source] = dataclasses.field(default_factory=list)
    others: list[Source] = dataclasses.field(default_factory=list)
    passed_over: dict[str, list[Source]] = dataclasses.field(default_factory=dict)

    def pass_over(self, reason: str, source: Source) -> None:
        self.passed_over.setdefault(reason, []).append(source)


def list_contents(root: Path, problems: list[str] | None = None, ignore: Sequence[str] = ()) -> Contents:
    """`problems` is as for `walk`. `ignore` has patterns for the names or paths of files and folders."""
    found, hidden = Contents(), list[Source]()
    sources = list(walk(root, problems, hidden))
    workdirs = tuple(os.path.join(s.path.parent, "") for s in sources if s.name == "workdir.json")
    ignored = _ignored(sources, root, ignore)
    for source in sources:
        in_workdir = bool(workdirs) and str(source).startswith(workdirs)
        if not is_image(source):
            if not (in_workdir or source in ignored):
                found.others.append(source)
        elif source in ignored:
            found.pass_over("images named in data.ignore", source)
        elif in_workdir and os.path.join(root, "") not in workdirs:
            found.pass_over(_OF_A_RUN, source)
        elif kind := _derived(source, root):
            found.masks.append(source) if kind == "mask" else found.pass_over(kind, source)
        else:
            found.images.append(source)
    for source in hidden:
        if source.suffix in IMAGE_SUFFIXES:
            found.pass_over("hidden images", source)
    return found


def _derived(source: Source, root: Path) -> str:
    folders = [name.lower() for name in source.folders(root) if _MASK_FOLDER.fullmatch(name)]
    if _OVERLAY.search(source.name) or any("superpixel" in name for name in folders):
        return _OVERLAYS
    return "mask" if folders or MASK_ENDING.search(source.name) else ""


def _ignored(sources: Sequence[Source], root: Path, patterns: Sequence[str]) -> set[Source]:
    found = set()
    for pattern in patterns:
        own = pattern.strip("/")
        fits = re.compile("|".join(fnmatch.translate(f"*/{own}{end}") for end in ("", "/*"))).match
        named = {s for s in sources if fits(f"/{os.path.relpath(str(s), root)}".replace(os.sep, "/"))}
        if not named:
            raise InputError(f"config.data.ignore names {pattern!r}, and {root} holds nothing of that name.")
        found |= named
    return found


def second_formats(images: Sequence[Source], root: Path) -> set[Source]:
    """DICOM, RAW and such files that are there as a JPEG or the like too, as in Kaggle's ISIC 2020."""

    def picture(source: Source) -> tuple[str, ...]:
        name = image_id(source.name)
        folders = [own for own in source.folders(root) if own.lower() not in _FORMAT_FOLDERS]
        return (name,) if isic_number(name) >= 0 else (*folders, name)

    unusual = [source for source in images if source.suffix not in _ORDINARY]
    ordinary = {picture(source) for source in images if source.suffix in _ORDINARY} if unusual else set()
    return {source for source in unusual if picture(source) in ordinary}


def find_images(inputs: Sequence[Path]) -> list[ImageFile]:
    """The images in files, folders and zips, in the order given. Says what it passes over."""
    found: list[Source] = []
    passed_over = collections.defaultdict[str, list[Source]](list)
    for path in inputs:
        # A file that is named outright is taken whatever it is called.
        if path.is_file() and path.suffix.lower() != ".zip":
            found.append(Source(path))
            continue
        own = list_contents(path)
        # Parquet files may hold images, and a file with no extension may be one that is damaged.
        unread = [
            source for source in own.others if not is_table(source) or source.suffix in (".parquet", "")
        ]
        rest = {"masks": own.masks, **own.passed_over, "files in no known image format": unread}
        if not own.images:
            raise InputError(
                f"{path} holds no images. They must end in {', '.join(READ_SUFFIXES)}. {_named(rest)}".strip()
            )
        found += own.images
        for reason, sources in rest.items():
            passed_over[reason] += sources
    images = identify(found)
    files = first_copies(images)
    passed_over[COPIES] = [file for file in images if files[file.id] is not file]
    if any(passed_over.values()):
        say(_named(passed_over))
    return list(files.values())


def _named(passed_over: dict[str, list[Source]]) -> str:
    return "\n".join(
        f"Passed over {len(sources):,} {reason}: {some((source.name for source in sources), 10)}."
        for reason, sources in passed_over.items()
        if sources
    )


def identify(sources: Sequence[Source]) -> list[ImageFile]:
    """Gives each file its id. Files of one name share an id only if they have the same bytes."""
    namesakes = collections.Counter(image_id(source.name) for source in sources)
    originals: dict[tuple[str, bytes | Source], str] = {}
    paths = []
    for source in sources:
        name = image_id(source.name)
        content = attempt(Source.read, source) if namesakes[name] > 1 else None
        key = name, hashlib.sha256(content).digest() if isinstance(content, bytes) else source
        paths.append(originals.setdefault(key, source.absolute))
    ids = distinct_ids(paths)
    return [ImageFile(s.path, s.member, ids[path]) for s, path in zip(sources, paths, strict=True)]


def first_copies(files: Iterable[ImageFile]) -> dict[str, ImageFile]:
    by_id: dict[str, ImageFile] = {}
    for file in files:
        by_id.setdefault(file.id, file)
    return by_id
