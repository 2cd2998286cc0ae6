"""The report's sections for a clinical journal: the cohort, the positive class, subgroups and readers."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import pandas as pd

from jaxlesion.reporting import figures, tables, words
from jaxlesion.reporting.section import Section

Entry = Mapping[str, Any]

_RANKING = {
    "auc": "AUC",
    "average_precision": "Average precision",
    "calibration_slope": "Calibration slope",
    "calibration_intercept": "Calibration intercept",
}
_DECIDED = {
    "sensitivity": "Sensitivity",
    "specificity": "Specificity",
    "ppv": "PPV",
    "npv": "NPV",
    "positive_likelihood_ratio": "LR+",
    "negative_likelihood_ratio": "LR-",
}
# Each curve's title, the key along it, that key's heading, and its value's.
_CURVES = {
    "calibration": ("Calibration", "risk", "Predicted probability", "Observed share"),
    "precision_recall": ("Precision and recall", "recall", "Recall (sensitivity)", "Precision (PPV)"),
    "decision": ("Decision curve", "threshold", "Threshold probability", "Net benefit"),
}


def _figures(entry: Entry, headings: Mapping[str, str]) -> dict[str, Any]:
    each = (tables.estimate(text, **entry[key]) for key, text in headings.items() if key in entry)
    return {heading: value for own in each for heading, value in own.items()}


def cohort(entry: Entry) -> Section:
    subsets, sizes = entry["subsets"], ("images", "lesions", "patients")

    def step(name: str, own: Entry) -> dict[str, Any]:
        return {"Step": name} | {key.capitalize(): own.get(key) for key in sizes}

    flow = [
        step("Considered", {"images": subsets["all"]["images"] + sum(entry["left_out"].values())}),
        *(step(f"Left out: {why}", {"images": count}) for why, count in entry["left_out"].items()),
        *(step("Included" if name == "all" else f"In {name}", own) for name, own in subsets.items()),
    ]

    def column(own: Entry) -> dict[str, str]:
        cells = {key.capitalize(): f"{own[key]:,}" for key in sizes if own[key]}
        if ages := own["age_quartiles"]:
            cells["Age: median (quartiles)"] = f"{ages[1]:g} ({ages[0]:g} to {ages[2]:g})"
        return cells | {
            f"{name.capitalize()}: {'missing' if value == 'unknown' and name != 'class' else value}": (
                f"{count:,} ({count / own['images']:.0%})"
            )
            for name, counts in own["counts"].items()
            for value, count in counts.items()
        }

    described = pd.DataFrame({name.capitalize(): column(own) for name, own in subsets.items()})
    return Section(
        "The cohort",
        "Characteristics count images. A blank number of lesions or patients is not known.",
        {
            "flow": pd.DataFrame(flow, dtype=object),
            "table-1": described.rename_axis("Characteristic").reset_index(),
        },
    )


def of_results(split: Entry) -> Iterator[Section]:
    final = split["methods"]["final"]
    if "unknown_classes" in split:
        yield _unknown_classes(split["unknown_classes"])
    if "lesions" in split:
        both = {"image": final, "lesion": split["lesions"]}
        table = tables.decisions(both).rename(columns={"Decision": "Per"}).assign(Decision=final["decision"])
        yield Section(
            "Per lesion",
            "A lesion's probabilities are the mean of its images'.",
            {
                "per-lesion": table,
                "classes-per-lesion": tables.per_class(split["lesions"]).drop(columns="Images"),
            },
        )
    if "positive" in split:
        yield _positive(split["positive"])
    yield _subgroups(split["subgroups"], final["decision"], split["calibration"]["positive"])
    if "readers" in split:
        yield _readers(split["readers"], final["decision"])


def _positive_tables(entry: Entry) -> dict[str, pd.DataFrame]:
    units = entry["units"].items()
    return {
        "discrimination-and-calibration": pd.DataFrame(
            {"Per": unit, "Cases": own["cases"], "Positives": own["positives"]} | _figures(own, _RANKING)
            for unit, own in units
        ),
        "diagnostic-accuracy": pd.DataFrame(
            {"Per": unit, "Decision": decision} | _figures(found, _DECIDED)
            for unit, own in units
            for decision, found in own["decisions"].items()
        ),
    }


def _positive(entry: Entry) -> Section:
    drawn, data = {}, {}
    for key, points in entry["units"]["image"]["curves"].items():
        title, along, x, y = _CURVES[key]
        if points:
            name = f"{key.replace('_', '-')}-curve"
            data[name] = pd.DataFrame(
                {x: own[along], **tables.estimate(y, own["value"], own["interval"])}
                | ({"Treat all": own["treat_all"]} if key == "decision" else {})
                for own in points
            )
            drawn[name] = figures.banded(data[name], title, diagonal=key == "calibration")
    patients = " A patient is positive if any lesion is, and has the most suspicious lesion's probabilities."
    return Section(
        f"{entry['name']} against the rest",
        "Calibrated probabilities have a slope of 1 and an intercept of 0. A lower slope means that they are "
        "too extreme, and a higher intercept that they are too low. Predictive values, precision and net "
        "benefit hold for this prevalence alone. These resamples let it vary, so an interval may differ a "
        "little from that of the same figure above. The curves are per image, with pointwise 95% intervals."
        + patients
        * ("patient" in entry["units"]),
        _positive_tables(entry),
        drawn,
        data,
    )


def _subgroups(rows: Sequence[Entry], decision: str, positive: str | None) -> Section:
    if not rows:
        return Section(
            "Subgroups", "The data gives no sex, age or site, and evaluate.subgroups names no column."
        )
    shares = {key: _DECIDED[key] for key in ("sensitivity", "specificity")}
    table = pd.DataFrame(
        {key.capitalize(): row[key] for key in ("by", "value", "images", "lesions", "classes")}
        | tables.overall(row)
        | _figures(row, shares)
        | {"Decision": decision}
        for row in rows
    )
    differences = pd.DataFrame(
        {"By": row["by"], "Value": row["value"], "Less": row["against"]}
        | _figures(row["differences"], {"accuracy": "Accuracy"} | shares)
        for row in rows
        if row["value"] != row["against"]
    )
    return Section(
        "Subgroups",
        "Balanced accuracy averages the classes that a group has, so groups with different classes do not "
        f"compare. {f'Sensitivity and specificity are for {positive}. ' if positive else ''}Differences are "
        "from the largest group, and are not adjusted for how many there are.",
        {"subgroups": table, **({"subgroup-differences": differences} if len(differences) else {})},
        {"subgroups": figures.forest(table, table["By"] + ": " + table["Value"], "Balanced accuracy")},
    )


def _readers(readers: Entry, decision: str) -> Section:
    def row(column: str, side: str, own: Entry, images: int) -> dict[str, Any]:
        each = (
            tables.estimate(
                f"Sensitivity for {name}",
                found["sensitivity"],
                own["intervals"]["per_class"][name]["sensitivity"],
            )
            for name, found in own["per_class"].items()
        )
        first = {"Column": column, "Of": side, "Images": images, **tables.overall(own)}
        return first | {heading: value for found in each for heading, value in found.items()}

    rows = [
        row(column, side, result, own["model"]["images"])
        for column, own in readers.items()
        if "model" in own
        for side, result in (
            ("reader", own["reader"]),
            ("model", own["model"]),
            ("model less reader", own["model"]["difference"]),
        )
    ]
    others = sorted({name for own in readers.values() for name in own["other_diagnoses"]})
    return Section(
        "Beside clinicians",
        f"On the images that each column gives a diagnosis for. "
        f"The model decides by {words.DECISIONS[decision]}."
        + f" These diagnoses are no class, and count as wrong: {', '.join(others)}."
        * bool(others),
        {"readers": pd.DataFrame(rows)} if rows else {},
    )


def _unknown_classes(entry: Entry) -> Section:
    return Section(
        "Classes that the model lacks",
        "The model cannot be right on these images, and they are in no other figure.",
        {"unknown-classes": tables.unknown_classes(entry)},
    )
