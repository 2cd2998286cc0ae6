"""The evaluation stage: one split's metrics, predictions and tables."""

import dataclasses
from typing import Any

import numpy as np

from jaxlesion.data.splits import PARTS, known_leak, leak
from jaxlesion.experiment import calibration, cohort, report_data
from jaxlesion.experiment.ablations import shifting
from jaxlesion.experiment.ablations.whale import WhaleAblation
from jaxlesion.experiment.comparison import CONTROL, FINAL, compared
from jaxlesion.experiment.fitting import Split
from jaxlesion.experiment.results import SplitMetrics
from jaxlesion.experiment.study import Study
from jaxlesion.experiment.subset import Subset
from jaxlesion.methods import SHIFTING, UNAUGMENTED, UNCROPPED, WHALE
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


def untested(split: Split) -> SplitMetrics:
    """What can be said without the test rows."""
    test, located = split.test, split.located
    config, model, fold, heads = test.config, test.model, test.fold, test.model.folds[0].heads
    tested = bool(config.evaluate.test and len(test.rows))
    return SplitMetrics(
        fold=fold.number,
        images={part: len(fold.rows(part)) for part in PARTS},
        leak=known_leak(fold.catalog, fold.parts),
        least_leak=leak(fold.catalog, fold.parts),
        cohort=cohort.describe(fold.catalog, {part: fold.rows(part) for part in PARTS}, config),
        training=split.histories,
        calibration=calibration.fitted_values(model)
        | {"parts": calibration.calibration_parts(config, model.folds[0].method)},
        final={"method": model.folds[0].method, "validation": split.validation},
        localization=located.metrics(["validation", *["test"] * tested]) if located else None,
        selection=WhaleAblation(test).summary() if WHALE in heads else None,
        sweep=shifting.sweep(test.on("validation")) if config.sweep.enabled else None,
    )


def evaluate(split: Split) -> Outcome:
    test, located, metrics = split.test, split.located, untested(split)
    config, model, fold, heads = test.config, test.model, test.fold, test.model.folds[0].heads
    if not (config.evaluate.test and len(test.rows)):
        return Outcome(metrics)

    predicted, rule, methods = test.prediction(), model.decision.rule, _methods(split)
    # That one is a row of paper B's ablation.
    steps = {name: methods.pop(name) for name in [WHALE + UNCROPPED] if name in methods}
    (other,) = set(RULES) - {rule}
    against = CONTROL if CONTROL in methods else FINAL
    under_other = compared(test, {name: methods[name] for name in (FINAL, against)}, other, against=against)
    study = Study.of(config, fold.catalog, test.rows, model)
    found: dict[str, Any] = {
        "methods": compared(test, methods, against=against) | {f"{FINAL}_for_{other}": under_other[FINAL]},
        **study.assess(predicted, model.posterior.plain.probabilities(test.outputs().scores)),
    }
    scores = {f"{FINAL}_for_{other}": model.posterior.scores(methods[FINAL], other)}
    if SHIFTING in heads:
        found |= shifting.on_test(test, split.unaugmented)
    if WHALE in heads:
        whale = WhaleAblation(test)
        steps |= calibration.probabilities(test, whale.variants, WHALE) | {WHALE: methods[WHALE]}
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


def _methods(split: Split) -> dict[str, np.ndarray]:
    """Each classifier's probabilities. The model's own methods have its own posteriors."""
    test, uncropped = split.test, split.uncropped
    model, heads, methods = test.model, test.model.folds[0].heads, {}

    def probabilities(own: Model, subset: Subset = test) -> np.ndarray:
        return own.posterior.probabilities(subset.of(own).outputs().scores)

    if SHIFTING in heads:
        if uncropped:
            methods = calibration.probabilities(uncropped, shifting.unshifted, SHIFTING)
            methods[CONTROL + UNCROPPED] = methods.pop(CONTROL)
        if plain := split.unaugmented:
            found = calibration.probabilities(plain, shifting.variants, SHIFTING)
            if plain.model.ensemble.mode != "none":
                found |= calibration.probabilities(
                    plain, lambda own: {"shifted_ensemble": own.outputs().scores}, SHIFTING
                )
            methods |= {name.replace(UNAUGMENTED, "") + UNAUGMENTED: own for name, own in found.items()}
        methods |= calibration.probabilities(test, shifting.variants, SHIFTING)
        if model.ensemble.mode != "none":
            methods["shifted_ensemble"] = probabilities(model.using(method=SHIFTING))
    for name in (name for name in heads if name != SHIFTING):
        if uncropped:
            whole, label = uncropped.model.using(method=name), name + UNCROPPED
            methods |= calibration.probabilities(
                uncropped.of(whole),
                lambda subset, label=label: {label: subset.outputs().scores},  # type: ignore[misc]
                name,
            )
        methods[name] = probabilities(model.using(method=name))
    methods[FINAL] = probabilities(model)
    if model.folds[0].metadata:
        methods[FINAL + WITH_METADATA] = probabilities(model.with_metadata())
    return methods
