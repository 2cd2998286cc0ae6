"""Paper A's tables and figures over all splits, for a run that scored every member on every shift."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxlesion.methods import UNAUGMENTED
from jaxlesion.reporting import figures, tables, words
from jaxlesion.reporting.section import Section
from jaxlesion.shifting.ensemble import POOLINGS

Entry = Mapping[str, Any]

_METRICS = {
    "accuracy": "Accuracy",
    "balanced_accuracy": "Sensitivity",
    "macro_specificity": "Specificity",
    "macro_precision": "Precision",
    "macro_f1": "F1",
    "macro_mcc": "MCC",
}
_KEYS = ["Augmentation", "Pooling", "Method"]
_SPREAD = "Accuracy sd over partitions"


def _compared(metrics: Entry) -> Iterator[tuple[str, str, str, str]]:
    """The `_KEYS` of each row, and its name among a split's methods."""
    methods = metrics["splits"][0]["methods"]
    members = [name.removesuffix("_shifted_mean") for name in methods if name.endswith("_shifted_mean")]
    ends = {UNAUGMENTED: "off", "": "on" if metrics["settings"]["augment"]["enabled"] else "off"}
    for end, augmentation in ends.items():
        for pooling in POOLINGS if members[0] + end in methods else ():
            shifted = [*(f"{name}_shifted" for name in members), "shifted_ensemble"]
            names = {name: name for name in members} | {name: f"{name}_{pooling}" for name in shifted}
            yield from ((augmentation, pooling, label, name + end) for label, name in names.items())


def _by_split(metrics: Entry) -> pd.DataFrame:
    def values(split: Entry, name: str) -> dict[str, Any]:
        if drawn := split["partitions"].get(name):
            return {text: drawn[key]["mean"] for key, text in _METRICS.items()} | {
                _SPREAD: drawn["accuracy"]["sd"]
            }
        return {text: split["methods"][name][key] for key, text in _METRICS.items()}

    return pd.DataFrame(
        dict(zip(_KEYS, keys, strict=True)) | {"Split": split["fold"]} | values(split, name)
        for *keys, name in _compared(metrics)
        for split in metrics["splits"]
    )


def section(metrics: Entry) -> Section:
    splits, each = metrics["splits"], _by_split(metrics)
    summary = each.groupby(_KEYS, sort=False)[list(_METRICS.values())].agg(["mean", "std"])
    summary.columns = [name + " sd" * (kind == "std") for name, kind in summary.columns]
    summary = summary.dropna(axis=1, how="all").reset_index()
    drawn = {}
    for (augmentation, pooling), own in each.groupby(_KEYS[:2], sort=False) if splits[1:] else ():
        accuracy, spread = (
            own.pivot(index="Split", columns="Method", values=column)[own["Method"].unique()].astype(float)
            for column in ("Accuracy", _SPREAD)
        )
        label = f"Accuracy: {pooling}, augmentation {augmentation}"
        drawn[f"accuracy-{pooling}-augmentation-{augmentation}"] = figures.split_bars(accuracy, label, spread)
    averaged = {}
    for augmentation, pooling, label, name in _compared(metrics):
        counts = np.mean([split["methods"][name]["confusion"] for split in splits], 0)
        averaged[name] = {**splits[0]["methods"][name], "confusion": counts}
        if pooling == metrics["protocol"]["pooling"]:
            rounded = averaged[name] | {"confusion": counts.round().astype(int)}
            drawn[f"mean-confusion-{name}"] = figures.confusion(
                f"{label}\naugmentation {augmentation}", rounded
            )
    return Section(
        "Shifts and ensembles",
        f"Each network raw and shifted, and the shifted ensemble, by {words.DECISIONS[metrics['decision']]}. "
        f"Figures are means and standard deviations over {len(splits)} splits, and all but accuracy are "
        "means over classes. In each split the ensemble's are means over "
        f"{metrics['protocol']['partitions']} random partitions of the shifts, whose deviation the bars "
        "show. Confusion matrices are rounded means over the splits, for the model's own partition.",
        {"shifts-and-ensembles": summary},
        drawn,
        {"shifts-by-split": each, "mean-confusion": tables.confusion(averaged)},
    )
