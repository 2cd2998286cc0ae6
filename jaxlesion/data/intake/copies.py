"""Augmented and renamed copies, known by their file names."""

import collections
import re
from collections.abc import Sequence

import pandas as pd

from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake.ids import parse_name

_CHANGE = (
    r"(aug|augmented|augmentation|copy|kopie|copie|copia|[hv]?flip(ped)?(_?(h|v|lr|ud))?|mirror(ed)?|"
    r"rot|rotated?|rotation|crop(ped)?|zoom(ed)?|blur(red)?|noise|noisy|bright(ness)?|contrast|shear(ed)?|"
    r"resized|downsampled|edited|orig|original)"
)
_EXTENSION = "(jpe?g|png|bmp|tiff?|webp)"
_ADDED = re.compile(
    "|".join(
        (
            rf"(_{_EXTENSION})*\.rf\.[0-9a-z]+$",  # Roboflow
            rf"^.*_original_(?=.*\.{_EXTENSION}_)|\.{_EXTENSION}_[0-9a-f-]{{36}}$",  # Augmentor
            rf"[-_ .]+{_CHANGE}([-_ ]*\(?\d+\)?)*$",
            rf"^(copy of |{_CHANGE}(\d+|[-_]\d+(?=[-_]))?[-_])",
        )
    )
)
# `IMG_7 (1)` is a second save of `IMG_7`, whereas `nevus (1)` to `nevus (80)` were renamed in one go.
_SAVED_AGAIN = re.compile(r"(.*\d) ?\(\d\)")


def sources(files: Sequence[ImageFile], labels: Sequence[str]) -> pd.DataFrame:
    """`image` and `source`, for the files whose names say that they come from one photograph.

    Each class, or each folder, may number its files from 1. So a source is of one class, and an original in
    the copy's own folder is preferred to namesakes elsewhere.
    """
    names = [parse_name(str(file)) for file in files]
    stems = [name.stem.casefold() for name in names]
    beside = {(name.folders, stem) for name, stem in zip(names, stems, strict=True)}
    families = collections.defaultdict(list)
    for file, name, stem, label in zip(files, names, stems, labels, strict=True):
        source = _source(stem)
        if (again := _SAVED_AGAIN.fullmatch(source)) and (name.folders, again[1]) in beside:
            source = again[1]
        families[label, source].append((file.id, name.folders, source != stem))
    rows = []
    for (label, source), family in families.items():
        if family[1:] and any(is_copy for *_, is_copy in family):
            originals = {folders for _, folders, is_copy in family if not is_copy}
            apart = all(folders in originals for _, folders, _ in family)
            rows += [(image, f"{label}/{folders if apart else ''}/{source}") for image, folders, _ in family]
    return pd.DataFrame(rows, columns=["image", "source"], dtype=str)


def _source(stem: str) -> str:
    while (shorter := _ADDED.sub("", stem)) and shorter != stem:
        stem = shorter
    return stem
