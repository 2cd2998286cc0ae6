"""The calibration stage, and its check on the test rows."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlesion.evaluation import reliability
from jaxlesion.pipeline.model import WHALE, WITH_DETAILS, Model
from jaxlesion.pipeline.planning import positive_class
from jaxlesion.pipeline.prediction import Prediction
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.pipeline.settings import SHIFT_MODES
from jaxlesion.posterior.calibration import calibrate
from jaxlesion.posterior.ood import fit_familiar
from jaxlesion.posterior.probabilities import Posterior

# From a part of the split to each method's pooled outputs on it, `[N, K]`.
Methods = Callable[[Scoring], Mapping[str, np.ndarray]]


def fit_posterior(
    config: ConfigDict,
    test: Scoring,
    start: Posterior,
    pooled: np.ndarray | None,
    *,
    keep_powers: bool = False,
) -> Posterior:
    """`pooled` are a method's outputs on the calibration rows, or None if there are no such rows."""
    held_out = test.on("calibration")
    return calibrate(
        start,
        np.empty((0, len(test.model.classes))) if pooled is None else pooled,
        held_out.labels,
        test.fold.lesion_sizes[held_out.rows],
        coverage=config.confidence.coverage,
        positive=positive_class(config, test.fold.catalog),
        sensitivity=config.confidence.sensitivity,
        keep_powers=keep_powers,
    )


def held_out_outputs(test: Scoring, methods: Methods) -> Mapping[str, np.ndarray]:
    return methods(test.on("calibration")) if len(test.on("calibration").rows) else {}


def probabilities(
    config: ConfigDict, test: Scoring, methods: Methods, *, whale: bool = False
) -> dict[str, np.ndarray]:
    """On the test rows. Every method that is compared gets a posterior of its own, as the final one does."""
    held_out, start = held_out_outputs(test, methods), test.model.decision.uncalibrated(whale=whale)
    return {
        name: fit_posterior(config, test, start, held_out.get(name)).probabilities(pooled)
        for name, pooled in methods(test).items()
    }


def calibrated(config: ConfigDict, test: Scoring) -> Scoring:
    """The same, with a model that is calibrated for its own mode and the cheap ones, and knows its images."""
    model, (fitted,) = test.model, test.model.folds
    # With the table, every mode comes at no further cost.
    modes = [
        model.shifting.mode,
        "none",
        *(SHIFT_MODES if config.shifting.table else config.confidence.modes),
    ]
    modes = list(dict.fromkeys(modes + [WHALE] * bool(fitted.head)))

    pooled = held_out_outputs(test, lambda own: {mode: own.using(mode).outputs()["pooled"] for mode in modes})
    posteriors = {
        mode: fit_posterior(config, test, model.decision.uncalibrated(whale=mode == WHALE), pooled.get(mode))
        for mode in modes
    }
    details = test.fold.details(test.on("calibration").rows)
    for mode in modes if fitted.odds else ():
        informed = model.weigh(pooled[mode], details) if pooled else None
        # So that an image whose age, sex and site are missing keeps its probabilities.
        posteriors[mode + WITH_DETAILS] = fit_posterior(
            config, test, posteriors[mode], informed, keep_powers=True
        )
    training = test.on("train").looks()
    held_out = [
        own.looks()["textures"] for own in map(test.on, ("validation", "calibration")) if len(own.rows)
    ]
    known = training["textures"]
    if not held_out:
        # Rows lie nearer to a fit that they were part of, so a tenth stays out to set the limit.
        known, held_out = np.delete(known, np.s_[::10], 0), [known[::10]]
    familiar = fit_familiar(
        known, np.concatenate(held_out), training["contrast"], config.confidence.unfamiliar
    )
    fitted = dataclasses.replace(
        fitted, posteriors=posteriors, familiar=familiar, trained=training["signatures"]
    )
    return dataclasses.replace(test, model=dataclasses.replace(model, folds=(fitted,)))


def fitted_values(model: Model) -> dict[str, Any]:
    """What the calibration rows gave, for `metrics.json`."""
    own = model.posterior
    return dataclasses.asdict(own) | {
        "classes": model.classes,
        "mode": model.modes[0],
        "positive": None if own.positive is None else model.classes[own.positive],
        "positive_guaranteed": own.positive_threshold is not None,
        "caveat": model.caveat,
    }


def check(test: Scoring, pooled: np.ndarray, predicted: Prediction) -> dict[str, Any]:
    """What the probabilities, the sets, the threshold and the flag achieve on these rows."""
    model, labels, lesions = test.model, test.labels, test.fold.groups(test.part)
    sets = np.array([[name in own for name in model.classes] for own in predicted.sets])
    plain = dataclasses.replace(model.posterior, temperature=1.0, prevalence_power=1.0)
    found = {
        "probabilities": reliability.calibration_error(predicted.probabilities, labels),
        "uncalibrated": reliability.calibration_error(plain.probabilities(pooled), labels),
        "sets": reliability.coverage(sets, labels, lesions, model.classes),
        "unfamiliar": reliability.share(predicted.unfamiliar, lesions),
    }
    if predicted.over_threshold is not None:
        positive = labels == model.posterior.positive
        found["threshold"] = reliability.screening(predicted.over_threshold, positive, lesions)
    return found
