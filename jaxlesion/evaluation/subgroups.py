"""A method's metrics by sex, age and site."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlesion.evaluation.intervals import evaluate

_AGES = {"under 30": 0, "30 to 44": 30, "45 to 59": 45, "60 to 74": 60, "75 and over": 75}
# Rarer values than these many, such as sites in free text, are counted together.
_MOST_VALUES = 15
_KEPT = ("balanced_accuracy", "accuracy", "macro_auc")


def subgroups(
    metadata: pd.DataFrame,
    labels: np.ndarray,
    scores: np.ndarray,
    groups: np.ndarray,
    classes: Sequence[str],
    resamples: int,
) -> list[dict[str, Any]]:
    """A row for each value of each of the `metadata` that any image has."""
    rows = []
    for by in ("sex", "age", "site"):
        if metadata[by].isna().all():
            continue
        if by == "age":
            values = pd.cut(metadata[by], [*_AGES.values(), np.inf], right=False, labels=list(_AGES))
            order = list(_AGES)
        else:
            order = sorted(metadata[by].dropna().unique(), key=lambda v: (-(metadata[by] == v).sum(), v))
            order = order[:_MOST_VALUES]
            values = metadata[by].where(metadata[by].isin(order) | metadata[by].isna(), "other")
        values = values.astype(object).fillna("unknown")
        for value in dict.fromkeys([*order, "other", "unknown"]):
            if not (own := (values == value).to_numpy()).any():
                continue
            result = evaluate(labels[own], {"": scores[own]}, groups[own], classes, resamples=resamples)[""]
            rows.append(
                {
                    "by": by,
                    "value": value,
                    "classes": len(set(labels[own])),
                    **{name: result[name] for name in ("images", "lesions", *_KEPT)},
                    "intervals": {name: result["intervals"][name] for name in _KEPT},
                }
            )
    return rows
