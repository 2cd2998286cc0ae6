"""What the whale search finds beside its controls, and how its cost grows with the rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from jaxlesion.benchmarks.cases.selection import SEARCH, balanced_accuracies, cost, or_generated, searches
from jaxlesion.benchmarks.inputs.planted import Parts, planted
from jaxlesion.benchmarks.timing import Row
from jaxlesion.selection.subsets import Search

# Rows, features, useful features, classes and spread.
_PLANTED = ((2000, 100, 15, 4, 0.5), (2000, 300, 30, 7, 0.45))


def _subsets(parts: Parts, search: Search, seeds: int) -> list[Row]:
    whale, random = (searches(parts, replace(search, method=name), seeds) for name in ("whale", "random"))
    everything = searches(parts, replace(search, method="random", density=1.0, whales=1, iterations=0), 1)
    return [
        {
            "method": method,
            "kept": float(found.mask.sum(1).mean()),
            "most_kept": int(found.mask.sum(1).max()),
            "fitness": float(found.fitness.mean()),
            "balanced_accuracy": float(balanced_accuracies(parts, found.mask, search).mean()),
        }
        for method, found in {
            "whale search": whale,
            "random search": random,
            "all features": everything,
        }.items()
    ]


def recovery(parts: Parts, useful: np.ndarray, search: Search, seeds: int) -> list[Row]:
    """A larger subset holds more useful features by chance, so one control has the whales' mean size."""
    whale, random = searches(parts, search, seeds), replace(search, method="random")
    results = {
        "whale search": whale,
        "random search, same size": searches(parts, replace(random, density=float(whale.mask.mean())), seeds),
        "random search, half": searches(parts, replace(random, density=0.5), seeds),
        "random search, any size": searches(parts, random, seeds),
    }
    return [
        {
            "method": method,
            "found": float(found.mask[:, useful].sum(1).mean()),
            "useful": int(useful.sum()),
            "kept": float(found.mask.sum(1).mean()),
            "features": len(useful),
            "fitness": float(found.fitness.mean()),
        }
        for method, found in results.items()
    ]


def quality(parts: Parts | None, *, seeds: int = 5, search: Search = SEARCH) -> dict[str, Any]:
    """Three tables. `subsets` and `planted` hold means over the seeds; `scaling` repeats each row."""
    parts, data = or_generated(parts)
    scaling = []
    for copies in (1, 10):
        measured = cost(parts, search, copies)._asdict()
        del measured["mask"]
        scaling.append({"rows": copies * (len(parts["train"][0]) + len(parts["validation"][0])), **measured})
    return {
        "work": f"{data}, {seeds} seeds",
        "subsets": _subsets(parts, search, seeds),
        "planted": [row for table in _PLANTED for row in recovery(*planted(*table), search, seeds)],
        "scaling": scaling,
    }
