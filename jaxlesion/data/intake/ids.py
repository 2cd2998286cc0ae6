"""Image ids, and how the names in a table find their files."""

import collections
import itertools
import os
import re
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jaxlesion.data.formats import IMAGE_SUFFIXES

_ISIC_ID = re.compile(r"isic(_\d+(?:_downsampled)?)", re.IGNORECASE)
_WHOLE_NUMBER = re.compile(r"0*(\d+)(?:\.0+)?")
# Ids become paths under an output folder, which these parts would lead out of.
_NO_FOLDER = re.compile(r"\.{0,2}|\w:")


class Name(NamedTuple):
    folders: tuple[str, ...]
    stem: str
    suffix: str


def parse_name(text: str) -> Name:
    # A file's name may hold bytes that are not text, and that no table could hold.
    text = text.encode(errors="xmlcharrefreplace").decode()
    # macOS stores accents in file names as separate characters.
    *folders, name = unicodedata.normalize("NFC", text).strip().replace("\\", "/").split("/")
    stem, suffix = os.path.splitext(name)
    if suffix.lower() not in IMAGE_SUFFIXES:
        stem, suffix = name, ""
    if match := _ISIC_ID.fullmatch(stem):
        stem = f"ISIC{match[1].lower()}"
    return Name(tuple(part for part in folders if not _NO_FOLDER.fullmatch(part)), stem, suffix.lower())


def image_id(text: str) -> str:
    """`images/isic_0024306.JPG` -> `ISIC_0024306`. Ids that are not the ISIC Archive's keep their case."""
    return parse_name(text).stem


def plain_number(text: str) -> str:
    """`007` and `7.0` -> `7`, as a spreadsheet may write any of them for the others."""
    match = _WHOLE_NUMBER.fullmatch(text)
    return match[1] if match else text


def distinct_ids(paths: Iterable[str]) -> dict[str, str]:
    """Each path's id: its `image_id`, with as many folders, and the extension, as tell it from the others."""
    namesakes: dict[str, dict[str, Name]] = collections.defaultdict(dict)
    for path in paths:
        name = parse_name(path)
        namesakes[name.stem][path] = name
    ids: dict[str, str] = {}
    for names in namesakes.values():
        distinct, deepest = len(set(names.values())), max(len(name.folders) for name in names.values())
        for with_suffix, depth in itertools.product((False, True), range(deepest + 1)):
            short = {
                path: "/".join((*name.folders, name.stem)[-depth - 1 :]) + name.suffix * with_suffix
                for path, name in names.items()
            }
            if len(set(short.values())) == distinct:
                break
        ids |= short
    return ids


class Index:
    """Known images, given as each path's id. Several paths may share an id."""

    def __init__(self, ids: Mapping[str, str]) -> None:
        self._alike: dict[str, list[tuple[Name, str]]] = collections.defaultdict(list)
        for path, image in ids.items():
            name = parse_name(path)
            self._alike[_loose(name)].append((name, image))

    def match(self, texts: Iterable[str]) -> dict[str, list[str]]:
        """The images that each text fits best: none, one, or several if it is ambiguous.

        Letter case, leading zeros, the extension and the folders only choose among images that are otherwise
        named alike. An image that one text fits closely is not also given to a text that differs from it.
        """
        found, claims = {}, collections.defaultdict(list)
        for text in set(texts):
            name = parse_name(text)
            fits = [(_fit(name, known), image) for known, image in self._alike.get(_loose(name), ())]
            best = max((fit for fit, _ in fits), default=(0, False, False))
            found[text] = sorted({image for fit, image in fits if fit == best})
            if len(found[text]) == 1:
                claims[found[text][0]].append((best, name, text))
        for rivals in claims.values():
            (folders, spelled, _), *_ = max(rivals)
            for (own_folders, own_spelled, _), name, text in rivals:
                if own_folders < min(folders, len(name.folders)) or own_spelled < spelled:
                    found[text] = []
        return found


def _loose(name: Name) -> str:
    return plain_number(name.stem).casefold()


def _fit(given: Name, known: Name) -> tuple[int, bool, bool]:
    """How many of the last folders agree, and whether the spelling and the extension do."""
    pairs = zip(reversed(given.folders), reversed(known.folders), strict=False)
    folders = sum(
        1 for _ in itertools.takewhile(lambda pair: pair[0].casefold() == pair[1].casefold(), pairs)
    )
    return folders, given.stem == known.stem, given.suffix != "" and given.suffix == known.suffix
