"""What the report says of one split, in order."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
from sklearn.metrics import roc_curve

from jaxlesion.reporting import clinical, figures, pictures, shifting, tables, words
from jaxlesion.reporting.section import Section

Entry = Mapping[str, Any]

HEADLINE_METHODS = ("final", "unshifted_ensemble", "shifted_ensemble", "whale")


def of_run(metrics: Entry) -> Iterator[Section]:
    """What is said of all splits together."""
    if metrics["splits"][1:] and metrics["summary"]:
        yield _over_splits(metrics)
    if "effects" in metrics:
        yield Section(
            "What each step adds",
            "Paired differences between classifiers that differ in that step alone, on the test images of "
            f"all splits, by {words.DECISIONS[metrics['decision']]}. A verdict needs a 95% interval that "
            "leaves out zero. The intervals hold for these trained networks, and are not widened "
            "for their number.",
            {"effects": tables.effects(metrics["effects"])},
        )
    if "partitions" in metrics["splits"][0]:
        yield shifting.section(metrics)


def _over_splits(metrics: Entry) -> Section:
    each = pd.DataFrame(
        {
            name: split["methods"][name]["balanced_accuracy"]
            for name in HEADLINE_METHODS
            if name in split["methods"]
        }
        for split in metrics["splits"]
    )
    first = metrics["splits"][0]
    results = first["methods"] | first.get("ablation", {}) | first.get("classifiers", {})
    decisions = {name: own["decision"] for name, own in results.items()}
    return Section(
        "Over all splits",
        "The splits share images, so a standard deviation is not a standard error.",
        {"summary": tables.spread(metrics["summary"], decisions)},
        {"by-split": figures.split_bars(each, "Balanced accuracy")},
        {"by-split": each.rename_axis("Split").reset_index()},
    )


def of_split(split: Entry, protocol: Entry, report_data: Entry) -> Iterator[Section]:
    classes = split["calibration"]["classes"]
    yield clinical.cohort(split["cohort"])
    if "methods" in split:
        yield from _results(split, protocol, report_data)
        yield _confidence(split["calibration"], split["confidence"], protocol["design"])
        yield from clinical.of_results(split)
    if split["training"]:
        yield _training(tables.training(split["training"]))
    if "sweep" in split:
        sweep = pd.DataFrame(split["sweep"])
        text = "The shift ensemble on validation images, as a mean over random partitions."
        poolings = {"sweep": "mean", "sweep-median": "median"}
        drawn = {name: figures.sweep(sweep, protocol["rule"], own) for name, own in poolings.items()}
        yield Section("The sweep", text, {}, drawn, {"sweep": sweep})
    if "lattice" in report_data:
        yield _lattice(split, report_data["lattice"], classes)
    if "selection" in split:
        yield _whale(split)
    if "examples" in report_data:
        yield _examples(report_data["examples"], classes)
    if "localization" in split:
        steps = (
            {"localization": pictures.localization(report_data["localization"])}
            if "localization" in report_data
            else {}
        )
        text = f"The localizer {words.localizer_origin(split['localization'])}."
        text += " Its outline is green, and any true one white." * bool(steps)
        table = tables.localization(split["localization"])
        yield Section("Localization", text, {"localization": table} if len(table) else {}, steps)
    if "mistakes" in report_data:
        yield _mistakes(report_data["mistakes"], classes)


def _training(table: pd.DataFrame) -> Section:
    shown = [c for c in ("Training loss", "Validation loss", "Validation balanced accuracy") if c in table]
    return Section(
        "Training",
        "A dot marks the epoch that was kept. The validation loss weighs all classes equally.",
        figures={"training": figures.curves(table, "Member", "Epoch", shown)},
        data={"training": table},
    )


def _results(split: Entry, protocol: Entry, report_data: Entry) -> Iterator[Section]:
    (results, finals), final = words.by_decision(split["methods"]), split["methods"]["final"]
    table, chosen, decision = tables.methods(results), split["final"], words.DECISIONS[final["decision"]]
    yield Section(
        "Two decisions",
        "The final method gives each image one vector of calibrated probabilities, and so has one AUC. "
        f"Two decisions derive from it: {words.DECISIONS['class']}, which is best for accuracy; and "
        f"{words.DECISIONS['balanced_class']}, which is best for balanced accuracy.",
        {"decisions": tables.decisions(finals)},
    )
    why = " and ".join(f"{value:.3f} for {name}" for name, value in chosen["validation"].items())
    drawn = {"methods": figures.forest(table, table["Method"], "Balanced accuracy")}
    if words.control(results):
        difference = next(column for column in table if " less " in column)
        drawn["differences"] = figures.forest(table, table["Method"], difference, zero=True)
    final_is = protocol["models"][0] if "models" in protocol else chosen["method"]
    yield Section(
        "Methods compared",
        f"The final method is {final_is}{f', chosen on validation images: {why}' if why else ''}. "
        f"Each method is calibrated on its own, and scored by {decision}. "
        "Brackets hold 95% intervals, from a bootstrap over lesions. A method is shown to help only if the "
        "interval of its paired difference lies above zero.",
        {"methods": table},
        drawn,
    )
    yield Section(
        "Classes",
        f"The final method by {decision}: each class against the rest.",
        {"classes": tables.per_class(final)},
    )
    yield Section(
        "Confusion matrices",
        f"Cells count test images by {decision}, and are shaded by their share of the true class.",
        figures={
            f"confusion-{m}": figures.confusion(m, results[m]) for m in HEADLINE_METHODS if m in results
        },
        data={"confusion": tables.confusion(split["methods"])},
    )
    areas, points = {name: own["auc"] for name, own in final["per_class"].items()}, []
    for k, name in enumerate(areas):
        if areas[name] is not None:
            false, true, _ = roc_curve(report_data["labels"] == k, report_data["probabilities"][:, k])
            points.append(pd.DataFrame({"Class": name, "1 - specificity": false, "Sensitivity": true}))
    bins = pd.concat(
        pd.DataFrame(own["bins"]).assign(Probabilities=name)
        for name, own in reversed(tables.before_and_after(split["confidence"]).items())
    )
    roc = pd.concat(points) if points else pd.DataFrame(columns=["Class", "1 - specificity", "Sensitivity"])
    yield Section(
        "ROC and reliability curves",
        "ROC curves are those of the probabilities. Well calibrated probabilities lie on the diagonal; a "
        "dot's size shows how many images are in its bin, of 15.",
        {"probabilities": tables.probabilities(split["confidence"])},
        {"roc": figures.roc(roc, areas), "reliability": figures.reliability(bins)},
        {"roc": roc, "reliability": bins},
    )


def _confidence(fitted: Entry, found: Entry, design: str) -> Section:
    shown = {"sets": tables.sets(fitted, found["sets"])}
    text = (
        f"Sets aim to hold the true class {100 * fitted['coverage']:g}% of the time, in each class. They "
        f"and the temperature ({fitted['temperature']:.2f}) were fitted on one image of each calibration "
        "lesion. A class with too few lesions shares a threshold, and has no guarantee. A guarantee holds on "
        "average over calibration sets, and only for lesions that are drawn like these. "
        if sum(fitted["lesions"])
        else ""
    )
    text += {
        "cross-validation": "Here each fold's were fitted on the other folds' lesions, and the temperature "
        "and any threshold that are shown are the final model's, from all of them. ",
        "external": "Those were the model's own, and none of this site's, so there is no guarantee here. ",
    }.get(design, "")
    if "unfamiliar" in found:
        text += f"{found['unfamiliar']['share']:.1%} of the test images were flagged as out of distribution."
    if "threshold" in found:
        shown["threshold"] = tables.threshold(fitted, found["threshold"])
        text += (
            f" The second table calls an image {fitted['positive']} if that probability reaches a threshold."
        )
    return Section("Prediction sets", f"{text} {fitted['caveat']}".strip(), shown)


def _lattice(split: Entry, arrays: Entry, classes: list[str]) -> Section:
    decided = {
        name: np.take(classes, own) for name, own in zip(arrays["members"], arrays["decided"], strict=True)
    }
    rules = dict.fromkeys(split.get("partitions", ()), split["methods"]["final"]["decision"])
    spread = " The table is the spread over random partitions of the shifts." * ("partitions" in split)
    return Section(
        "The lattice of shifts",
        "Each member's most probable class at each shift, for the test image that was the closest call. "
        "A dot marks the shifts that the partition gives to that member. "
        "On average "
        f"an image took {split['shifts']['mean']:.1f} of the {split['shifts']['lattice']} shifts.{spread}",
        {"partitions": tables.spread(split["partitions"], rules)} if "partitions" in split else {},
        {"lattice": pictures.lattice(arrays, classes)},
        {
            "lattice": pd.DataFrame(
                dict(zip(("dy", "dx", "symmetry"), arrays["offsets"].T, strict=False))
                | decided
                | {"Given to": np.take(arrays["members"], arrays["owners"])}
            )
        },
    )


def _whale(split: Entry) -> Section:
    selection, history = split["selection"], tables.searches(split["selection"])
    shown = {name: tables.methods(split[name]) for name in ("ablation", "classifiers") if name in split}
    if "classifiers" in split:
        shown["classifier-metrics"] = tables.classifiers(split["classifiers"])
    if "repeats" in split:
        shown["repeated-searches"] = tables.repeats(split["repeats"])
    members = {own for name in split["training"] for own in (name, name.removesuffix("_crop"))}
    if members & set(methods := split.get("methods", {})):
        shown["single-networks"] = tables.methods(
            {n: own for n, own in methods.items() if n in {*members, "whale"}}
        )
    return Section(
        "Whale search",
        f"The search kept {selection['searches']['whale']['kept']:,} of {selection['features']:,} fused "
        "features. Its fitness is measured on validation images, and lower is better. "
        "The tables are for test images.",
        shown,
        {"convergence": figures.curves(history, "Search", "Iteration", ["Fitness", "Features kept"])},
        {"convergence": history},
    )


def _cases(arrays: Entry, classes: list[str]) -> pd.DataFrame:
    table = {
        "Test image": arrays["image"],
        "True class": np.take(classes, arrays["truth"]),
        "Decided class": np.take(classes, arrays["decided"]),
        "Probability": arrays["probability"],
    }
    return pd.DataFrame(table)


def _examples(arrays: Entry, classes: list[str]) -> Section:
    return Section(
        "Example predictions",
        "The first test image of each class, as the members see it, with its most probable class.",
        figures={"examples": pictures.cases(arrays, classes)},
        data={"examples": _cases(arrays, classes)},
    )


def _mistakes(arrays: Entry, classes: list[str]) -> Section:
    return Section(
        "The most confident mistakes",
        "Beside each image is the members' mean class-activation map for the most probable class. "
        "It shows where they found their evidence, and is as coarse as their last layer.",
        figures={"mistakes": pictures.cases(arrays, classes)},
        data={"mistakes": _cases(arrays, classes)},
    )
