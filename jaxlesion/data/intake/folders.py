"""Classes that are given by the folders in which images lie."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake.classes import in_order, spellings
from jaxlesion.data.intake.given import part_named
from jaxlesion.data.intake.labels import Labels

# Folders that differ only in a number are batches, patients or years, unless the rest says otherwise.
_NUMBERED_CLASS = re.compile(r"(class|label|grade|type|stage|category)?[\W_]*\d{1,2}", re.IGNORECASE)


def folder_labels(root: Path, files: Sequence[ImageFile]) -> Labels | None:
    """The first folder that differs between images, train and test folders aside, is the class.

    The rows have a `place` too. None if there are not two such folders.
    """
    paths = [[name for name in file.folders(root) if not part_named(name)] for file in files]
    depth = 0
    while len(found := {path[depth] for path in paths if path[depth:]}) == 1:
        depth += 1
    numbered = len({re.sub(r"\d+", "", name.casefold()) for name in found}) == 1
    if not found or (numbered and not all(map(_NUMBERED_CLASS.fullmatch, found))):
        return None
    rows = pd.DataFrame(
        [
            {"image": file.id, "label": path[depth], "lesion": "", "place": os.path.dirname(str(file))}
            for file, path in zip(files, paths, strict=True)
            if path[depth:]
        ]
    )
    rows["label"] = rows["label"].map(spellings(rows["label"]))
    # No line of any table.
    return Labels("folders", in_order(rows["label"]), rows.set_axis([0] * len(rows)))
