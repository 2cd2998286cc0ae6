"""Metrics of a classifier: AUC from its scores, and all the rest from one confusion table.

Axes: N images, K classes, and any leading axes (`...`), such as the resamples of a bootstrap.
A value that is undefined, because it would divide by zero, is NaN.
"""

import dataclasses
import math
from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

UNDECIDED = -1


def top_class(scores: ArrayLike) -> np.ndarray:
    """The argmax of `scores` [..., K], or `UNDECIDED` at a tie, which ISIC's scorer counts as wrong."""
    scores = np.asarray(scores)
    best = scores == scores.max(-1, keepdims=True)
    return np.where(best.sum(-1) == 1, best.argmax(-1), UNDECIDED)


def confusion(
    labels: ArrayLike, decisions: ArrayLike, classes: int, weights: ArrayLike | None = None
) -> np.ndarray:
    """Summed weights [..., K, K + 1]: true class by decided class, the last column for `UNDECIDED`.

    `labels`, `decisions` and `weights` broadcast to [..., N].

    >>> confusion([0, 0, 1], [0, 1, UNDECIDED], 2).tolist()
    [[1.0, 1.0, 0.0], [0.0, 0.0, 1.0]]
    """
    labels, decisions = np.asarray(labels, np.intp), np.asarray(decisions, np.intp)
    if ((labels < 0) | (labels >= classes) | (decisions < UNDECIDED) | (decisions >= classes)).any():
        raise ValueError(f"Labels and decisions must be indices of the {classes} classes.")
    cells = labels * (classes + 1) + decisions % (classes + 1)
    cells, weights = np.broadcast_arrays(cells, np.asarray(1.0 if weights is None else weights, float))
    leading, size = cells.shape[:-1], classes * (classes + 1)
    tables = np.arange(math.prod(leading)).reshape(*leading, 1)
    totals = np.bincount((tables * size + cells).ravel(), weights.ravel(), tables.size * size)
    return totals.reshape(*leading, classes, classes + 1)


def accuracy(table: np.ndarray) -> np.ndarray:
    """The share [...] of images that are decided rightly."""
    return _ratio(np.trace(table, axis1=-2, axis2=-1), table.sum((-2, -1)))


def balanced_accuracy(table: np.ndarray) -> np.ndarray:
    """The mean sensitivity [...] of the classes that have images."""
    return _mean(per_class(table)["sensitivity"], table.sum(-1) > 0)


def per_class(table: np.ndarray) -> dict[str, np.ndarray]:
    """Sensitivity, specificity, precision, F1 and MCC [..., K] of each class against the rest."""
    hits = np.diagonal(table, axis1=-2, axis2=-1)
    positive, called = _margins(table)
    negative = positive.sum(-1, keepdims=True) - positive
    uncalled = table.sum(-2).sum(-1, keepdims=True) - called
    false_alarms = called - hits
    return {
        "sensitivity": _ratio(hits, positive),
        "specificity": _ratio(negative - false_alarms, negative),
        "precision": _ratio(hits, called),
        "f1": _ratio(2 * hits, positive + called),
        "mcc": _ratio(
            hits * negative - false_alarms * positive, np.sqrt(positive * negative * called * uncalled)
        ),
    }


def macro(table: np.ndarray, values: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Unweighted means [...] of the per-class `values` [..., K], over the classes that have images.

    A class that is never predicted has no precision and no MCC. It counts as 0, since leaving it out
    would reward giving up on a hard class. As in scikit-learn, a class without images that is predicted
    all the same adds a 0 to precision and F1.
    """
    positive, called = _margins(table)
    return {
        name: _mean(
            np.nan_to_num(value) if name in ("precision", "mcc") else value,
            positive + called > 0 if name in ("precision", "f1") else positive > 0,
        )
        for name, value in values.items()
    }


@dataclasses.dataclass(frozen=True)
class Ranking:
    """Where one class's images stand among the rest. Sorted once, it serves any weights."""

    positives: np.ndarray  # the rows of the class
    negatives: np.ndarray  # the other rows, by rising score
    below: np.ndarray  # for each positive, how many negatives score lower
    not_above: np.ndarray  # and how many score lower or the same


def rank(labels: np.ndarray, scores: np.ndarray) -> list[Ranking]:
    """Each class's ranking under `scores` [N, K]."""
    rankings = []
    for k, column in enumerate(scores.T):
        order = np.argsort(column, kind="stable")
        positives, negatives = order[labels[order] == k], order[labels[order] != k]
        below = np.searchsorted(column[negatives], column[positives], "left")
        not_above = np.searchsorted(column[negatives], column[positives], "right")
        rankings.append(Ranking(positives, negatives, below, not_above))
    return rankings


def auc(rankings: list[Ranking], weights: np.ndarray) -> np.ndarray:
    """For each class [..., K], the chance that its image outscores another class's, a tie counting half.

    That is the area under the ROC curve, with the images weighted by `weights` [..., N].
    """
    areas = []
    for ranking in rankings:
        lowest = np.zeros((*weights.shape[:-1], len(ranking.negatives) + 1))
        np.cumsum(weights.take(ranking.negatives, -1), -1, out=lowest[..., 1:])
        beaten = (lowest.take(ranking.below, -1) + lowest.take(ranking.not_above, -1)) / 2
        positive = weights.take(ranking.positives, -1)
        areas.append(_ratio((positive * beaten).sum(-1), positive.sum(-1) * lowest[..., -1]))
    return np.stack(areas, -1)


def _margins(table: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How much truly is each class, and how much is called it."""
    return table.sum(-1), table.sum(-2)[..., : table.shape[-2]]


def _mean(values: np.ndarray, counted: np.ndarray) -> np.ndarray:
    return _ratio(np.where(counted, values, 0).sum(-1), counted.sum(-1))


def _ratio(top: np.ndarray, bottom: np.ndarray) -> np.ndarray:
    return top / np.where(bottom > 0, bottom, np.nan)
