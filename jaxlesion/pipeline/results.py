"""Measures one split's methods on its test rows."""

import dataclasses
import functools
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlesion.data.splits import PARTS, known_leak, leak
from jaxlesion.evaluation.intervals import evaluate
from jaxlesion.evaluation.subgroups import subgroups
from jaxlesion.pipeline import ablation, calibrating, comparison, exhibits, members
from jaxlesion.pipeline.comparison import CONTROL, FINAL
from jaxlesion.pipeline.fitting import Fit
from jaxlesion.pipeline.localizing import Localizing
from jaxlesion.pipeline.model import WHALE, WITH_DETAILS
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.pipeline.selecting import Selecting
from jaxlesion.pipeline.workdir import Arrays
from jaxlesion.posterior.probabilities import RULES
from jaxlesion.shifting.ensemble import POOLINGS


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One split's entry in `metrics.json`, its test images, their scores by method, and other tables.

    `exhibits` are the arrays that the report draws.
    """

    metrics: dict[str, Any]
    images: list[str] = dataclasses.field(default_factory=list)
    scores: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    tables: dict[str, Arrays] = dataclasses.field(default_factory=dict)
    exhibits: Arrays = dataclasses.field(default_factory=dict)


def measure(config: ConfigDict, fit: Fit, located: Localizing | None, uncropped: Fit | None) -> Outcome:
    test, fold, model = fit.test, fit.test.fold, fit.test.model
    metrics = _before_the_test(config, fit, located)
    if not (config.evaluate.test and len(test.rows)):
        return Outcome(metrics)
    outputs, looks, shifts = test.outputs(), test.looks(), test.shifted()["shifts"]
    predicted = model.conclude(outputs, [looks["textures"]], looks["contrast"], looks["signatures"])
    rule, resamples = model.decision.rule, config.evaluate.resamples
    images = fold.catalog.rows["image"].iloc[test.rows].tolist()
    tables = {"cases.csv": dict(predicted.table(images).drop(columns="image"))}
    metrics["confidence"] = calibrating.check(test, outputs["pooled"], predicted)
    metrics["subgroups"] = subgroups(
        fold.details(test.rows),
        test.labels,
        predicted.scores,
        fold.groups("test"),
        model.classes,
        resamples,
    )
    metrics["shifts"] = {
        "lattice": len(model.shifting.offsets),
        "mean": shifts.mean(),
        "most": int(shifts.max()),
    }
    if test.tabled:
        metrics["partitions"] = {
            f"shifted_ensemble_{own}": _partitions(config, test, own) for own in POOLINGS
        }
    if located:
        metrics["localization"]["test"] = located.measure("test")
        tables["localization.csv"] = located.overlaps("test")

    methods = _methods(config, test, uncropped)
    measured = functools.partial(comparison.measured, test, resamples=resamples)
    metrics["methods"] = measured(methods, rule, against=CONTROL)
    (other,) = set(RULES) - {rule}
    under_other = measured({name: methods[name] for name in (FINAL, CONTROL)}, other, against=CONTROL)
    metrics["methods"][f"{FINAL}_for_{other}"] = under_other[FINAL]
    scores = {f"{FINAL}_for_{other}": model.posterior.scores(methods[FINAL], other)}
    if selecting := fit.selecting:
        steps = _steps(config, test, selecting, uncropped) | {WHALE: methods[WHALE]}
        metrics["ablation"] = measured(steps, rule, against=WHALE)
        methods |= steps
        if config.whale.classifiers:
            others, seconds = ablation.classifiers(selecting)
            compared = {WHALE: model.posterior.scores(methods[WHALE], rule)} | others
            found = evaluate(
                test.labels, compared, fold.groups("test"), model.classes, against=WHALE, resamples=resamples
            )
            metrics["classifiers"] = {
                name: own
                | {"decision": RULES[rule] if name == WHALE else "largest score", "seconds": seconds[name]}
                for name, own in found.items()
            }
            scores |= others
        if config.whale.repeats > 1:
            metrics["repeats"] = ablation.repeats(selecting, test, config.whale.repeats)
    scores = {name: model.posterior.scores(own, rule) for name, own in methods.items()} | scores
    return Outcome(metrics, images, scores, tables, exhibits.gather(config, test, predicted))


def _methods(config: ConfigDict, test: Scoring, uncropped: Fit | None) -> dict[str, np.ndarray]:
    """Each method's probabilities. Those that the model can predict by have the model's own posteriors."""
    model, (fitted,), methods = test.model, test.model.folds, {}
    if uncropped:
        methods = calibrating.probabilities(config, uncropped.test, comparison.unshifted)
        methods[f"{CONTROL}_uncropped"] = methods.pop(CONTROL)
    methods |= calibrating.probabilities(config, test, comparison.shift_methods)
    if fitted.head:
        methods[WHALE] = fitted.posteriors[WHALE].probabilities(test.using(WHALE).outputs()["pooled"])
    pooled = test.outputs()["pooled"]
    methods[FINAL] = model.posterior.probabilities(pooled)
    if fitted.odds:
        informed = model.weigh(pooled, test.fold.details(test.rows))
        methods[FINAL + WITH_DETAILS] = model.with_details().posterior.probabilities(informed)
    return methods


def _steps(
    config: ConfigDict, test: Scoring, selecting: Selecting, uncropped: Fit | None
) -> dict[str, np.ndarray]:
    """The probabilities of paper B's method with each step taken out."""

    def outputs(scoring: Scoring) -> dict[str, np.ndarray]:
        steps = ablation.steps(selecting, scoring)
        if not uncropped:
            return steps
        return {
            f"{WHALE}_uncropped": uncropped.test.on(scoring.part).using(WHALE).outputs()["pooled"]
        } | steps

    return calibrating.probabilities(config, test, outputs, whale=True)


def _partitions(config: ConfigDict, test: Scoring, pooling: str) -> dict[str, Any]:
    """The spread of the shifted ensemble's measures over random partitions."""
    outputs = functools.partial(
        comparison.partition_outputs, pooling=pooling, draws=config.shifting.partitions
    )
    probabilities = calibrating.probabilities(config, test, outputs)
    results = comparison.measured(test, probabilities, test.model.decision.rule, resamples=0)
    return comparison.spread(list(results.values()))


def _before_the_test(config: ConfigDict, fit: Fit, located: Localizing | None) -> dict[str, Any]:
    """What training and validation rows alone tell."""
    fold, model = fit.test.fold, fit.test.model
    metrics: dict[str, Any] = {
        "fold": fold.number,
        "images": {part: len(fold.rows(part)) for part in PARTS},
        "leak": known_leak(fold.catalog, fold.parts),
        "least_leak": leak(fold.catalog, fold.parts),
        "training": members.histories(list(model.networks), fit.test.workdir, fold.number),
        "calibration": calibrating.fitted_values(model),
        "final": {"method": model.folds[0].method, "validation": fit.validation},
    }
    if located:
        metrics["localization"] = {"training_masks": len(located.taught)}
        if len(fold.rows("validation")):
            metrics["localization"]["validation"] = located.measure("validation")
    if fit.selecting:
        metrics["selection"] = ablation.summary(fit.selecting)
    if config.sweep.enabled:
        sweep, draws = config.sweep, config.shifting.partitions
        metrics["sweep"] = comparison.sweep(fit.test.on("validation"), sweep.rhos, sweep.strides, draws)
    return metrics
