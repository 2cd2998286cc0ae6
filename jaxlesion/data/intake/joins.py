"""Tables with a row for each lesion or patient, spread over the images."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake.columns import Named, candidates, one_spelling
from jaxlesion.data.intake.labels import Listing

_KEYS = (["patient", "lesion"], ["lesion"], ["patient"])


def join(
    table: pd.DataFrame,
    place: str,
    named: Named,
    listings: Sequence[Listing],
    root: Path,
    files: Sequence[ImageFile],
) -> Listing | None:
    """A table with no image column, with each row repeated for each of its images. None if it has none.

    Its lesions or patients are looked up in the `listings`, or else among the names of folders and files.
    """
    roles = [role for role in ("lesion", "patient") if candidates(table, role, named)]
    if not roles:
        return None
    own = Listing(table, place, named, "", pd.Series("", table.index, dtype=str)).ids.drop(columns="image")
    own = own.assign(line=table.index)
    for keys in (keys for keys in _KEYS if set(keys) <= set(roles)):
        rows = own[(own[keys] != "").all(axis=1)]
        # A patient's rows that are about several lesions say nothing of any one image.
        if len(roles) > len(keys) and rows.drop_duplicates(roles).duplicated(keys).any():
            continue
        known = [listing.ids[["image", *keys]] for listing in listings]
        pairs = rows.merge(pd.concat(known).drop_duplicates()) if known else rows[:0]
        if pairs.empty and len(keys) == 1:
            pairs = rows.merge(_by_name(root, files, keys[0]))
        if len(pairs):
            spread = table.loc[pairs["line"]]
            column = candidates(table, keys[-1], named)[0]
            images = pairs["image"].rename(None)
            return Listing(spread.set_axis(pairs.index), place, named, column, images, pairs["line"])
    return None


def _by_name(root: Path, files: Sequence[ImageFile], role: str) -> pd.DataFrame:
    names = [(file.id, name) for file in files for name in (*file.folders(root), file.id)]
    rows = pd.DataFrame(names, columns=["image", role], dtype=str)
    return rows.assign(**{role: one_spelling(rows[role])}).drop_duplicates()
