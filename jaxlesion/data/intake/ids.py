"""Image ids, and how the names in a table find their files."""

import collections
import itertools
import os
import re
import statistics
import unicodedata
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from jaxlesion.data.decoding.formats import IMAGE_SUFFIXES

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


class _Fit(NamedTuple):
    """How well a name fits a file: how many of the last folders agree, and what else does."""

    folders: int
    spelling: bool
    suffix: bool
    nearness: int


class Index:
    """Known images, given as each path's id. Several paths may share an id."""

    def __init__(self, ids: Mapping[str, str]) -> None:
        self._alike: dict[str, list[tuple[Name, str]]] = collections.defaultdict(list)
        for path, image in ids.items():
            name = parse_name(path)
            self._alike[_loose(name)].append((name, image))
        self._ids = frozenset(ids.values())

    def __contains__(self, image: str) -> bool:
        return image in self._ids

    def match(self, texts: Iterable[str], home: str = "", *, only_home: bool = False) -> dict[str, list[str]]:
        """The images that each text fits best: none, one, or several if it is ambiguous.

        Letter case, leading zeros, the extension and lying in the folder `home` only choose among images that
        are otherwise named alike. An image that one text fits closely is not also given to a text that
        differs from it. With `only_home`, the texts are paths from `home`, and name nothing outside it.
        """
        base = parse_name(f"{home}/_").folders
        found, chosen = {}, {}
        for text in set(texts):
            name = parse_name(text)
            fits = [
                (_fit(name, own, base, relative=only_home), own, image)
                for own, image in self._alike.get(_loose(name), ())
            ]
            if only_home and ".." not in text:
                fits = [fit for fit in fits if fit[0].nearness]
            best = max(fits, default=None)
            found[text] = sorted({image for fit, _, image in fits if best and fit == best[0]})
            if best:
                chosen[text] = best[0], name, best[1]
        for text in _in_other_folders(chosen):
            found[text] = []
        claims = collections.defaultdict(list)
        for text, images in found.items():
            if len(images) == 1:
                claims[images[0]].append(text)
        for rivals in claims.values():
            closest = max(chosen[text][0] for text in rivals)
            for text in rivals:
                fit, name, _ = chosen[text]
                if fit.folders < min(closest.folders, len(name.folders)) or fit.spelling < closest.spelling:
                    found[text] = []
        return found


def _loose(name: Name) -> str:
    return plain_number(name.stem).casefold()


def _fit(given: Name, known: Name, home: tuple[str, ...], *, relative: bool) -> _Fit:
    folders = 0
    for own, other in zip(reversed(given.folders), reversed(known.folders), strict=False):
        if own.casefold() != other.casefold():
            break
        folders += 1
    nearness = (known.folders[: len(home)] == home) + (relative and known.folders == home + given.folders)
    return _Fit(folders, given.stem == known.stem, given.suffix == known.suffix != "", nearness)


def _in_other_folders(chosen: Mapping[str, tuple[_Fit, Name, Name]]) -> list[str]:
    """The texts that name another folder than their file's, where the other texts show that folders count.

    Folders that agree with no file's are those of the machine on which the table was made.
    """
    depths = [fit.folders for fit, given, _ in chosen.values() if given.folders]
    if not any(depths):
        return []
    usual, deepest, strays = statistics.median_low(depths), max(depths), []
    for text, (fit, given, known) in chosen.items():
        if fit.folders < min(len(given.folders), len(known.folders), deepest):
            own, other = (re.sub(r"\d+", "", name.folders[-fit.folders - 1]) for name in (given, known))
            if fit.folders < usual or own == other:
                strays.append(text)
    return strays
