"""Metrics of several classifiers on the same rows, and their spread."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlesion.evaluation.intervals import evaluate
from jaxlesion.experiment.subset import Subset
from jaxlesion.posterior.probabilities import RULES

CONTROL = "unshifted_ensemble"
FINAL = "final"
OVERALL = (
    "balanced_accuracy",
    "accuracy",
    "macro_f1",
    "macro_auc",
    "macro_specificity",
    "macro_precision",
    "macro_mcc",
)


def compared(
    subset: Subset, probabilities: Mapping[str, np.ndarray], rule: str | None = None, **options: Any
) -> dict[str, dict[str, Any]]:
    """`evaluate`, of the classes that `rule`, by default the run's, derives from each one's probabilities."""
    model, rule = subset.model, rule or subset.model.decision.rule
    decisions = {name: model.posterior.decide(own, rule) for name, own in probabilities.items()}
    lesions = subset.fold.catalog.rows["lesion"].iloc[subset.rows]
    options = {"resamples": subset.config.evaluate.resamples, "lesions": lesions} | options
    results = evaluate(
        subset.labels, probabilities, subset.groups, model.classes, decisions=decisions, **options
    )
    return {name: result | {"decision": RULES[rule]} for name, result in results.items()}


def spread(
    results: Sequence[Mapping[str, Any]], names: Sequence[str] = OVERALL
) -> dict[str, dict[str, float | None]]:
    """The mean, standard deviation and range of each metric over several results."""
    columns = {name: [result[name] for result in results if result[name] is not None] for name in names}
    return {
        name: {
            "mean": float(np.mean(values)) if values else None,
            "sd": float(np.std(values, ddof=1)) if len(values) > 1 else None,
            "min": min(values, default=None),
            "max": max(values, default=None),
        }
        for name, values in columns.items()
    }
