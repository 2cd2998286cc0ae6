"""Every metric of several methods, with 95% intervals from one bootstrap over lesions.

Axes: N images, K classes, B resamples.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from jaxlesion.evaluation import metrics
from jaxlesion.evaluation.resampling import Resamples, resample

# Metric to values. The last axis of a per-class one is K.
Values = dict[str, np.ndarray]


class Estimate(NamedTuple):
    """A metric on the sample itself, and `[B, ...]` on the resamples for its lower and its upper bound."""

    value: np.ndarray
    low: np.ndarray
    high: np.ndarray

    def less(self, other: Estimate) -> Estimate:
        """Paired. On a pseudo-lesion, one method is right and the other is wrong."""
        if other is self:
            return Estimate(*(0 * own for own in self))
        return Estimate(self.value - other.value, self.low - other.high, self.high - other.low)

    def summary(self) -> dict[str, Any]:
        """Of one number, for JSON. What is undefined or infinite is None."""
        return {"value": _value(self), "interval": _interval(self)}

    def unstacked(self) -> list[Estimate]:
        return [Estimate(*own) for own in zip(self.value, self.low.T, self.high.T, strict=True)]


def evaluate(
    labels: ArrayLike,
    scores: Mapping[str, ArrayLike],
    groups: ArrayLike,
    classes: Sequence[str],
    *,
    against: str | None = None,
    resamples: int = 2000,
    seed: int = 0,
    weights: ArrayLike | None = None,
    decisions: Mapping[str, ArrayLike] | None = None,
    lesions: ArrayLike | None = None,
) -> dict[str, dict[str, Any]]:
    """Each method's metrics and intervals, ready for JSON. docs/metrics.md gives the keys.

    Args:
        labels: [N] indices into `classes`.
        scores: for each method, [N, K].
        groups: [N] lesion ids; the images of a lesion are resampled together.
        classes: the K names.
        against: a method of `scores`. Every method then has its paired `difference` from that one.
        resamples: the size of the bootstrap. With 0, every interval is None.
        seed: chooses the resamples, which are the same for every method.
        weights: [N], 1 by default. An image of weight 0 is as good as absent.
        decisions: [N] class indices, for the methods whose decision is not the argmax of their scores.
        lesions: [N] ids to count, where a group may hold several lesions.
    """
    labels = np.asarray(labels)
    weights = np.ones(len(labels)) if weights is None else np.asarray(weights, float)
    kept = weights > 0
    if not kept.any():
        raise ValueError("There is no image to evaluate.")
    lesions = np.asarray(groups if lesions is None else lesions)[kept]
    labels, groups, weights = labels[kept], np.asarray(groups)[kept], weights[kept]

    decided, rankings = {}, {}
    for method, given in scores.items():
        rows = np.asarray(given, float)
        if rows.shape != (len(kept), len(classes)) or not np.isfinite(rows).all():
            raise ValueError(f"The scores of {method} must be finite, of shape {len(kept), len(classes)}.")
        decided[method] = np.asarray((decisions or {}).get(method, metrics.top_class(rows)))[kept]
        rankings[method] = metrics.rank(labels, rows[kept])

    def measured(method: str, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        table = metrics.confusion(labels, decided[method], len(classes), weights)
        return table, metrics.auc(rankings[method], weights)

    chunks: dict[str, list[tuple[Values, Values]]] = {method: [] for method in scores}
    for drawn in resample(labels, groups, weights, classes, resamples, seed):
        for method, own in chunks.items():
            own.append(_bounds(*measured(method, drawn.weights), drawn))
    samples = {method: measured(method, weights) for method in scores}
    estimates = {
        method: {
            name: _joined(value, [(low[name], high[name]) for low, high in chunks[method]])
            for name, value in (_overall(*sample) | _per_class(*sample)).items()
        }
        for method, sample in samples.items()
    }

    results = {}
    for method, found in estimates.items():
        result: dict[str, Any] = _laid_out(found, classes) | _counts(samples[method][0]) | _sizes(lesions)
        for k, name in enumerate(classes):
            result["per_class"][name] |= _sizes(lesions[labels == k])
        if against is not None:
            paired = {name: value.less(estimates[against][name]) for name, value in found.items()}
            result["difference"] = {"against": against} | _laid_out(paired, classes)
        results[method] = result | {"classes": list(classes), "resamples": resamples}
    return results


def differences(
    labels: np.ndarray,
    decisions: Mapping[str, np.ndarray],
    pairs: Sequence[tuple[str, str]],
    groups: np.ndarray,
    classes: Sequence[str],
    resamples: int,
) -> list[dict[str, Any]]:
    """For each pair, the first's accuracy and balanced accuracy less the second's, as in `evaluate`."""

    def both(table: np.ndarray) -> np.ndarray:
        return np.stack([metrics.accuracy(table), metrics.balanced_accuracy(table)], -1)

    chunks: dict[str, list] = {method: [] for method in decisions}
    for drawn in resample(labels, groups, np.ones(len(labels)), classes, resamples, 0):
        for method, own in chunks.items():
            table = metrics.confusion(labels, decisions[method], len(classes), drawn.weights)
            own.append((both(table + drawn.shared), both(table + _righted(drawn.shared))))
    found = {
        method: _joined(both(metrics.confusion(labels, own, len(classes))), chunks[method])
        for method, own in decisions.items()
    }
    each = (found[first].less(found[second]).unstacked() for first, second in pairs)
    return [
        {"accuracy": plain.summary(), "balanced_accuracy": balanced.summary()} for plain, balanced in each
    ]


def means(
    values: Mapping[str, np.ndarray],
    labels: np.ndarray,
    groups: np.ndarray,
    classes: Sequence[str],
    resamples: int,
) -> dict[str, Any]:
    """The mean of each `[N]` of `values`, which lie in [0, 1], with `intervals` as `evaluate` draws them."""
    columns, chunks = np.column_stack(list(values.values())), []
    for drawn in resample(labels, groups, np.ones(len(labels)), classes, resamples, 0):
        total, pseudo = drawn.weights @ columns, drawn.shared.sum((1, 2))[:, None]
        count = drawn.weights.sum(1, keepdims=True) + pseudo
        chunks.append((total / count, (total + pseudo) / count))
    each = dict(zip(values, _joined(columns.mean(0), chunks).unstacked(), strict=True))
    intervals = {name: _interval(own) for name, own in each.items()}
    return {name: _value(own) for name, own in each.items()} | {"intervals": intervals}


def _per_class(table: np.ndarray, auc: np.ndarray) -> Values:
    return metrics.per_class(table) | {"auc": auc}


def _overall(table: np.ndarray, auc: np.ndarray) -> Values:
    macro = metrics.macro(table, _per_class(table, auc))
    overall = {"accuracy": metrics.accuracy(table), "balanced_accuracy": macro["sensitivity"]}
    return overall | {f"macro_{name}": mean for name, mean in macro.items()}


def _bounds(table: np.ndarray, auc: np.ndarray, drawn: Resamples) -> tuple[Values, Values]:
    """Every metric with the pseudo-lesions wrong, and with them right."""
    low: Values = {}
    high: Values = {}
    for metric, wrong in ((_overall, drawn.shared), (_per_class, drawn.each)):
        positive = table.sum(-1)
        negative = positive.sum(-1, keepdims=True) - positive
        pairs = (positive + wrong.sum(-1)) * (negative + wrong.sum(-2)[:, :-1])
        # A wrong pseudo-lesion wins half as many pairs as the others do, and a right one loses half as many.
        kept = (1 + positive * negative / np.where(pairs > 0, pairs, np.nan)) / 2
        low |= metric(table + wrong, auc * kept)
        high |= metric(table + _righted(wrong), 1 - (1 - auc) * kept)
    return low, high


def _righted(wrong: np.ndarray) -> np.ndarray:
    return wrong.sum(-1, keepdims=True) * np.eye(*wrong.shape[1:])


def _joined(value: np.ndarray, chunks: Sequence[tuple[np.ndarray, np.ndarray]]) -> Estimate:
    empty = np.empty((0, *np.shape(value)))
    return Estimate(value, *map(np.concatenate, zip((empty, empty), *chunks, strict=True)))


def _laid_out(estimates: Mapping[str, Estimate], classes: Sequence[str]) -> dict[str, Any]:
    by_class = {name: own.unstacked() for name, own in estimates.items() if np.ndim(own.value)}

    def summarised(summary: Callable[[Estimate], Any]) -> dict[str, Any]:
        each = {
            label: {name: summary(own[k]) for name, own in by_class.items()}
            for k, label in enumerate(classes)
        }
        overall = {name: summary(own) for name, own in estimates.items() if name not in by_class}
        return overall | {"per_class": each}

    return summarised(_value) | {"intervals": summarised(_interval)}


def _value(estimate: Estimate) -> float | None:
    return float(estimate.value) if np.isfinite(estimate.value) else None


def _interval(estimate: Estimate) -> list[float | None] | None:
    if np.isnan(estimate.value) or np.isnan(estimate.low).all():
        return None
    with np.errstate(invalid="ignore"):  # Between infinite values.
        bounds = np.nanpercentile(estimate.low, 2.5), np.nanpercentile(estimate.high, 97.5)
    # The last digits depend on the order of the rows.
    low, high = np.round(bounds, 9)
    ends = np.minimum(low, estimate.value), np.maximum(high, estimate.value)
    return [float(end) if np.isfinite(end) else None for end in ends]


def _counts(table: np.ndarray) -> dict[str, Any]:
    if (table == table.round()).all():
        table = table.astype(int)
    return {"confusion": table[:, :-1].tolist(), "undecided": table[:, -1].tolist()}


def _sizes(groups: np.ndarray) -> dict[str, int]:
    return {"images": len(groups), "lesions": len(np.unique(groups.astype(str)))}
