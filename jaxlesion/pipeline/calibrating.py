"""The calibration stage, and its check on the test rows."""

import dataclasses
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlesion.evaluation import reliability
from jaxlesion.evaluation.calibration import Calibration, calibrate, fewest_lesions
from jaxlesion.evaluation.familiarity import fit_familiar
from jaxlesion.pipeline.model import WHALE, WITH_DETAILS, Model
from jaxlesion.pipeline.planning import positive_class
from jaxlesion.pipeline.prediction import Prediction
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.pipeline.settings import SHIFT_MODES


def calibrated(config: ConfigDict, test: Scoring) -> Scoring:
    """The same, with a model that is calibrated for its own mode and the cheap ones, and knows its images."""
    model, settings, scoring = test.model, config.confidence, test.on("calibration")
    (fitted,) = model.folds
    # With the table, every mode and pooling comes at no further cost.
    tabled = config.shifting.table and len(scoring.rows)
    lattice = scoring.table("lattice", model.shifting.offsets) if tabled else None

    def outputs(mode: str) -> np.ndarray:
        if not len(scoring.rows):
            return np.empty((0, len(model.classes)))
        own = scoring.using(mode)
        return own.outputs(None if mode == WHALE else own.shifted(lattice))["pooled"]

    def fit(pooled: np.ndarray) -> Calibration:
        return calibrate(
            model.decision,
            pooled,
            scoring.labels,
            test.fold.lesion_sizes[scoring.rows],
            coverage=settings.coverage,
            positive=positive_class(config, test.fold.catalog),
            sensitivity=settings.sensitivity,
        )

    modes = [model.shifting.mode, "none", *(SHIFT_MODES if lattice else settings.modes)]
    modes += [WHALE] * bool(fitted.head)
    pooled = {mode: outputs(mode) for mode in dict.fromkeys(modes)}
    if fitted.odds:
        details = test.fold.details(scoring.rows)
        pooled |= {mode + WITH_DETAILS: model.weigh(own, details) for mode, own in pooled.items()}
    training = test.on("train").looks()
    held_out = [own.looks()["textures"] for own in (test.on("validation"), scoring) if len(own.rows)]
    known = training["textures"]
    if not held_out:
        # Rows lie nearer to a fit that they were part of, so a tenth stays out to set the limit.
        known, held_out = np.delete(known, np.s_[::10], 0), [known[::10]]
    fitted = dataclasses.replace(
        fitted,
        calibrations={mode: fit(own) for mode, own in pooled.items()},
        familiar=fit_familiar(known, np.concatenate(held_out), settings.unfamiliar),
        trained=training["signatures"],
    )
    return dataclasses.replace(test, model=dataclasses.replace(model, folds=(fitted,)))


def fitted_values(model: Model) -> dict[str, Any]:
    """What the calibration rows gave, for `metrics.json`."""
    own = model.calibration
    entry = dataclasses.asdict(own) | {"classes": model.classes, "mode": model.modes[0], "positive": None}
    if own.positive is not None:
        entry["positive"] = model.classes[own.positive]
        entry["positive_guaranteed"] = own.lesions[own.positive] >= fewest_lesions(own.sensitivity)
    return entry


def check(test: Scoring, pooled: np.ndarray, predicted: Prediction) -> dict[str, Any]:
    """What the probabilities, the sets, the threshold and the flag achieve on these rows."""
    model, labels, lesions = test.model, test.labels, test.fold.groups(test.part)
    sets = np.array([[name in own for name in model.classes] for own in predicted.sets])
    found = {
        "probabilities": reliability.calibration_error(predicted.probabilities, labels),
        "uncalibrated": reliability.calibration_error(model.decision.probabilities(pooled), labels),
        "sets": reliability.coverage(sets, labels, lesions, model.classes),
        "unfamiliar": reliability.share(predicted.unfamiliar, lesions),
    }
    if predicted.over_threshold is not None:
        positive = labels == model.calibration.positive
        found["threshold"] = reliability.screening(predicted.over_threshold, positive, lesions)
    return found
