"""Whether probabilities, prediction sets and a threshold keep their promises on test images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy import special

BINS = 15


def calibration_error(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    """The expected calibration error of the most probable class, its equal bins, log loss and Brier score.

    >>> calibration_error(np.array([[0.75, 0.25]] * 4), np.array([0, 0, 1, 1]))["error"]
    0.25
    """
    top, right = probabilities.max(1), probabilities.argmax(1) == labels
    bins = np.clip(np.ceil(top * BINS).astype(int) - 1, 0, BINS - 1)
    truth = np.eye(probabilities.shape[1])[labels]
    return {
        "error": float(np.abs(np.bincount(bins, top - right)).sum() / len(labels)),
        "log_loss": float(-np.log((probabilities * truth).sum(1)).mean()),
        "brier": float(((probabilities - truth) ** 2).sum(1).mean()),
        "bins": [
            {"images": int(own.sum()), "confidence": top[own].mean(), "accuracy": right[own].mean()}
            for own in (bins == number for number in np.unique(bins))
        ],
    }


def share(hits: np.ndarray, lesions: np.ndarray) -> dict[str, Any]:
    """The share of images, with the Clopper-Pearson 95% interval for as many trials as there are lesions."""
    if not len(hits):
        return {"share": None, "interval": None, "images": 0}
    value, trials = float(hits.mean()), len(np.unique(lesions))

    def least(share: float) -> float:
        return float(special.betaincinv(share * trials, (1 - share) * trials + 1, 0.025)) if share else 0.0

    return {"share": value, "interval": [least(value), 1 - least(1 - value)], "images": len(hits)}


def coverage(
    sets: np.ndarray, labels: np.ndarray, lesions: np.ndarray, classes: Sequence[str]
) -> dict[str, Any]:
    """How often bool `[N, K]` sets hold the true class, and their mean size, overall and in each class."""
    covered, sizes = sets[np.arange(len(labels)), labels], sets.sum(1)

    def among(rows: np.ndarray) -> dict[str, Any]:
        return share(covered[rows], lesions[rows]) | {"size": sizes[rows].mean() if rows.any() else None}

    return among(labels >= 0) | {"per_class": {name: among(labels == k) for k, name in enumerate(classes)}}


def screening(over: np.ndarray, positive: np.ndarray, lesions: np.ndarray) -> dict[str, Any]:
    return {
        "sensitivity": share(over[positive], lesions[positive]),
        "specificity": share(~over[~positive], lesions[~positive]),
        "precision": share(positive[over], lesions[over]),
    }
