"""What a run prints when it ends, from the content of `metrics.json`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

from jaxlesion.reporting import tables, terminal, whale, words

_SHIFTS = {
    "adaptive": "shifts adaptively, which approximates the full lattice",
    "all": "uses the full lattice",
}


def show(metrics: Mapping[str, Any]) -> None:
    data, protocol, splits = metrics["data"], metrics["protocol"], metrics["splits"]
    for split in splits:
        terminal.note(f"{_design(split, protocol, len(splits))}\n")
        if "localization" in split:
            whale.localization(split["localization"])
        if "sweep" in split:
            _sweep(split["sweep"], protocol["rule"], protocol["pooling"])
        if "selection" in split:
            whale.selection(split["selection"])
        if "methods" in split:
            _steps(split, metrics["decision"])
            _methods(split, protocol)
            _confidence(split["calibration"], split["confidence"])
            if "unknown_classes" in split:
                _show_table("Classes that the model lacks", tables.unknown_classes(split["unknown_classes"]))
        elif split["images"].get("validation") and split["training"]:
            _validation(split["training"])
        whale.choice(split["final"], protocol["rule"])
    if len(splits) > 1 and metrics["summary"]:
        title = f"Over {len(splits)} splits, by {metrics['decision']} (leak {words.leak(splits)})"
        own, _ = words.by_decision(splits[0]["methods"])
        other = set(splits[0]["methods"]) - set(own)
        terminal.spread(
            {name: row for name, row in metrics["summary"].items() if name not in other}, title=title
        )
        terminal.note("The splits share images, so the deviation is not a standard error.")
    if "effects" in metrics:
        _effects(tables.effects(metrics["effects"]), metrics["decision"])
    for note in filter(None, [*data["notes"], words.small_classes(splits)]):
        terminal.note(note)
    terminal.note(f"Data: {data['name']}, {data['images']:,} images. {data['licence']}")
    terminal.note("For research, not diagnosis.")


def _design(split: Mapping[str, Any], protocol: Mapping[str, Any], splits: int) -> str:
    images, leak = split["images"], words.leak([split])
    if protocol["design"] == "external":
        return f"External validation of {', '.join(protocol['models'])} on {images['test']:,} images."
    if not images["test"]:
        return f"Trained on {images['train']:,} images. There is no test part."
    if protocol["design"] == "cross-validation":
        label = f"{protocol['splits']} pooled folds, by"
    else:
        label = f"Split {split['fold']}, by" if splits > 1 else "Split by"
    return (
        f"{label} {protocol['split_by']}: {images['test']:,} test images. The leak (the share of them whose "
        f"lesion is also in training) is {leak}."
    )


def _show_table(title: str, table: pd.DataFrame) -> None:
    headings, rows = tables.as_text(table)
    headings = [heading.replace(" ", "\n") for heading in headings]
    terminal.table(title, headings, [[" ".join(cell).strip() for cell in row] for row in rows])


def _effects(table: pd.DataFrame, decision: str) -> None:
    """Short enough for a terminal: the report names both classifiers, and has a verdict for each metric."""
    own = {"class": "Accuracy", "balanced_class": "Balanced accuracy"}[decision]
    shown = table.drop(columns=["With", *table.filter(like="verdict")])
    shown["Verdict"] = table[f"{own} verdict"].str.removesuffix(" at this size")
    _show_table(f"What each step adds, by {decision} (the verdict is on {own.lower()})", shown)


def _steps(split: Mapping[str, Any], decision: str) -> None:
    test = f"test images, by {decision} (leak {words.leak([split])})"
    if "ablation" in split:
        terminal.comparison(split["ablation"], title=f"Ablation and controls, on {test}", against="whale")
    if "classifiers" in split:
        _show_table(f"Classifiers of the kept features, on {test}", tables.classifiers(split["classifiers"]))
        terminal.note("The other classifiers are not calibrated, and decide by their largest score.\n")
    if "repeats" in split:
        _show_table(
            f"Over {split['repeats']['searches']} searches, on {test}", tables.repeats(split["repeats"])
        )


def _methods(split: Mapping[str, Any], protocol: Mapping[str, Any]) -> None:
    (methods, finals), final = words.by_decision(split["methods"]), "final"
    decision, control = methods[final]["decision"], words.control(methods)
    terminal.comparison(
        methods, title=f"Test images, by {decision} (leak {words.leak([split])})", against=control
    )
    if "partitions" in split:
        terminal.spread(
            split["partitions"], title=f"Over {protocol['partitions']} random partitions, by {decision}"
        )
    terminal.comparison(finals, title=f"The two decisions of {final}, from the same probabilities")
    terminal.per_class(
        methods[final], title=f"Classes, for {final} ({split['final']['method']}), by {decision}"
    )
    if protocol["shifts"] != "none" and "shifts" in split:
        terminal.note(
            f"shifted_ensemble {_SHIFTS[protocol['shifts']]}: {split['shifts']['mean']:.1f} of "
            f"{split['shifts']['lattice']} shifts an image, pooled by {protocol['pooling']}."
        )
    terminal.note(f"The decisions are {words.DECISIONS['class']}; and {words.DECISIONS['balanced_class']}.\n")


def _confidence(fitted: Mapping[str, Any], found: Mapping[str, Any]) -> None:
    if not sum(fitted["lesions"]):
        terminal.note(f"{fitted['caveat']}\n")
        return
    shown = {f"Prediction sets, aiming at {100 * fitted['coverage']:g}%": tables.sets(fitted, found["sets"])}
    if "threshold" in found:
        shown["A threshold for a chosen sensitivity"] = tables.threshold(fitted, found["threshold"])
    for title, table in shown.items():
        _show_table(title, table)
    text = f"ECE: {found['probabilities']['error']:.3f}"
    if "uncalibrated" in found:
        text += f" ({found['uncalibrated']['error']:.3f} before calibration)"
    if "unfamiliar" in found:
        text += f". Flagged as OOD: {found['unfamiliar']['share']:.1%} of the test images"
    terminal.note(f"{text}. {fitted['caveat']}\n")


def _validation(training: Mapping[str, Any]) -> None:
    rows = []
    for name, history in training.items():
        epoch = history["chosen_epoch"]
        rows.append(
            [name, str(epoch), *(f"{values[epoch - 1]:.3f}" for values in history["validation"].values())]
        )
    headings = ["Member", "Epoch", "Balanced accuracy", "Accuracy", "Loss"]
    terminal.table("Validation images (the test images were not scored)", headings, rows)


def _sweep(cells: Sequence[Mapping[str, float]], metric: str, pooling: str) -> None:
    values = {(cell["rho"], cell["stride"]): f"{cell[f'{pooling}_{metric}']:.3f}" for cell in cells}
    rhos, strides = (sorted(set(axis)) for axis in zip(*values, strict=True))
    rows = [[f"{rho:g}", *(values.get((rho, stride), "") for stride in strides)] for rho in rhos]
    title = f"Sweep on validation images: {metric.replace('_', ' ')}, pooled by {pooling}"
    terminal.table(title, ["rho", *(f"R={stride}" for stride in strides)], rows)
