"""The evaluation stage: one split's metrics, predictions and tables."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlesion.data.splits import PARTS, known_leak, leak
from jaxlesion.evaluation.subgroups import subgroups
from jaxlesion.experiment import calibration, report_data
from jaxlesion.experiment.ablations import shifting
from jaxlesion.experiment.ablations.whale import WhaleAblation
from jaxlesion.experiment.comparison import CONTROL, FINAL, compared
from jaxlesion.experiment.localization import Localizing
from jaxlesion.experiment.results import SplitMetrics
from jaxlesion.experiment.subset import Subset
from jaxlesion.methods import SHIFTING, WHALE
from jaxlesion.model.model import WITH_METADATA, Model
from jaxlesion.posterior.probabilities import RULES
from jaxlesion.runtime.tensors import Arrays


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One split's metrics, its test images, their scores by classifier, and what else is written."""

    metrics: SplitMetrics
    images: list[str] = dataclasses.field(default_factory=list)
    scores: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    tables: dict[str, Arrays] = dataclasses.field(default_factory=dict)
    report_data: Arrays = dataclasses.field(default_factory=dict)


def evaluate(
    test: Subset,
    histories: Mapping[str, dict],
    validation: Mapping[str, float],
    located: Localizing | None,
    uncropped: Subset | None,
) -> Outcome:
    """`validation` is each method's metric there, and `uncropped` has the control model on whole images."""
    config, model, fold, heads = test.config, test.model, test.fold, test.model.folds[0].heads
    whale, tested = WhaleAblation(test), bool(config.evaluate.test and len(test.rows))
    metrics = SplitMetrics(
        fold=fold.number,
        images={part: len(fold.rows(part)) for part in PARTS},
        leak=known_leak(fold.catalog, fold.parts),
        least_leak=leak(fold.catalog, fold.parts),
        training=histories,
        calibration=calibration.fitted_values(model),
        final={"method": model.folds[0].method, "validation": validation},
        localization=located.metrics(["validation", *["test"] * tested]) if located else None,
        selection=whale.summary() if WHALE in heads else None,
        sweep=shifting.sweep(test.on("validation")) if config.sweep.enabled else None,
    )
    if not tested:
        return Outcome(metrics)

    predicted, rule, methods = test.prediction(), model.decision.rule, _methods(test, uncropped)
    # That one is a row of paper B's ablation.
    steps = {name: methods.pop(name) for name in [f"{WHALE}_uncropped"] if name in methods}
    (other,) = set(RULES) - {rule}
    against = CONTROL if CONTROL in methods else FINAL
    under_other = compared(test, {name: methods[name] for name in (FINAL, against)}, other, against=against)
    found: dict[str, Any] = {
        "methods": compared(test, methods, against=against) | {f"{FINAL}_for_{other}": under_other[FINAL]},
        "confidence": calibration.check(test, predicted),
        "subgroups": subgroups(
            test.metadata,
            test.labels,
            predicted.scores,
            test.groups,
            model.classes,
            config.evaluate.resamples,
        ),
    }
    scores = {f"{FINAL}_for_{other}": model.posterior.scores(methods[FINAL], other)}
    if SHIFTING in heads:
        found |= shifting.on_test(test)
    if WHALE in heads:
        steps |= calibration.probabilities(test, whale.variants, adjusted=False) | {WHALE: methods[WHALE]}
        found["ablation"], methods = compared(test, steps, against=WHALE), methods | steps
        if config.whale.classifiers:
            found["classifiers"], others = whale.classifiers(methods[WHALE])
            scores |= others
        if config.whale.repeats > 1:
            found["repeats"] = whale.repeats()
    images = fold.catalog.rows["image"].iloc[test.rows].tolist()
    tables = {"cases.csv": dict(predicted.table(images).drop(columns="image"))}
    if located:
        tables["localization.csv"] = located.overlaps("test")
    scores = {name: model.posterior.scores(own, rule) for name, own in methods.items()} | scores
    return Outcome(
        dataclasses.replace(metrics, **found), images, scores, tables, report_data.gather(test, predicted)
    )


def _methods(test: Subset, uncropped: Subset | None) -> dict[str, np.ndarray]:
    """Each classifier's probabilities. The model's own methods have its own posteriors."""
    model, heads, methods = test.model, test.model.folds[0].heads, {}

    def probabilities(own: Model, subset: Subset = test) -> np.ndarray:
        return own.posterior.probabilities(subset.of(own).outputs().scores)

    if SHIFTING in heads:
        if uncropped:
            methods = calibration.probabilities(uncropped, shifting.unshifted)
            methods[f"{CONTROL}_uncropped"] = methods.pop(CONTROL)
        methods |= calibration.probabilities(test, shifting.variants)
        if model.ensemble.mode != "none":
            methods["shifted_ensemble"] = probabilities(model.using(method=SHIFTING))
    for name in (name for name in heads if name != SHIFTING):
        if uncropped:
            whole, label = uncropped.model.using(method=name), f"{name}_uncropped"
            methods |= calibration.probabilities(
                uncropped.of(whole),
                lambda subset, label=label: {label: subset.outputs().scores},  # type: ignore[misc]
                adjusted=heads[name].logit_adjusted,
            )
        methods[name] = probabilities(model.using(method=name))
    methods[FINAL] = probabilities(model)
    if model.folds[0].metadata:
        methods[FINAL + WITH_METADATA] = probabilities(model.with_metadata())
    return methods
