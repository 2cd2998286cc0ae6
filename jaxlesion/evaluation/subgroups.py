"""A classifier's metrics in each group of images, and how the groups differ."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlesion.evaluation.bootstrap import Bootstrap
from jaxlesion.evaluation.intervals import evaluate

UNKNOWN = "unknown"
_AGES = {"under 30": 0, "30 to 44": 30, "45 to 59": 45, "60 to 74": 60, "75 and over": 75}
# Rarer values than these many, such as sites in free text, are counted together.
_MOST_VALUES = 15
_KEPT = ("balanced_accuracy", "accuracy", "macro_auc")


def categories(column: pd.Series) -> pd.Series:
    """As categories: ages in bands, and other values from the commonest down."""
    if column.name == "age":
        order = list(_AGES)
        values = pd.cut(column, [*_AGES.values(), np.inf], right=False, labels=order).astype(object)
    else:
        counts = column.value_counts()
        order = sorted(counts.index, key=lambda value: (-counts[value], value))[:_MOST_VALUES]
        values = column.astype(object).where(column.isin(order) | column.isna(), "other")
    kinds = pd.CategoricalDtype(list(dict.fromkeys([*order, "other", UNKNOWN])))
    return values.fillna(UNKNOWN).astype(kinds).cat.remove_unused_categories()


def subgroups(
    columns: pd.DataFrame,
    labels: np.ndarray,
    probabilities: np.ndarray,
    decided: np.ndarray,
    groups: np.ndarray,
    lesions: np.ndarray,
    classes: Sequence[str],
    positives: Sequence[int],
    resamples: int,
) -> list[dict[str, Any]]:
    """A row for each value of each of the `columns` that any image has. Each is compared with the largest."""
    rows, bootstrap = [], Bootstrap(groups, resamples)
    truth, called = np.isin(labels, positives), np.isin(decided, positives)
    shares = {"accuracy": (decided == labels, labels >= 0)}
    if positives:
        shares |= {"sensitivity": (called, truth), "specificity": (~called, ~truth)}
    for by in columns.dropna(axis=1, how="all"):
        values = categories(columns[by])
        inside = {value: (values == value).to_numpy() for value in values.cat.categories}
        each = {
            value: {name: bootstrap.share(hits, among & own) for name, (hits, among) in shares.items()}
            for value, own in inside.items()
        }
        largest = max(inside, key=lambda value: (value != UNKNOWN, inside[value].sum()))
        for value, own in inside.items():
            scores, decisions = {"": probabilities[own]}, {"": decided[own]}
            result = evaluate(
                labels[own], scores, groups[own], classes, resamples=resamples, decisions=decisions
            )[""]
            differences = {name: share.less(each[largest][name]) for name, share in each[value].items()}
            rows.append(
                {
                    "by": by,
                    "value": value,
                    "classes": len(set(labels[own])),
                    "images": result["images"],
                    "lesions": len(set(lesions[own])),
                    **{name: result[name] for name in _KEPT},
                    "intervals": {name: result["intervals"][name] for name in _KEPT},
                    **{name: share.summary() for name, share in each[value].items() if name not in _KEPT},
                    "against": largest,
                    "differences": {name: own.summary() for name, own in differences.items()},
                }
            )
    return rows
