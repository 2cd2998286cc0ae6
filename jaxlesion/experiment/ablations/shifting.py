"""Paper A's experiments on one split: each member raw and shifted, the spread over partitions, the sweep."""

import dataclasses
import itertools
from typing import Any

import numpy as np

from jaxlesion.evaluation import metrics
from jaxlesion.experiment import calibration
from jaxlesion.experiment.comparison import CONTROL, compared, spread
from jaxlesion.experiment.subset import Subset
from jaxlesion.methods import SHIFTING, UNAUGMENTED
from jaxlesion.methods.shift_ensemble import NO_SHIFT, ShiftEnsemble
from jaxlesion.posterior.probabilities import RULES
from jaxlesion.shifting.ensemble import POOLINGS, Scorer, pool, pooled_shares


def unshifted(subset: Subset) -> dict[str, np.ndarray]:
    """The outputs of each member, and of them all."""
    rows, table = np.arange(len(subset.rows)), subset.unshifted()
    each = {name: table(member, rows, NO_SHIFT) for member, name in enumerate(subset.networks)}
    pooled = pool(list(each.values()), subset.model.ensemble.pooling)
    return {name: outputs[:, 0] for name, outputs in each.items()} | {CONTROL: pooled}


def variants(subset: Subset) -> dict[str, np.ndarray]:
    """The outputs of paper A's classifiers but the model's own. Without the table, none is shifted."""
    ensemble, count, pooled = subset.model.ensemble, len(subset.rows), unshifted(subset)
    if subset.config.shifting.table:
        lattice = subset.table("lattice", ensemble.offsets)
        for pooling in POOLINGS:
            for member, name in enumerate(subset.networks):
                pooled[f"{name}_shifted_{pooling}"] = pool(
                    [lattice(member, np.arange(count), ensemble.offsets)], pooling
                )
            pooled[f"shifted_ensemble_{pooling}"] = pooled_shares(lattice, count, ensemble.shares(), pooling)
    return pooled


def shifts_used(ensemble: ShiftEnsemble, shifts: np.ndarray) -> dict[str, Any]:
    return {"lattice": len(ensemble.offsets), "mean": shifts.mean(), "most": int(shifts.max())}


def on_test(test: Subset, unaugmented: Subset | None) -> dict[str, Any]:
    """The fields `shifts` and `partitions` of a split's metrics."""
    ensemble = test.model.ensemble
    found: dict[str, Any] = {"shifts": shifts_used(ensemble, ensemble.outputs(test).shifts)}
    if test.config.shifting.table:
        found["partitions"] = {
            f"shifted_ensemble_{pooling}{end}": _partitions(own, pooling)
            for end, own in {"": test, UNAUGMENTED: unaugmented}.items()
            if own
            for pooling in POOLINGS
        }
    return found


def sweep(validation: Subset) -> list[dict[str, float]]:
    """The paper's Fig. 3: for each `rho` and stride, each pooling's mean metrics over random partitions.

    All cells come from one table over the union of their lattices. A lattice too small to share has no cell.
    """
    model, labels, wanted = validation.model, validation.labels, validation.config.sweep
    cells = [
        dataclasses.replace(model.ensemble, rho=r, stride=s)
        for r, s in itertools.product(wanted.rhos, wanted.strides)
    ]
    cells = [cell for cell in cells if len(cell.offsets) >= cell.members]
    table = validation.table("sweep", np.unique(np.concatenate([cell.offsets for cell in cells]), axis=0))
    rows, weights = [], model.using(method=SHIFTING).posterior.weights(model.decision.rule)
    for cell in cells:
        row = {"rho": cell.rho, "stride": cell.stride, "shifts": len(cell.offsets)}
        for pooling in POOLINGS:
            pooled = _over_partitions(validation, dataclasses.replace(cell, pooling=pooling), table)
            tables = metrics.confusion(labels, (np.stack(pooled) * weights).argmax(-1), len(model.classes))
            row |= {f"{pooling}_{name}": float(getattr(metrics, name)(tables).mean()) for name in RULES}
        rows.append(row)
    return rows


def _over_partitions(subset: Subset, ensemble: ShiftEnsemble, table: Scorer) -> list[np.ndarray]:
    draws = range(subset.config.shifting.partitions)
    return [pooled_shares(table, len(subset.rows), ensemble.shares(draw), ensemble.pooling) for draw in draws]


def _partitions(test: Subset, pooling: str) -> dict[str, Any]:
    """The spread of the shifted ensemble's metrics over random partitions."""
    ensemble = dataclasses.replace(test.model.ensemble, pooling=pooling)

    def each(subset: Subset) -> dict[str, np.ndarray]:
        scores = _over_partitions(subset, ensemble, subset.table("lattice", ensemble.offsets))
        return {str(number): own for number, own in enumerate(scores)}

    return spread(list(compared(test, calibration.probabilities(test, each, SHIFTING), resamples=0).values()))
