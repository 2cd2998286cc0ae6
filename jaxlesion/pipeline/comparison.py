"""The methods that are compared on one split, and paper A's spread over partitions and sweep."""

import dataclasses
import itertools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from jaxlesion.evaluation import measures
from jaxlesion.evaluation.intervals import evaluate
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.pipeline.shifts import NO_SHIFT, Shifting
from jaxlesion.posterior.probabilities import RULES
from jaxlesion.shifting.ensemble import POOLINGS, Scorer, pool, pooled_shares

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


def spread(
    results: Sequence[Mapping[str, Any]], names: Sequence[str] = OVERALL
) -> dict[str, dict[str, float | None]]:
    """The mean, standard deviation and range of each measure over several results."""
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


def unshifted(scoring: Scoring) -> dict[str, np.ndarray]:
    """The outputs of each member, and of them all."""
    model, rows, table = scoring.model, np.arange(len(scoring.rows)), scoring.table("unshifted", NO_SHIFT)
    each = {name: table(member, rows, NO_SHIFT) for member, name in enumerate(model.networks)}
    pooled = pool(list(each.values()), model.shifting.pooling)
    return {name: outputs[:, 0] for name, outputs in each.items()} | {CONTROL: pooled}


def shift_methods(scoring: Scoring) -> dict[str, np.ndarray]:
    """The pooled outputs of paper A's methods. Without the table, only the model's own mode is shifted."""
    model, count, pooled = scoring.model, len(scoring.rows), unshifted(scoring)
    if scoring.tabled:
        lattice = scoring.lattice()
        for pooling in POOLINGS:
            for member, name in enumerate(model.networks):
                own = lattice(member, np.arange(count), model.shifting.offsets)
                pooled[f"{name}_shifted_{pooling}"] = pool([own], pooling)
            pooled[f"shifted_ensemble_{pooling}"] = pooled_shares(
                lattice, count, model.shifting.shares(), pooling
            )
    if model.shifting.mode != "none":
        pooled["shifted_ensemble"] = scoring.shifted()["pooled"]
    return pooled


def measured(
    scoring: Scoring, probabilities: Mapping[str, np.ndarray], rule: str, **options: Any
) -> dict[str, dict[str, Any]]:
    """`evaluate`, of the classes that `rule` derives from each method's probabilities."""
    model, groups = scoring.model, scoring.fold.groups(scoring.part)
    decisions = {name: model.posterior.decide(own, rule) for name, own in probabilities.items()}
    results = evaluate(scoring.labels, probabilities, groups, model.classes, decisions=decisions, **options)
    return {name: result | {"decision": RULES[rule]} for name, result in results.items()}


def _over_partitions(shifting: Shifting, table: Scorer, images: int, draws: int) -> list[np.ndarray]:
    return [pooled_shares(table, images, shifting.shares(draw), shifting.pooling) for draw in range(draws)]


def partition_outputs(scoring: Scoring, pooling: str, draws: int) -> dict[str, np.ndarray]:
    """The shifted ensemble's pooled outputs under each of `draws` random partitions."""
    shifting = dataclasses.replace(scoring.model.shifting, pooling=pooling)
    each = _over_partitions(shifting, scoring.lattice(), len(scoring.rows), draws)
    return {str(number): own for number, own in enumerate(each)}


def sweep(
    scoring: Scoring, rhos: Sequence[float], strides: Sequence[int], draws: int
) -> list[dict[str, float]]:
    """The paper's Fig. 3: for each `rho` and stride, the mean and median accuracy over random partitions.

    All cells come from one table over the union of their lattices. A lattice too small to share has no cell.
    """
    model, labels = scoring.model, scoring.labels
    cells = [
        dataclasses.replace(model.shifting, rho=r, stride=s) for r, s in itertools.product(rhos, strides)
    ]
    cells = [cell for cell in cells if len(cell.offsets) >= cell.members]
    table = scoring.table("sweep", np.unique(np.concatenate([cell.offsets for cell in cells]), axis=0))
    rows, weights = [], model.using(method="shifting").posterior.weights(model.decision.rule)
    for cell in cells:
        decisions = [(own * weights).argmax(1) for own in _over_partitions(cell, table, len(labels), draws)]
        tables = np.stack([measures.confusion(labels, decided, len(model.classes)) for decided in decisions])
        row = {"rho": cell.rho, "stride": cell.stride, "shifts": len(cell.offsets)}
        for name, summary in itertools.product(RULES, POOLINGS):
            row[f"{summary}_{name}"] = float(POOLINGS[summary](getattr(measures, name)(tables)))
        rows.append(row)
    return rows
