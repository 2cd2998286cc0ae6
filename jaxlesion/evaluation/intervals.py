"""Every measure of several methods, with 95% intervals from one bootstrap over lesions.

Axes: N images, K classes, B resamples.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from jaxlesion.evaluation import measures

# Resamples are measured a few at a time: this many weights stay in the cache, whatever N is.
_CHUNK_WEIGHTS = 2**17

# Measure to values: [B] for an overall measure, [B, K] for a per-class one.
Values = dict[str, np.ndarray]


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
) -> dict[str, dict[str, Any]]:
    """Each method's measures and intervals, ready for JSON. docs/measures.md gives the keys.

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
    """
    labels = np.asarray(labels)
    weights = np.ones(len(labels)) if weights is None else np.asarray(weights, float)
    kept = weights > 0
    if not kept.any():
        raise ValueError("There is no image to evaluate.")
    labels, weights = labels[kept], weights[kept]
    lesions, strata = _lesions(labels, np.asarray(groups)[kept], classes)

    decided, rankings = {}, {}
    for method, given in scores.items():
        rows = np.asarray(given, float)
        if rows.shape != (len(kept), len(classes)) or not np.isfinite(rows).all():
            raise ValueError(f"The scores of {method} must be finite, of shape {len(kept), len(classes)}.")
        decided[method] = np.asarray((decisions or {}).get(method, measures.top_class(rows)))[kept]
        rankings[method] = measures.rank(labels, rows[kept])

    # Row 0 of every array of values is the sample itself, and the other rows are its resamples.
    chunks: dict[str, list[Values]] = {method: [] for method in scores}
    for counts in _draws(strata, resamples, seed, len(labels)):
        drawn = counts.take(lesions, -1) * weights
        for method in scores:
            table = measures.confusion(labels, decided[method], len(classes), drawn)
            chunks[method].append(_measure(table, measures.auc(rankings[method], drawn)))
    values = {
        method: {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}
        for method, parts in chunks.items()
    }

    results = {}
    for method, own in values.items():
        result = _estimates(own, classes) | _counts(labels, decided[method], lesions, len(classes), weights)
        for k, name in enumerate(classes):
            result["per_class"][name] |= _sizes(lesions[labels == k])
        if against is not None:
            paired = {name: own[name] - values[against][name] for name in own}
            result["difference"] = {"against": against} | _estimates(paired, classes)
        results[method] = result | {"classes": list(classes), "resamples": resamples}
    return results


def means(
    values: Mapping[str, np.ndarray],
    labels: np.ndarray,
    groups: np.ndarray,
    classes: Sequence[str],
    resamples: int,
) -> dict[str, Any]:
    """The mean of each `[N]` of `values`, with `intervals` from the resamples that `evaluate` draws."""
    lesions, strata = _lesions(labels, groups, classes)
    columns = np.column_stack(list(values.values()))
    drawn = (counts.take(lesions, -1) for counts in _draws(strata, resamples, 0, len(labels)))
    averages = np.concatenate([weights @ columns / weights.sum(1, keepdims=True) for weights in drawn])
    each = dict(zip(values, averages.T, strict=True))
    intervals = {name: _interval(value) for name, value in each.items()}
    return {name: _estimate(value) for name, value in each.items()} | {"intervals": intervals}


def _lesions(labels: np.ndarray, groups: np.ndarray, classes: Sequence[str]) -> tuple[np.ndarray, np.ndarray]:
    """Each image's lesion number, and each lesion's stratum, which rises with the number.

    Numbering by name keeps the resamples the same in any order of rows and classes. A group that spans
    classes, such as a patient, is one lesion in each, so that no resample loses a class.
    """
    strata = np.argsort(np.argsort([name.lower() for name in classes]))[labels]
    _, numbers = np.unique(groups.astype(str), return_inverse=True)
    keys, lesions = np.unique(strata * len(labels) + numbers, return_inverse=True)
    return lesions, keys // len(labels)


def _draws(strata: np.ndarray, resamples: int, seed: int, images: int) -> Iterator[np.ndarray]:
    """How often each lesion counts: once each at first, and then in a few resamples at a time."""
    chunk = max(1, _CHUNK_WEIGHTS // images)
    yield np.ones((1, len(strata)))
    first, end = np.searchsorted(strata, strata, "left"), np.searchsorted(strata, strata, "right")
    generator = np.random.default_rng(seed)
    for done in range(0, resamples, chunk):
        uniform = generator.random((min(chunk, resamples - done), len(strata)))
        picks = first + (uniform * (end - first)).astype(np.intp)
        yield np.stack([np.bincount(row, minlength=len(strata)) for row in picks])


def _measure(table: np.ndarray, auc: np.ndarray) -> Values:
    each = measures.per_class(table) | {"auc": auc}
    macro = measures.macro(table, each)
    overall = {"accuracy": measures.accuracy(table), "balanced_accuracy": macro["sensitivity"]}
    return overall | {f"macro_{name}": mean for name, mean in macro.items()} | each


def _estimates(values: Values, classes: Sequence[str]) -> dict[str, Any]:
    def laid_out(summary: Callable[[np.ndarray], Any]) -> dict[str, Any]:
        each = {
            label: {name: summary(value[:, k]) for name, value in values.items() if value.ndim == 2}
            for k, label in enumerate(classes)
        }
        overall = {name: summary(value) for name, value in values.items() if value.ndim == 1}
        return overall | {"per_class": each}

    return laid_out(_estimate) | {"intervals": laid_out(_interval)}


def _estimate(values: np.ndarray) -> float | None:
    return None if np.isnan(values[0]) else float(values[0])


def _interval(values: np.ndarray) -> list[float] | None:
    """The central 95% of the resamples in which the measure is defined."""
    defined = values[1:][~np.isnan(values[1:])]
    return np.percentile(defined, [2.5, 97.5]).tolist() if len(defined) else None


def _counts(
    labels: np.ndarray, decisions: np.ndarray, lesions: np.ndarray, classes: int, weights: np.ndarray
) -> dict[str, Any]:
    table = measures.confusion(labels, decisions, classes, weights)
    if (table == table.round()).all():
        table = table.astype(int)
    return {"confusion": table[:, :-1].tolist(), "undecided": table[:, -1].tolist()} | _sizes(lesions)


def _sizes(lesions: np.ndarray) -> dict[str, int]:
    return {"images": len(lesions), "lesions": len(np.unique(lesions))}
