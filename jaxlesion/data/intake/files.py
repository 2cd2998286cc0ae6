"""Which files are cases, and their ids."""

import collections
import hashlib
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from jaxlesion.data.formats import IMAGE_SUFFIXES, is_image
from jaxlesion.data.images import ImageFile, attempt
from jaxlesion.data.intake.ids import distinct_ids, image_id
from jaxlesion.data.sources import Source, walk
from jaxlesion.errors import InputError
from jaxlesion.runtime.progress import say

_DERIVED = re.compile(
    r"[-_ .](segmentation|segmentation_outline|seg|mask|superpixels?|attribute_\w+)\.\w+$", re.IGNORECASE
)
_MASK_FOLDER = re.compile(
    r"((lesion|binary|segmentation|gt|train|val|test)[-_ ]?)?(mask|segmentation|superpixel)s?", re.IGNORECASE
)


def find_images(inputs: Sequence[Path]) -> list[ImageFile]:
    """The images in files, folders and zips, in the order given. Masks and exact copies are passed over."""
    found: list[Source] = []
    passed_over = 0
    for path in inputs:
        sources = list(walk(path))
        # A file that is named outright is taken whatever it is called.
        images = sources if sources == [Source(path)] else images_among(sources, path)
        if not images:
            raise InputError(f"{path} holds no images. They must end in {', '.join(IMAGE_SUFFIXES)}.")
        found += images
        passed_over += sum(is_image(source) for source in set(sources) - set(images))
    files = list(first_copies(identify(found)).values())
    if passed_over or len(files) < len(found):
        say(f"Passed over {passed_over:,} masks and {len(found) - len(files):,} exact copies.")
    return files


def images_among(sources: Iterable[Source], root: Path) -> list[Source]:
    return [
        source
        for source in sources
        if is_image(source) and not (_DERIVED.search(source.name) or in_mask_folder(source, root))
    ]


def in_mask_folder(source: Source, root: Path) -> bool:
    return any(map(_MASK_FOLDER.fullmatch, source.folders(root)))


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
