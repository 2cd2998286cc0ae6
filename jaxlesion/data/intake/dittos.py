"""Ids that are written once for several rows, as merged cells are when a workbook is saved as CSV."""

from collections.abc import Mapping, Sequence

import pandas as pd

from jaxlesion.data.intake.columns import as_written, cells
from jaxlesion.data.intake.diagnoses import term
from jaxlesion.data.intake.labels import Listing
from jaxlesion.data.intake.layouts import layout_of

# By their letters, so that a quotation mark counts as a blank does.
_DITTOS = ("", "ditto", "do", "idem", "same", "asabove", "sameasabove", "seeabove")
_FEWEST_IDS = 4


def unfilled_ids(listing: Listing, used: Mapping[str, Sequence[str]], rows: pd.DataFrame) -> dict[str, str]:
    """By role, a question about blanks that seem to stand for the id above them.

    `rows` has each image's `label` and `group`.
    """
    table, questions = listing.table, {}
    layout = layout_of(table, listing.place)
    if listing.lines is not None or (layout and layout.label):
        return {}
    for role in filter(used.__contains__, ("patient", "lesion")):
        typed = table[used[role][0]]
        # A dash or a question mark says outright that the id is not known.
        blank = typed.map(term).isin(_DITTOS) & ~typed.isin(("-", "?"))
        blocks = (~blank).cumsum()
        heads_blanks = blank.groupby(blocks).any()
        written = listing.ids[["patient", role]][~blank]
        if len(written) < _FEWEST_IDS or blank.iloc[0] or written.duplicated().any():
            continue
        labels, groups = (listing.images.map(rows[name]) for name in ("label", "group"))
        constant = [cells(table, "sex", listing.named).str.lower(), *[labels] * (role == "lesion")]
        is_plausible = heads_blanks.mean() >= 1 / 3 and not any(_varies(own, blocks) for own in constant)
        if is_plausible and _varies(groups, blocks):
            name = as_written(table, used[role])[0]
            questions[role] = (
                f"{listing.place}, line {blank.idxmax()}: {name} is written once and then left out, in "
                f"{blank.sum():,} rows, as when merged cells are saved as CSV. If those rows are of the "
                f"{role} above, fill it in, or else the split leaks. If theirs is not known, say so with "
                f'--config.columns.{role}="{name}".'
            )
    return questions


def _varies(values: pd.Series, blocks: pd.Series) -> bool:
    return bool((values.mask(values == "").groupby(blocks).nunique() > 1).any())
