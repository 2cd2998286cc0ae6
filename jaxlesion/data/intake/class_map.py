"""Which classes are one: by their names, or by `data.class_map`."""

import difflib
import re
from collections.abc import Mapping, Sequence

from jaxlesion.data.intake.classes import class_key
from jaxlesion.data.intake.diagnoses import HAM_TERMS, is_no_class, meaning, term
from jaxlesion.errors import InputError

ClassMap = str | Mapping[str, str]
_REST = "*"
# One letter in seven may be mistyped.
_ALIKE = 0.85


def matching(name: str, classes: Sequence[str]) -> str | None:
    """The class of that name, or of another name for that diagnosis, or HAM10000's class that holds it."""
    for key in (class_key, meaning):
        if found := [own for own in classes if key(own) == key(name)]:
            return found[0]
    return own if (own := HAM_TERMS.get(term(name))) in classes else None


def renaming(given: ClassMap, classes: Sequence[str], *, strict: bool = True) -> dict[str, str]:
    """Each class's new name. One that the map does not name keeps its own, unless the map has `*`.

    >>> renaming("mel|BCC=malignant; *=benign", ["MEL", "NV", "BCC"])
    {'MEL': 'malignant', 'NV': 'benign', 'BCC': 'malignant'}
    """
    named: dict[str, str] = {}
    spelled: dict[str, str] = {}
    pairs = [(old, spelled.setdefault(class_key(new), new)) for old, new in _pairs(given)]
    for old, new in pairs:
        found = [own for own in classes if matching(own, [old])] if old != _REST else [old]
        if strict and not found:
            known = ", ".join(dict.fromkeys(classes))
            raise InputError(f"config.data.class_map names {old!r}. The classes are {known}.")
        for own in found:
            if named.setdefault(own, new) != new:
                raise InputError(f"config.data.class_map makes {own} both {named[own]} and {new}.")

    def renamed(own: str) -> str:
        if new := named.get(own) or spelled.get(class_key(own)):
            return new
        if _REST not in named or is_no_class(own):  # What stands for no label is never one of the rest.
            return own
        for old, new in (*pairs, *named.items()):
            if named[_REST] not in (own, new) and _resembles(own, old):
                raise InputError(
                    f"config.data.class_map would count {own!r} as {named[_REST]}, but {old!r} as {new}. "
                    "Correct that label, or name it in the map."
                )
        return named[_REST]

    return {own: renamed(own) for own in classes}


def _resembles(name: str, other: str) -> bool:
    """Whether it may be a subtype of the other, or a slip in typing it."""
    ours, theirs = (re.sub(r"\d", "", term(own)) for own in (name, other))
    words = [name, *re.findall(r"\w+", name)]
    return (
        any(matching(word, [other]) or matching(word, [meaning(other)]) for word in words)
        or term(name) == term(other) != ""
        or (ours != theirs and difflib.SequenceMatcher(None, ours, theirs).ratio() >= _ALIKE)
    )


def _pairs(given: ClassMap) -> list[tuple[str, str]]:
    if isinstance(given, str):
        pairs = [part.rpartition("=")[::2] for part in given.split(";") if part.strip()]
    else:
        pairs = list(given.items())
    if not all(old.strip() and new.strip() and "|" not in new for old, new in pairs):
        raise InputError(f'config.data.class_map is {given!r}. Write it like "MEL|BCC=malignant; *=benign".')
    return [(old.strip(), new.strip()) for olds, new in pairs for old in olds.split("|")]
