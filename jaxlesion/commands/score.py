"""`score`: the metrics of a file of predictions against a table of truth."""

import json
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlesion.data.intake.columns import as_written
from jaxlesion.data.intake.ids import Index
from jaxlesion.data.intake.labels import Listing, own_listing, parse_groups, require_labels
from jaxlesion.data.intake.roles import unused_columns, used_columns
from jaxlesion.errors import InputError, some
from jaxlesion.evaluation.intervals import evaluate
from jaxlesion.evaluation.matching import Truth, scored_images
from jaxlesion.evaluation.metrics import UNDECIDED
from jaxlesion.reporting import terminal
from jaxlesion.reporting.predictions import Predictions, read_csv, read_predictions
from jaxlesion.reporting.words import DECISIONS

# ISIC's scorer gives this image no weight, whatever the truth table says.
_WEIGHTLESS = "ISIC_0035068"


def score(
    truth: Path,
    predictions: Path,
    *,
    groups: Path | None = None,
    against: Path | None = None,
    decision: str = "class",
    as_json: bool = False,
) -> int:
    """Prints the metrics of `predictions`, and their paired differences from those of `against`."""
    listing = own_listing(read_csv(truth), str(truth))
    known, index, unread = _read_truth(listing)
    paths = _named(predictions, against)
    files = {method: read_predictions(path, known.classes, index, decision) for method, path in paths.items()}
    if decision != "class" and all(file.decision != decision for file in files.values()):
        raise InputError(f"{predictions} has no column {decision}. Leave out --decision.")
    method, other = next(iter(files)), list(files)[1] if against else None
    images, *other_images = (scored_images(known, file.lines, file.path) for file in files.values())
    if other_images and (unpaired := set(images) ^ set(other_images[0])):
        raise InputError(
            f"Only one of {predictions} and {against} predicts {some(sorted(unpaired))}. "
            "A paired comparison needs the same images in both."
        )
    rows = known.rows.loc[images]
    lesions, lesions_from, lesions_note = _lesions(rows, listing, groups, index)
    classes = list(dict.fromkeys(name for file in files.values() for name in file.classes))
    aligned = {name: _aligned(file, images, classes) for name, file in files.items()}
    results = evaluate(
        rows["label"].map(classes.index),
        {name: scores for name, (scores, _) in aligned.items()},
        lesions,
        classes,
        against=other,
        weights=rows["weight"],
        decisions={name: decisions for name, (_, decisions) in aligned.items()},
    )

    unpredicted = len(known.rows) - len(files[method].lines)
    notes = [
        f"Scored {len(images):,} of the {len(known.rows):,} images in {truth}; "
        f"{unpredicted:,} had no prediction.",
        lesions_note,
        *([f"{truth}, columns not read: {some(unread, 12)}."] if unread else []),
    ]
    if (rows["weight"] != 1).any():
        notes.append("Images are weighted by score_weight.")
    if absent := [name for name in classes if not results[method]["per_class"][name]["images"]]:
        notes.append(f"No scored image is of class {some(absent, 12)}: predicting it counts as wrong.")
    for name, file in files.items():
        notes += _file_notes(file, known, images, aligned[name][1])

    if as_json:
        facts = {"truth_rows": len(known.rows), "without_prediction": unpredicted}
        facts_and_notes = facts | {
            "decision": files[method].decision,
            "lesions_from": lesions_from,
            "notes": notes,
        }
        print(json.dumps(results[method] | facts_and_notes, indent=2, allow_nan=False))
        print(*notes, sep="\n", file=sys.stderr)
    else:
        title = f"{len(images):,} images of {results[method]['lesions']:,} lesions"
        terminal.comparison(results, title=title, against=other)
        terminal.per_class(results[method], title=f"{method} by class")
        terminal.note("\n".join(notes))
    return 0


def _read_truth(listing: Listing) -> tuple[Truth, Index, list[str]]:
    """The truth, the names of its images, and the columns that were not read."""
    table, labels = listing.table, require_labels(listing)
    rows = labels.rows.assign(weight=labels.rows.get("weight", 1.0), line=labels.rows.index)
    rows.loc[rows["image"] == _WEIGHTLESS, "weight"] = 0.0
    tests = None
    if "part" in table and "fold" in table:
        tested = listing.images[table["part"].str.lower() == "test"]
        tests = tuple(frozenset(images) for _, images in tested.groupby(table["fold"]))
    index = Index(dict(zip(table[listing.column], listing.images, strict=True)))
    unread = unused_columns(listing, used_columns(listing, [*labels.cells, "fold", "score_weight"]))
    truth = Truth(Path(listing.place), labels.classes, rows.set_index("image"), tests)
    return truth, index, as_written(table, unread)


def _named(predictions: Path, against: Path | None) -> dict[str, Path]:
    """The files under the shortest names that tell them apart."""
    if against is None:
        return {predictions.stem: predictions}
    if predictions.stem != against.stem:
        return {predictions.stem: predictions, against.stem: against}
    return {predictions.stem: predictions, f"{against.stem} (--against)": against}


def _lesions(
    rows: pd.DataFrame, truth: Listing, groups: Path | None, index: Index
) -> tuple[pd.Series, str, str]:
    """Each image's lesion, where the lesions came from, and a sentence that says so."""
    images, lesions = rows.index.to_series(), rows["group"]
    if groups is not None:
        patients = dict(zip(truth.images, truth.ids["patient"], strict=True))
        lesions = images.map(parse_groups(read_csv(groups), str(groups), index, patients))
        if lesions.isna().any():
            raise InputError(
                f"{groups} has no row for {some(images[lesions.isna()])}. "
                "Add a row for each scored image; one with a blank lesion counts as a lesion of its own."
            )
    alone = (lesions == "") | (lesions == images)
    if groups is None and alone.all():
        advice = "Intervals are too narrow if images share a lesion: name a table of lesions with --groups."
        return "image " + images, "images", f"Each image is taken as its own lesion. {advice}"
    rest = f" ({alone.sum():,} images have none, and stand alone)" if alone.any() else ""
    by_patient = lesions.str.startswith("patient ")
    units = (
        "patients" if by_patient[~alone].all() else "patients and lesions" if by_patient.any() else "lesions"
    )
    note = f"Intervals resample the {units} in {groups or truth.place}{rest}."
    labels = rows["label"].groupby(lesions.mask(alone | by_patient)).nunique()
    if (labels > 1).any():
        note += (
            f" Lesion {some(labels.index[labels > 1])} has several labels. If lesions are numbered within "
            "each patient, add a column `patient`."
        )
    # The prefixes keep a lone image apart from a lesion that happens to bear its name.
    return ("lesion " + lesions).mask(alone, "image " + images), "groups" if groups else "truth", note


def _aligned(file: Predictions, images: list[str], classes: list[str]) -> tuple[np.ndarray, np.ndarray]:
    """The file's scores [N, K] and decisions [N], in the order of `images` and `classes`."""
    rows = pd.Index(file.lines).get_indexer(images)
    columns = np.array([classes.index(name) for name in file.classes])
    # A class that only the other file scores has no images, so its zeros enter no metric.
    scores = np.zeros((len(images), len(classes)))
    scores[:, columns] = file.scores[rows]
    decisions = file.decisions[rows]
    return scores, np.where(decisions == UNDECIDED, UNDECIDED, columns[decisions])


def _file_notes(file: Predictions, truth: Truth, images: list[str], decisions: np.ndarray) -> list[str]:
    unscored = truth.rows.loc[sorted(set(file.lines) - set(images)), "weight"]
    counts = {
        "rows left out as not test images": (unscored > 0).sum(),
        "rows left out for a weight of 0": (unscored == 0).sum(),
        "rows with a tied maximum, counted as wrong": (decisions == UNDECIDED).sum(),
    }
    notes = [f"{file.path} is decided by {DECISIONS[file.decision]}."]
    notes += [f"{file.path}, {what}: {count:,}." for what, count in counts.items() if count]
    return notes + ([f"{file.path}, columns not read: {some(file.ignored)}."] if file.ignored else [])
