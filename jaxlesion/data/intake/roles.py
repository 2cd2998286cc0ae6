"""Which columns were used for what, and the questions that the others raise."""

import math
import re
from collections.abc import Mapping, Sequence

import pandas as pd

from jaxlesion.data.intake.columns import as_written, candidates, cells, find_columns, one_spelling
from jaxlesion.data.intake.given import split_columns
from jaxlesion.data.intake.labels import Listing
from jaxlesion.data.intake.placeholders import placeholders
from jaxlesion.errors import some

_ID_WORDS = re.compile(
    r"\b(u?u?id|pid|no|nr|num|number|code|ref|key|name|surname|initials|case|record|chart|accession|mrn|pt|"
    r"pat|person|individual|donor|client|participant|subject|mole|group)\b|patient|pa[cz]ient|nummer\b|#"
)
# Quantities, dates, and things that many patients share.
_OTHER_WORDS = re.compile(
    r"\b(age|mm|cm|px|pixels?|size|diameter|width|height|weight|area|thickness|depth|breslow|score|count|of|"
    r"bytes|date|time|year|month|week|days?|fold|icd|snomed|diagnosis|dx|class|label|type|zip|postal|"
    r"device|camera|model|reader|rater|doctor|clinician|dermatologist|photographer)\b"
)
_DATE = re.compile(r"(19|20)\d\d(\d{4})?|\d{1,4}[-/.]\d{1,2}([-/.]\d{1,4})?([ T].*)?")
_CODE = re.compile(r"\d{4,}|(?=.*\d)(?=.*[A-Z])[\w/-]+|\d{3,}(-\d+)+")
_DIMENSIONS = re.compile(r"\d+ ?(X\d*|MM|CM)")
# Fewer values than these are categories, whether or not the column's name hints at ids.
_FEWEST_NAMED, _FEWEST_UNNAMED = 4, 8


def used_columns(listing: Listing, labels: Sequence[str]) -> dict[str, list[str]]:
    """By role. `labels` are the columns that were read as labels."""
    table, named = listing.table, listing.named
    roles = {
        "image": [listing.column] if listing.lines is None else [],
        "label": list(labels),
        **{role: candidates(table, role, named)[:1] for role in ("lesion", "patient", "age", "sex", "site")},
        "split": split_columns(listing)[:1],
    }
    return {role: columns for role, columns in roles.items() if columns}


def unused_columns(listing: Listing, used: Mapping[str, Sequence[str]]) -> list[str]:
    return [column for column in listing.table if not any(column in own for own in used.values())]


def by_role(listings: Mapping[Listing, Mapping[str, Sequence[str]]]) -> dict[str, str | list[str]]:
    """Each role's column as it is written, or its several, from the first table that has the role."""
    found: dict[str, str | list[str]] = {}
    for listing, used in listings.items():
        for role, columns in used.items():
            names = as_written(listing.table, columns)
            found.setdefault(role, names if names[1:] else names[0])
    return found


def id_notes(listing: Listing, used: Mapping[str, Sequence[str]]) -> list[str]:
    """Names the ids that were taken for placeholders, and one that was not although it is so common."""
    notes = []
    for role in filter(used.__contains__, ("lesion", "patient")):
        column = f"{listing.place}: {as_written(listing.table, used[role])[0]}"
        if values := listing.placeholders[role]:
            notes.append(f"{column} {some(map(repr, values))} is taken to mean that the {role} is not known.")
        ids = listing.ids[role]
        sizes = ids[ids != ""].value_counts()
        dominates = len(sizes) > _FEWEST_NAMED and sizes.iloc[0] > max(len(ids) / 5, 5 * sizes.iloc[1])
        if dominates and (role == "patient" or "patient" not in used):
            notes.append(
                f"{column} {sizes.index[0]!r} has {sizes.iloc[0]:,} of the {len(ids):,} rows, which are kept "
                f"together. If it stands for a {role} that is not known, leave those cells blank."
            )
    return notes


def rival_columns(listing: Listing) -> list[str]:
    """A question for each of patient, age, sex and site that several columns give differently."""
    table, questions = listing.table, []
    for role in ("patient", "age", "sex", "site"):
        found = [name for name in candidates(table, role, listing.named) if (table[name] != "").any()]
        # ISIC gives the site in several forms, of which the first is the general one.
        if len(found) < 2 or all(name.startswith("anatom_site") for name in found):
            continue
        values = pd.DataFrame({name: one_spelling(cells(table, role, {role: [name]})) for name in found})
        first_lacks = ((values[found[0]] == "") & (values != "").any(axis=1)).any()
        values = values[(values != "").all(axis=1)].drop_duplicates()
        if first_lacks or len(values) > values.nunique().min():
            names = as_written(table, found)
            questions.append(
                f"{listing.place}: the columns {' and '.join(names)} could each be the {role}, and they "
                f"differ. Name one with {' or '.join(_setting(role, name) for name in names)}."
            )
    return questions


def repeated_ids(listing: Listing, unused: Sequence[str], groups: pd.Series) -> list[str]:
    """A question, if unused columns look like ids that join images which would otherwise be apart.

    `groups` is by image, for the images whose patient is not known.
    """
    table = listing.table
    own = listing.images.map(groups)
    if own.isna().all():
        return []
    found = []
    for column in sorted(
        set(unused) - set(find_columns(table, listing.named.get("ignore", ()))), key=unused.index
    ):
        name = as_written(table, [column])[0]
        words = re.sub(r"[^a-z#]+", " ", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
        if _OTHER_WORDS.search(words):
            continue
        values = one_spelling(cells(table, "patient", {"patient": [column]}))
        values = values[(values != "") & ~values.isin(placeholders(values))]
        joins = (own[values.index].groupby(values).nunique() > 1).any()
        if joins and _are_ids(values, hinted=bool(_ID_WORDS.search(words))):
            found.append(name)
    if not found:
        return []
    return [
        f"{listing.place}: {some(found, len(found))} {'hold' if found[1:] else 'holds'} what look like "
        "ids that several images share. If they are patients, a split that ignores them leaks. Keep them "
        f"together with {' or '.join(_setting('patient', name) for name in found)}, or say that they are "
        f"unrelated with {_setting('ignore', ','.join(found))}."
    ]


def _are_ids(values: pd.Series, *, hinted: bool) -> bool:
    distinct = pd.Series(values.unique(), dtype=object)
    if len(distinct) < max(_FEWEST_NAMED if hinted else _FEWEST_UNNAMED, math.sqrt(len(values)) / 2):
        return False
    if hinted:
        return True

    def mostly(pattern: re.Pattern[str]) -> bool:
        return distinct.map(pattern.fullmatch).notna().mean() > 0.8

    if mostly(_DATE) or mostly(_DIMENSIONS):
        return False
    if mostly(_CODE):
        return True
    # Small numbers are ids if they count up from the start, with hardly a gap.
    whole = pd.to_numeric(distinct[distinct.str.isdecimal()], errors="coerce")
    counts_up = len(whole) == len(distinct) > 10 and whole.max() - whole.min() < 1.1 * len(whole)
    return bool(counts_up and (whole.min() <= 1 or whole.min() >= 100))


def _setting(role: str, name: str) -> str:
    return f"--config.columns.{role}=" + (name if re.fullmatch(r"[\w,]+", name) else f'"{name}"')
