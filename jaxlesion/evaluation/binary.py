"""The positive class against the rest: diagnostic accuracy, calibration and net benefit, with intervals.

`truth` and `called` are bool `[N]`, `risk` is the positive class's probability, and `weights` are `[B, N]`.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from scipy import special

from jaxlesion.evaluation.bootstrap import Bootstrap
from jaxlesion.evaluation.intervals import Estimate, evaluate

_THRESHOLDS = np.arange(1, 31) / 50
_RECALLS = 40
_MOST_BINS, _BIN_CASES = 10, 30
_NEWTON_STEPS, _TOLERANCE = 50, 1e-7
_LEAST_RISK = 1e-9


def assess(
    truth: np.ndarray,
    risk: np.ndarray,
    called: Mapping[str, np.ndarray],
    groups: np.ndarray,
    resamples: int,
    *,
    curves: bool = False,
) -> dict[str, Any]:
    """`called` is by decision. docs/metrics.md gives the keys."""
    bootstrap, scores = Bootstrap(groups, resamples), np.column_stack([-risk, risk])
    ranked = evaluate(truth.astype(int), {"": scores}, groups, ("0", "1"), resamples=resamples)[""]
    found: dict[str, Any] = {
        "cases": len(truth),
        "positives": int(truth.sum()),
        "auc": {"value": ranked["macro_auc"], "interval": ranked["intervals"]["macro_auc"]},
        "average_precision": bootstrap.of(lambda w: average_precision(truth, risk, w)).summary(),
        "calibration_slope": bootstrap.of(lambda w: calibration_slope(truth, risk, w)).summary(),
        "calibration_intercept": bootstrap.of(lambda w: calibration_intercept(truth, risk, w)).summary(),
        "decisions": {
            name: {key: own.summary() for key, own in accuracy(bootstrap, truth, calls).items()}
            for name, calls in called.items()
        },
    }
    if curves:
        found["curves"] = {
            "calibration": _calibration_curve(bootstrap, truth, risk),
            "precision_recall": _precision_recall(bootstrap, truth, risk),
            "decision": _decision_curve(bootstrap, truth, risk),
        }
    return found


def accuracy(bootstrap: Bootstrap, truth: np.ndarray, called: np.ndarray) -> dict[str, Estimate]:
    found, cleared = bootstrap.share(called, truth), bootstrap.share(~called, ~truth)
    with np.errstate(divide="ignore", invalid="ignore"):
        positive = [a / (1 - b) for a, b in zip(found, cleared, strict=True)]
        value, high, low = ((1 - a) / b for a, b in zip(found, cleared, strict=True))
    return {
        "sensitivity": found,
        "specificity": cleared,
        "ppv": bootstrap.share(truth, called),
        "npv": bootstrap.share(~truth, ~called),
        "positive_likelihood_ratio": Estimate(*positive),
        "negative_likelihood_ratio": Estimate(value, low, high),
    }


def average_precision(truth: np.ndarray, risk: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The mean, over the positives, of the precision among all that score as high."""
    order = np.argsort(-risk, kind="stable")
    last_tied = np.searchsorted(-risk[order], -risk[truth], "right") - 1
    hits, calls = (own[:, order].cumsum(1)[:, last_tied] for own in (weights * truth, weights))
    return (weights[:, truth] * hits / calls).sum(1) / (weights[:, truth].sum(1) if truth.any() else np.nan)


def calibration_slope(truth: np.ndarray, risk: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Of a logistic regression on the risk's logit. It is undefined if the risk parts the classes fully."""
    logit = _logit(risk)
    if not all(logit[a].max(initial=-np.inf) > logit[~a].min(initial=np.inf) for a in (truth, ~truth)):
        return np.full(len(weights), np.nan)
    return _logistic(truth, np.column_stack([logit, np.ones(len(logit))]), 0.0, weights)


def calibration_intercept(truth: np.ndarray, risk: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """With the slope held at 1: calibration in the large. Above 0, the risks are too low."""
    if truth.all() or not truth.any():
        return np.full(len(weights), np.nan)
    return _logistic(truth, np.ones((len(risk), 1)), _logit(risk), weights)


def net_benefit(truth: np.ndarray, called: np.ndarray, at: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """`[B, M]` for `called` `[N, M]`: true positives, less false ones weighed by each threshold's odds."""
    worth = called * np.where(truth[:, None], 1, -at / (1 - at))
    return weights @ worth / weights.sum(1, keepdims=True)


def _logit(risk: np.ndarray) -> np.ndarray:
    return special.logit(risk.astype(float).clip(_LEAST_RISK, 1 - _LEAST_RISK))


def _logistic(truth: np.ndarray, design: np.ndarray, offset: Any, weights: np.ndarray) -> np.ndarray:
    """The first coefficient for each row of `weights`, by Newton's method. NaN where that does not settle."""
    fitted = np.zeros((len(weights), size := design.shape[1]))
    products = (design[:, :, None] * design[:, None]).reshape(len(design), -1)
    for _ in range(_NEWTON_STEPS):
        p = special.expit(fitted @ design.T + offset)
        curvature = ((weights * p * (1 - p)) @ products).reshape(-1, size, size) + 1e-12 * np.eye(size)
        step = np.linalg.solve(curvature, ((weights * (truth - p)) @ design)[..., None])[..., 0]
        length = np.abs(step).max(1, keepdims=True)
        fitted += step / np.maximum(length, 1)  # A full step from far away can overshoot.
        if length.max() < _TOLERANCE:
            break
    return np.where(length[:, 0] < _TOLERANCE, fitted[:, 0], np.nan)


def _points(estimate: Estimate, **columns: np.ndarray) -> list[dict[str, Any]]:
    return [
        {name: own[number].item() for name, own in columns.items()} | point.summary()
        for number, point in enumerate(estimate.unstacked())
    ]


def _calibration_curve(bootstrap: Bootstrap, truth: np.ndarray, risk: np.ndarray) -> list[dict[str, Any]]:
    """The share of positives in bins of equally many cases."""
    count = min(max(len(risk) // _BIN_CASES, 2), _MOST_BINS)
    bins = np.searchsorted(np.quantile(risk, np.arange(1, count) / count), risk)
    inside = bins[:, None] == np.unique(bins)
    return _points(bootstrap.share(truth[:, None], inside), risk=risk @ inside / inside.sum(0))


def _precision_recall(bootstrap: Bootstrap, truth: np.ndarray, risk: np.ndarray) -> list[dict[str, Any]]:
    if not truth.any():
        return []
    thresholds = np.unique(np.quantile(risk[truth], np.linspace(0, 1, _RECALLS), method="nearest"))[::-1]
    called = risk[:, None] >= thresholds
    return _points(bootstrap.share(truth[:, None], called), recall=called[truth].mean(0))


def _decision_curve(bootstrap: Bootstrap, truth: np.ndarray, risk: np.ndarray) -> list[dict[str, Any]]:
    called = risk[:, None] >= _THRESHOLDS
    everyone = net_benefit(truth, np.ones_like(called), _THRESHOLDS, np.ones((1, len(truth))))[0]
    benefit = bootstrap.of(lambda weights: net_benefit(truth, called, _THRESHOLDS, weights))
    return _points(benefit, threshold=_THRESHOLDS, treat_all=everyone)
