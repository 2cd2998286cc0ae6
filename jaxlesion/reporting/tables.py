"""The report's tables, from the content of `metrics.json`. An interval is two columns, `low` and `high`."""

from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd

Entry = Mapping[str, Any]

LOW, HIGH = ", low", ", high"
_OVERALL = {
    "balanced_accuracy": "Balanced accuracy",
    "accuracy": "Accuracy",
    "macro_f1": "Macro F1",
    "macro_auc": "Macro AUC",
}
_PER_CLASS = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "precision": "Precision (PPV)",
    "f1": "F1",
    "mcc": "MCC",
    "auc": "AUC",
}


def estimate(heading: str, value: float | None, interval: Sequence[float] | None) -> dict[str, Any]:
    low, high = interval or (None, None)
    return {heading: value, heading + LOW: low, heading + HIGH: high}


def _estimates(values: Entry, intervals: Entry, headings: Mapping[str, str]) -> dict[str, Any]:
    each = (estimate(text, values[key], intervals[key]) for key, text in headings.items() if key in values)
    return {heading: value for estimate in each for heading, value in estimate.items()}


def overall(result: Entry) -> dict[str, Any]:
    return _estimates(result, result["intervals"], _OVERALL)


def _share(heading: str, entry: Entry) -> dict[str, Any]:
    return estimate(heading, entry["share"], entry["interval"])


def methods(results: Entry) -> pd.DataFrame:
    def row(name: str, own: Entry) -> dict[str, Any]:
        paired = own["difference"]
        heading = {"balanced_accuracy": f"Balanced accuracy less {paired['against']}'s"}
        difference = _estimates(paired, paired["intervals"], heading) if name != paired["against"] else {}
        return {"Method": name, "Decision": own["decision"], **overall(own), **difference}

    return pd.DataFrame([row(name, own) for name, own in results.items()])


def classifiers(results: Entry) -> pd.DataFrame:
    """As in paper B, whose F1 is the harmonic mean of macro precision and macro sensitivity."""

    def row(name: str, own: Entry) -> dict[str, Any]:
        recall, precision = own["balanced_accuracy"], own["macro_precision"]
        return {
            "Classifier": name,
            **estimate("Sensitivity", recall, own["intervals"]["balanced_accuracy"]),
            "Precision": precision,
            "Harmonic F1": 2 * recall * precision / (recall + precision) if recall and precision else None,
            "AUC": own["macro_auc"],
            "Accuracy": own["accuracy"],
            "Seconds": own["seconds"],
        }

    return pd.DataFrame([row(name, own) for name, own in results.items()])


def repeats(entry: Entry) -> pd.DataFrame:
    names = _OVERALL | {"fitness": "Fitness (validation)", "kept": "Features kept"}
    columns = {"min": "Least", "mean": "Mean", "max": "Most", "sd": "Deviation"}
    return pd.DataFrame(
        {"Metric": name} | {text: entry["spread"][key][own] for own, text in columns.items()}
        for key, name in names.items()
    )


def effects(entries: Sequence[Entry]) -> pd.DataFrame:
    def columns(heading: str, own: Entry) -> dict[str, Any]:
        return estimate(heading, own["value"], own["interval"]) | {f"{heading} verdict": own["verdict"]}

    return pd.DataFrame(
        {key.capitalize(): own[key] for key in ("step", "with", "without")}
        | columns("Accuracy", own["accuracy"])
        | columns("Balanced accuracy", own["balanced_accuracy"])
        for own in entries
    )


def decisions(results: Entry) -> pd.DataFrame:
    return pd.DataFrame({"Decision": name} | overall(own) for name, own in results.items())


def per_class(result: Entry) -> pd.DataFrame:
    intervals = result["intervals"]["per_class"]
    return pd.DataFrame(
        {"Class": name, "Images": own["images"], "Lesions": own["lesions"]}
        | _estimates(own, intervals[name], _PER_CLASS)
        | {"Decision": result["decision"]}
        for name, own in result["per_class"].items()
    )


def confusion(results: Entry) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Method": method,
            "Decision": own["decision"],
            "True class": truth,
            "Decided class": decided,
            "Images": count,
        }
        for method, own in results.items()
        for truth, row in zip(own["classes"], own["confusion"], strict=True)
        for decided, count in zip(own["classes"], row, strict=True)
    )


def spread(results: Entry, decisions: Mapping[str, str]) -> pd.DataFrame:
    return pd.DataFrame(
        {"Method": name, "Decision": decisions[name]}
        | {
            f"{text}{end}": own[key][k]
            for key, text in _OVERALL.items()
            for k, end in (("mean", ""), ("sd", " sd"))
        }
        for name, own in results.items()
    )


def splits(entries: Sequence[Entry]) -> pd.DataFrame:
    return pd.DataFrame(
        {"Split": entry["fold"]}
        | {part.capitalize(): count for part, count in entry["images"].items()}
        | {
            "Leak": "not known" if entry["leak"] is None else entry["leak"],
            "Final method": entry["final"]["method"],
        }
        for entry in entries
    )


def before_and_after(confidence: Entry) -> dict[str, Entry]:
    names = {"probabilities": "calibrated", "uncalibrated": "before"}
    return {name: confidence[key] for key, name in names.items() if key in confidence}


def probabilities(confidence: Entry) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Probabilities": name,
            "ECE": own["error"],
            "Log loss": own["log_loss"],
            "Brier": own["brier"],
        }
        for name, own in before_and_after(confidence).items()
    )


def sets(fitted: Entry, found: Entry) -> pd.DataFrame:
    sure = ["yes" if own else "no" for own in fitted["guaranteed"]]
    rows = [
        *zip(fitted["classes"], found["per_class"].values(), fitted["lesions"], sure, strict=True),
        ("All classes", found, sum(fitted["lesions"]), sure[0] if len(set(sure)) == 1 else "in part"),
    ]
    return pd.DataFrame(
        {
            "Class": name,
            "Calibration lesions": lesions,
            "Guaranteed": guaranteed,
            "Test images": own["images"],
        }
        | _share("Coverage", own)
        | {"Mean size": own["size"]}
        for name, own, lesions, guaranteed in rows
    )


def threshold(fitted: Entry, found: Entry) -> pd.DataFrame:
    row = {
        "Class": fitted["positive"],
        "Threshold": fitted["positive_threshold"],
        "Aim": fitted["sensitivity"],
    }
    for name, own in found.items():
        row |= _share(name.capitalize(), own)
    return pd.DataFrame([row])


def unknown_classes(entry: Entry) -> pd.DataFrame:
    return pd.DataFrame(
        {"Class": name, "Images": own["images"], "Flagged as OOD": own["unfamiliar"]}
        | {f"Called {called}": count for called, count in own["called"].items()}
        for name, own in entry.items()
    )


def training(histories: Entry) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "Member": name,
            "Epoch": epoch + 1,
            "Chosen": epoch + 1 == own["chosen_epoch"],
            "Training loss": loss,
        }
        | {f"Validation {key.replace('_', ' ')}": values[epoch] for key, values in own["validation"].items()}
        for name, own in histories.items()
        for epoch, loss in enumerate(own["loss"])
    )


def searches(selection: Entry) -> pd.DataFrame:
    return pd.DataFrame(
        {"Search": name, "Iteration": number, "Fitness": fitness, "Features kept": kept}
        for name, own in selection["searches"].items()
        for number, (fitness, kept) in enumerate(
            zip(*map(own["history"].get, ("fitness", "kept")), strict=True)
        )
    )


def localization(entry: Entry) -> pd.DataFrame:
    headings = {"dice": "Dice", "jaccard": "Jaccard", "thresholded_jaccard": "Thresholded Jaccard"}
    return pd.DataFrame(
        {
            "Part": part,
            "Images": own["images"],
            "With a mask": own["masks"],
            "No lesion found": own["fallbacks"],
        }
        | _estimates(own, own.get("intervals", {}), headings)
        for part in ("validation", "test")
        if (own := entry.get(part))
    )


def as_text(table: pd.DataFrame) -> tuple[list[str], list[list[tuple[str, str]]]]:
    """The headings, and each cell with its interval, if it has one."""

    def text(value: Any, heading: str = "") -> str:
        if isinstance(value, str):
            return value
        if heading == "Threshold":
            return f"{value:.3g}"
        return "" if pd.isna(value) else f"{value:,}" if isinstance(value, int) else f"{value:z.3f}"

    def interval(row: Entry, heading: str) -> str:
        low, high = (text(row.get(heading + end)) for end in (LOW, HIGH))
        return f"[{low or '-inf'}, {high or 'inf'}]" if low or high else ""

    headings = [heading for heading in table if not heading.endswith((LOW, HIGH))]
    return headings, [
        [(text(row[h], h), interval(row, h)) for h in headings] for row in table.to_dict("records")
    ]
