"""The calibration stage: the posteriors and the OOD detector, and their check on the test rows."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxlesion.config.schema import SHIFT_MODES
from jaxlesion.evaluation import reliability
from jaxlesion.experiment.planning import positive_class
from jaxlesion.experiment.subset import HELD_OUT, Subset
from jaxlesion.methods import SHIFTING
from jaxlesion.model.model import WITH_METADATA, Model
from jaxlesion.model.prediction import Prediction
from jaxlesion.posterior.calibration import calibrate
from jaxlesion.posterior.ood import Detector, fit_detector
from jaxlesion.posterior.probabilities import RULES, Posterior

# From a part of the split to several classifiers' scores on it, `[N, K]`.
Classifiers = Callable[[Subset], Mapping[str, np.ndarray]]


def calibrated(test: Subset) -> Subset:
    """With a posterior for each method and for the cheap shift modes, and knowing its own images."""
    config, model, held_out, posteriors = test.config, test.model, test.on("calibration"), {}

    def scores(model: Model) -> np.ndarray | None:
        return held_out.of(model).outputs().scores if len(held_out.rows) else None

    variants: list[Model] = []
    whole = None
    if SHIFTING in model.folds[0].heads:
        if test.fits_margins:
            whole = _fit(test, model.using("all").posterior, scores(model.using("all")))
            model = _with_margins(test, whole)
        # With the table, every mode comes at no further cost.
        modes = [
            model.ensemble.mode,
            "none",
            *["all"] * bool(whole),
            *(SHIFT_MODES if config.shifting.table else config.confidence.modes),
        ]
        variants += map(model.using, dict.fromkeys(modes))
    variants += [model.using(method=name) for name in model.folds[0].heads if name != SHIFTING]
    for own in variants:
        # The margins are for the whole lattice's decisions, so its powers stay.
        given = whole if own.modes[0] == "adaptive" else None
        posteriors[own.modes[0]] = _fit(test, given or own.posterior, scores(own), keep_powers=bool(given))
    for own in variants if model.folds[0].metadata else ():
        # The powers stay, so that an image whose age, sex and site are missing keeps its probabilities.
        mode = own.modes[0]
        posteriors[mode + WITH_METADATA] = _fit(
            test, posteriors[mode], scores(own.with_metadata()), keep_powers=True
        )
    hashes = test.on("train").ood_inputs()["hashes"]
    return test.of(model.with_folds(posteriors=posteriors, ood=_detector(test), trained=hashes))


def probabilities(test: Subset, classifiers: Classifiers, *, adjusted: bool = True) -> dict[str, np.ndarray]:
    """On the test rows. Each classifier gets a posterior of its own, as the final one does."""
    held_out = classifiers(test.on("calibration")) if len(test.on("calibration").rows) else {}
    start = test.model.decision.uncalibrated(adjusted=adjusted)
    return {
        name: _fit(test, start, held_out.get(name)).probabilities(own)
        for name, own in classifiers(test).items()
    }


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


def check(test: Subset, predicted: Prediction) -> dict[str, Any]:
    """What the probabilities, the sets, the threshold and the OOD flag achieve on these rows."""
    model, labels, lesions = test.model, test.labels, test.groups
    sets = np.array([[name in own for name in model.classes] for own in predicted.sets])
    plain = dataclasses.replace(model.posterior, temperature=1.0, prevalence_power=1.0)
    found = {
        "probabilities": reliability.calibration_error(predicted.probabilities, labels),
        "uncalibrated": reliability.calibration_error(plain.probabilities(test.outputs().scores), labels),
        "sets": reliability.coverage(sets, labels, lesions, model.classes),
        "unfamiliar": reliability.share(predicted.unfamiliar, lesions),
    }
    if predicted.over_threshold is not None:
        positive = labels == model.posterior.positive
        found["threshold"] = reliability.screening(predicted.over_threshold, positive, lesions)
    return found


def _fit(
    test: Subset, start: Posterior, scores: np.ndarray | None, *, keep_powers: bool = False
) -> Posterior:
    """`scores` are on the calibration rows, or None if there are no such rows."""
    config, held_out = test.config, test.on("calibration")
    return calibrate(
        start,
        np.empty((0, len(test.model.classes))) if scores is None else scores,
        held_out.labels,
        test.fold.lesion_sizes[held_out.rows],
        coverage=config.confidence.coverage,
        positive=positive_class(config, test.fold.catalog),
        sensitivity=config.confidence.sensitivity,
        keep_powers=keep_powers,
    )


def _with_margins(test: Subset, whole: Posterior) -> Model:
    """The model, stopping early where neither of the whole lattice's decisions is in doubt."""
    model, parts = test.model, [own for own in map(test.on, HELD_OUT) if len(own.rows)]
    tables = [(own.on_shares(), np.arange(len(own.rows))) for own in parts]
    scores = [
        np.concatenate([score(member, rows, share) for score, rows in tables])
        for member, share in enumerate(model.ensemble.shares())
    ]
    head = model.ensemble.with_margins(scores, np.stack(list(map(whole.weights, RULES))))
    return model.with_folds(heads=model.folds[0].heads | {SHIFTING: head})


def _detector(test: Subset) -> Detector:
    training = test.on("train").ood_inputs()
    held_out = [own.ood_inputs()["statistics"] for own in map(test.on, HELD_OUT) if len(own.rows)]
    known = training["statistics"]
    if not held_out:
        # Rows lie nearer to a fit that they were part of, so a tenth stays out to set the limit.
        known, held_out = np.delete(known, np.s_[::10], 0), [known[::10]]
    return fit_detector(
        known, np.concatenate(held_out), training["contrast"], test.config.confidence.ood_rate
    )
