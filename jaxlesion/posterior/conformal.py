"""Thresholds that a new lesion's score reaches with a guaranteed chance: split conformal prediction."""

import numpy as np


def fewest_lesions(level: float) -> int:
    """How many lesions it takes to guarantee that a threshold is reached this often.

    >>> fewest_lesions(0.9), fewest_lesions(0.95)
    (9, 19)
    """
    return int(np.ceil(round(1 / (1 - level), 9))) - 1


def conformal_threshold(scores: np.ndarray, weights: np.ndarray, level: float) -> float | None:
    """A value that a new lesion's score reaches with a chance of at least `level`. None if there are too few.

    That is split conformal prediction's order statistic. Lesions that are photographed often tend to be the
    hard ones, so it is lowered, if need be, until it also holds with each lesion counted `weights` times.
    """
    if len(scores) < fewest_lesions(level):
        return None
    order = np.argsort(scores)

    def rank(counts: np.ndarray) -> int:
        # What lies below each score, and the new lesion itself.
        missed = (np.cumsum(counts) - counts + counts.mean()) / (counts.sum() + counts.mean())
        return int(np.sum(missed <= 1 - level + 1e-9)) - 1

    return float(scores[order[min(rank(np.ones(len(order))), rank(weights[order]))]])
