"""Lesion and patient ids that stand for "not known", and would join strangers if taken at their word."""

import re

import pandas as pd

from jaxlesion.data.intake.diagnoses import term

# Of a value's letters and digits, so that a dash or a question mark is the empty text.
_NOT_KNOWN = re.compile(
    "|na|nan|null|none|nil|unk|missing|no(id|data)|not(known|available|applicable|recorded|given|provided)|"
    "(un|not)(known|specified|defined|assigned|identified)|tb[acd]|todo|pending|anon|anonym(ous|i[sz]ed)|"
    "redacted|blank|empty"
)
# Codes such as 0, -1, 9999 and PAT_000, or words. Any of them may also be a real id.
_SUSPECT = re.compile(r"\D*(0*|9{2,}|1{4,})|-\d+")
# How many times the size of the largest other group, or the usual gap between ids, makes one stand out.
_OVERSIZE, _FAR = 2, 10


def placeholders(ids: pd.Series, within: pd.Series | None = None) -> list[str]:
    """The values of `ids` that are no ids. `within` is each row's patient, if they are lesions.

    A code counts as an id if it belongs to the series of the others, as patient 0 does before patient 1.
    Taking a placeholder for an id costs little then, whereas the opposite mistake would leak.
    """
    given = pd.DataFrame({"id": ids, "within": "" if within is None else within})[ids != ""]
    sizes = given.value_counts().groupby("id").max()
    words = {value for value in sizes.index if _NOT_KNOWN.fullmatch(term(value))}
    suspects = {value for value in sizes.index if _SUSPECT.fullmatch(value)} - words
    others = sizes.drop([*words, *suspects])
    if others.empty:
        # Every id is a name or the like.
        return sorted(words | {value for value in suspects if re.fullmatch(r"-\d+|0|9{3,}|X{2,}", value)})
    numbers = pd.to_numeric(others.index.to_series(), errors="coerce").dropna()

    def stands_out(value: str) -> bool:
        if sizes[value] > _OVERSIZE * others.max() and (len(others) > len(suspects) or value[-1].isdigit()):
            return True
        if not re.fullmatch(r"-?\d+", value):
            return bool(re.fullmatch("X{2,}", value))
        if value.startswith("-") or numbers.empty:
            return True
        usual_gap = (numbers.max() - numbers.min() + 1) / len(numbers)
        return (numbers - float(value)).abs().min() > _FAR * usual_gap

    return sorted(words | set(filter(stands_out, suspects)))
