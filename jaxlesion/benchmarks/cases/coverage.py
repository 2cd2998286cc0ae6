"""How often the 95% intervals hold the true value, on test sets that are drawn from a known classifier."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlesion.benchmarks.timing import Row
from jaxlesion.evaluation.intervals import evaluate

# For each class, its lesions and how far its own score stands above the noise. The first class is the rarest.
SCENARIOS = {
    "8 and 8 lesions, nearly all right": ((8, 8), (2.6, 2.6)),
    "18 and 42 lesions, the 18 nearly all wrong": ((18, 42), (-2.2, 3.0)),
    "3, 12 and 45 lesions": ((3, 12, 45), (1.0, 1.5, 2.5)),
    "HAM10000's test part, 15 to 1,080 lesions": (
        (15, 20, 45, 65, 123, 145, 1080),
        (2.2, 3.2, 2.0, 2.3, 1.8, 1.9, 2.4),
    ),
}
# The true values are those of a test set with about this many lesions.
_POPULATION = 400_000


def _test_set(random: np.random.Generator, lesions: Sequence[int], leads: Sequence[float]) -> tuple:
    """Two methods that share most of their errors, on lesions of 1 to 3 images that share most of theirs."""
    lesion = np.arange(sum(lesions)).repeat(random.choice([1, 1, 2, 3], sum(lesions)))
    labels = np.arange(len(lesions)).repeat(lesions)[lesion]
    common = np.diag(leads)[labels] + 0.9 * random.standard_normal((sum(lesions), len(lesions)))[lesion]
    noise = {"better": 0.4, "worse": 0.7}
    scores = {name: common + own * random.standard_normal(common.shape) for name, own in noise.items()}
    return labels, scores, lesion, [str(k) for k in range(len(lesions))]


def _watched(result: Mapping[str, Any], difference: Mapping[str, Any]) -> dict[str, Any]:
    return {
        **{name: result[name] for name in ("balanced_accuracy", "accuracy", "macro_f1", "macro_auc")},
        **{
            f"rarest_{name}": result["per_class"]["0"][name] for name in ("sensitivity", "specificity", "auc")
        },
        "paired_difference": difference["balanced_accuracy"],
    }


def run(scenario: str, trials: int = 1000, resamples: int = 1000) -> Row:
    (lesions, leads), random = SCENARIOS[scenario], np.random.default_rng(0)

    def measured(lesions: Sequence[int], resamples: int, seed: int) -> dict[str, Any]:
        drawn = _test_set(random, lesions, leads)
        return evaluate(*drawn, against="worse", resamples=resamples, seed=seed)["better"]

    whole = measured([count * (_POPULATION // sum(lesions)) for count in lesions], 0, 0)
    truth = _watched(whole, whole["difference"])
    results = (measured(lesions, resamples, trial) for trial in range(trials))
    intervals = [_watched(own["intervals"], own["difference"]["intervals"]) for own in results]
    metrics = []
    for name, value in truth.items():
        low, high = np.transpose([own[name] for own in intervals])
        covered = (low <= value) & (value <= high)
        metrics.append(
            {"metric": name, "truth": value, "coverage": covered.mean(), "width": (high - low).mean()}
        )
    return {"case": "coverage", "work": scenario, "trials": trials, "metrics": metrics}
