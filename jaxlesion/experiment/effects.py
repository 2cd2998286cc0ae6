"""What each step of the two papers adds: pairs of classifiers that differ in it alone, over all splits."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlesion.data.catalog import Catalog
from jaxlesion.evaluation.intervals import differences
from jaxlesion.experiment.comparison import CONTROL, FINAL
from jaxlesion.experiment.evaluation import Outcome
from jaxlesion.methods import UNAUGMENTED, UNCROPPED, WHALE
from jaxlesion.model.model import WITH_METADATA


def _pairs(members: Sequence[str], pooling: str) -> Iterator[tuple[str, str, str]]:
    """The step, a classifier with it, and one without. A run has only some of them."""
    several = members if len(members) > 1 else ()
    for end in ("", UNAUGMENTED):
        shifted, plain = f"shifted_ensemble{end}", CONTROL + end
        yield from (("ensembling", plain, name + end) for name in several)
        yield "shifting", shifted, plain
        yield from (("shifting", f"{name}_shifted_{pooling}{end}", name + end) for name in several)
        yield from (("shifting and ensembling", shifted, name + end) for name in several)
    yield "augmentation", CONTROL, CONTROL + UNAUGMENTED
    yield from (("localization", name, name + UNCROPPED) for name in (CONTROL, WHALE))
    yield from (("concatenation", "concatenation", f"{name}_softmax") for name in members)
    yield "absolute values", "absolute_values", "concatenation"
    yield "fusion", "fusion", "absolute_values"
    yield "selection", WHALE, "fusion"
    yield "the gate", WHALE, f"{WHALE}_no_gate"
    yield from (("the whale search", WHALE, name) for name in ("random_subset", "random_search"))
    yield "patient metadata", FINAL + WITH_METADATA, FINAL


def _verdict(interval: Sequence[float] | None) -> str:
    low, high = interval or (0, 0)
    return "helps" if low > 0 else "harms" if high < 0 else "cannot tell at this size"


def effects(
    catalog: Catalog, outcomes: Sequence[Outcome], members: Sequence[str], pooling: str, resamples: int
) -> list[dict[str, Any]]:
    """A lesion that several splits test is resampled as one, so that it does not count as several."""
    pairs = [pair for pair in _pairs(members, pooling) if set(pair[1:]) <= outcomes[0].scores.keys()]
    if not pairs:
        return []
    rows = pd.Index(catalog.rows["image"]).get_indexer([image for own in outcomes for image in own.images])
    decisions = {
        name: np.concatenate([own.scores[name].argmax(1) for own in outcomes])
        for name in {name for pair in pairs for name in pair[1:]}
    }
    found = differences(
        catalog.labels[rows],
        decisions,
        [pair[1:] for pair in pairs],
        catalog.groups(rows),
        catalog.classes,
        resamples,
    )
    return [
        dict(zip(("step", "with", "without"), pair, strict=True))
        | {metric: own | {"verdict": _verdict(own["interval"])} for metric, own in metrics.items()}
        for pair, metrics in zip(pairs, found, strict=True)
    ]
