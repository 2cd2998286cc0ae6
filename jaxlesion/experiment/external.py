"""A finished model at another site: its external validation, and its recalibration."""

import dataclasses
import functools
import os
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlesion.data.hashes import perceptual_hashes
from jaxlesion.errors import InputError
from jaxlesion.experiment import cohort, publishing, report_data
from jaxlesion.experiment.calibration import fitted_values
from jaxlesion.experiment.comparison import FINAL
from jaxlesion.experiment.evaluation import Outcome
from jaxlesion.experiment.results import Metrics, SplitMetrics
from jaxlesion.experiment.site import Settings, Site, open_site, output_folder
from jaxlesion.experiment.study import Study
from jaxlesion.model import file
from jaxlesion.model.members import Applied
from jaxlesion.model.model import Model
from jaxlesion.model.parts import stack
from jaxlesion.model.prediction import Prediction
from jaxlesion.posterior import calibration
from jaxlesion.runtime.files import require_writable, write_json
from jaxlesion.runtime.outputs import Outputs
from jaxlesion.runtime.tensors import Arrays


def evaluate(
    models: Model | Mapping[str, Model],
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    config: Settings = None,
    force: bool = False,
) -> Metrics:
    """Scores finished models on a labelled folder, leaving out what they were fitted on.

    Args:
        models: one, or several by name. The first is reported as `final`, and the others are paired with it.
        folder: as for `data.dir`.
        output: a folder for `metrics.json`, `cases.csv` and the report.
        config: how the folder is read and what is reported: its `data`, `columns`, `confidence.positive`,
            `evaluate` and `report`.
        force: also replace files that are not as we wrote them.
    """
    first, *others = [(FINAL, models)] if isinstance(models, Model) else models.items()
    named = {FINAL: first[1]} | {f"{name}_2" if name == FINAL else name: model for name, model in others}
    place, outputs = _writable(output, folder, force, "metrics.json", "cases.csv", "report.html")
    site = open_site(list(named.values()), folder, config)
    each = [own.model.predict_blocks(site.blocks(own.model)) for own in site.models]
    rows, catalog = site.usable(np.any([own.trained_on for own in each], 0))
    merged = [model.prediction(own) for model, own in zip(site.models, each, strict=True)]
    predictions = {name: own.take(rows) for name, own in zip(named, merged, strict=True)}

    model, posterior, final = named[FINAL], site.models[0].posterior, predictions[FINAL]
    study = Study(site.config, catalog, np.arange(len(rows)), site.classes, posterior, model.decision.rule)
    found = study.assess(final)
    fitted = (
        fitted_values(model) | dataclasses.asdict(posterior) | {"guaranteed": [False] * len(site.classes)}
    )
    metrics = SplitMetrics(
        fold=0,
        images={"test": len(rows)},
        leak=None,  # Another photograph of a lesion that it learnt from would not show.
        least_leak=0.0,
        cohort=cohort.describe(catalog, {}, site.config),
        training={},
        calibration=fitted | {"classes": site.classes, "positive": (found["positive"] or {}).get("name")},
        final={"method": model.folds[0].method, "validation": {}},
        methods=study.methods(predictions, FINAL),
        unknown_classes=_unknown_classes(site, merged[0]) or None,
        **found,
    )
    images = study.cases["image"].tolist()
    cases = final.table(images).drop(columns="image").assign(truth=catalog.rows["label"])
    drawn: Arrays = {"labels": study.labels, "probabilities": final.probabilities}
    report = site.config.report
    if place and report.enabled and report.images and model.explaining:
        drawn |= _mistakes(model, study, final, each[0].probabilities[rows].argmax(1))
    outcome = Outcome(metrics, images, {FINAL: final.scores}, {"cases.csv": dict(cases)}, drawn)
    protocol = {"design": "external", "model_licence": model.licence, "models": [first[0], *list(named)[1:]]}
    whole = publishing.gather_metrics(site.config, catalog, model, [outcome], protocol)
    if place:
        with outputs.writing() as stage:
            columns = model.columns if site.classes == model.classes else site.classes
            publishing.write_results(lambda name: stage(place / name), site.config, columns, [outcome], whole)
            write_json(stage(place / "metrics.json"), whole.for_json())
    return whole


def calibrate(
    model: Model,
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str] | None = None,
    *,
    config: Settings = None,
    force: bool = False,
) -> Model:
    """The model, with its prevalence, probabilities, sets and threshold fitted to a labelled folder.

    Those images then count as trained on, so that they never judge it. The arguments are as for `evaluate`.
    """
    place, outputs = _writable(output, folder, force, file.MODEL_FILE)
    site = open_site([model], folder, config)
    if site.classes != model.classes:
        raise InputError(
            "A model is calibrated for its own classes, and config.data.class_map changes them. For others, "
            "train a model from this one with --config.train.weights."
        )
    blocks = [
        (model.outputs(functools.partial(Applied, model, own)).scores, perceptual_hashes(own[model.size]))
        for own in site.blocks(model)
    ]
    scores, hashes = map(np.concatenate, zip(*blocks, strict=True))
    rows, catalog = site.usable(model.has_seen(hashes))
    labels, lesions = (
        pd.Index(model.classes).get_indexer(catalog.rows["label"]),
        catalog.one_a_lesion(np.arange(len(rows))),
    )
    # One more image, shared out as in training, keeps a class that the site has not seen possible.
    counts = np.bincount(labels, minlength=len(model.classes)) + model.posterior.prevalence
    wanted = site.config.confidence
    posterior = calibration.calibrate(
        dataclasses.replace(model.posterior, prevalence=(counts / counts.sum()).tolist()),
        scores[rows[lesions]],
        labels[lesions],
        catalog.lesion_sizes[lesions],
        coverage=wanted.coverage,
        positives=site.models[0].positives,
        sensitivity=wanted.sensitivity,
    )
    model = model.with_folds(posteriors={model.mode: posterior}).having_seen(hashes[rows])
    if place:
        with outputs.writing() as stage:
            file.save(model, stage(place / file.MODEL_FILE))
    return model


def _writable(
    output: str | os.PathLike[str] | None, folder: str | os.PathLike[str], force: bool, *names: str
) -> tuple[Path | None, Outputs]:
    place, outputs = output_folder(output, folder) if output else None, Outputs(force)
    if place:
        require_writable(place)
        outputs.check(place / name for name in names)
        if file.MODEL_FILE in names and (place / file.MODEL_FILE).exists() and not force:
            raise InputError(
                f"{place} holds a model, which would be lost. Name another --output, or give --force."
            )
    return place, outputs


def _unknown_classes(site: Site, predicted: Prediction) -> dict[str, dict]:
    """For each class that the model lacks, what it called those images."""
    table = pd.DataFrame({"called": predicted.labels, "unfamiliar": predicted.unfamiliar})
    return {
        name: {
            "images": len(own),
            "unfamiliar": int(own["unfamiliar"].sum()),
            "called": own["called"].value_counts().reindex(site.classes, fill_value=0).to_dict(),
        }
        for name, own in table.groupby(site.catalog.rows["label"])
        if name not in site.classes
    }


def _mistakes(model: Model, study: Study, predicted: Prediction, own_classes: np.ndarray) -> Arrays:
    """The maps are for `own_classes`, the model's most probable ones before any merging."""

    def heat_maps(rows: np.ndarray, _: np.ndarray) -> Arrays:
        block = stack([model.decode(study.catalog.files[row]) for row in rows])
        pixels, maps = Applied(model, block, model.folds).heat_maps(own_classes[rows])
        return {"pixels": pixels, "maps": maps}

    images = study.cases["image"].to_numpy(str)
    found = report_data.mistakes(images, study.labels, predicted.probabilities, heat_maps)
    return {"mistakes": found} if found else {}
