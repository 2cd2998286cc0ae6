"""Pooled out-of-fold results. No image is scored by a network, a posterior or a threshold that saw it."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxlesion.data.splits import PARTS, known_leak, leak
from jaxlesion.experiment import cohort, report_data
from jaxlesion.experiment.ablations.shifting import shifts_used
from jaxlesion.experiment.calibration import HeldOut, with_posteriors
from jaxlesion.experiment.comparison import CONTROL, FINAL
from jaxlesion.experiment.evaluation import Outcome, untested
from jaxlesion.experiment.fitting import Split
from jaxlesion.experiment.study import Study
from jaxlesion.experiment.subset import Subset
from jaxlesion.methods import SHIFTING
from jaxlesion.model.model import WITH_METADATA, Model
from jaxlesion.model.prediction import Prediction, joined


def pooled(tests: Sequence[Subset], kept: Split) -> Outcome:
    """`tests` are each split's test rows, uncalibrated. `kept` has the model that learnt from everything."""
    config, catalog, model = kept.test.config, kept.test.fold.catalog, kept.test.model
    rows, leaks = (
        np.concatenate([test.rows for test in tests]),
        [known_leak(catalog, t.fold.parts) for t in tests],
    )
    shares = [len(test.rows) / len(rows) for test in tests]
    subsets = {f"fold {test.fold.number}": test.rows for test in tests}
    subsets["training alone"] = np.setdiff1d(range(len(catalog.rows)), rows)
    metrics = dataclasses.replace(
        untested(kept),
        fold=0,
        images={part: len(kept.test.fold.rows(part)) for part in PARTS} | {"test": len(rows)},
        leak=None if None in leaks else float(np.dot(shares, leaks)),
        least_leak=float(np.dot(shares, [leak(catalog, test.fold.parts) for test in tests])),
        cohort=cohort.describe(catalog, subsets, config),
    )
    if not config.evaluate.test:
        return Outcome(metrics)

    models = [with_posteriors(test, HeldOut([own for own in tests if own is not test])) for test in tests]
    each = [_predictions(test, own) for test, own in zip(tests, models, strict=True)]
    predictions = {name: joined([own[name] for own in each], model.classes) for name in each[0]}
    plain = [
        own.posterior.plain.probabilities(t.outputs().scores) for t, own in zip(tests, models, strict=True)
    ]
    study, final = Study.of(config, catalog, rows, model), predictions[FINAL]
    found = study.assess(final, np.concatenate(plain))
    del found["confidence"]["unfamiliar"]  # The splits' models have no detector.
    found["methods"] = study.methods(predictions, CONTROL if CONTROL in predictions else FINAL)
    if SHIFTING in model.folds[0].heads:
        found["shifts"] = shifts_used(model.ensemble, predictions.get("shifted_ensemble", final).shifts)
    images, folds = study.cases["image"].tolist(), np.repeat(range(len(tests)), [len(t.rows) for t in tests])
    cases = final.table(images).drop(columns=["image", "unfamiliar", "trained_on"]).assign(fold=folds)
    return Outcome(
        dataclasses.replace(metrics, **found),
        images,
        {name: own.scores for name, own in predictions.items()},
        {"cases.csv": dict(cases)},
        report_data.gather(tests[0], each[0][FINAL])
        | {"labels": study.labels, "probabilities": final.probabilities},
    )


def _predictions(test: Subset, model: Model) -> dict[str, Prediction]:
    """By classifier. The scores are those that `test` has kept, and the posteriors are the model's."""
    variants = {name: model.using(method=name) for name in model.folds[0].heads if name != SHIFTING}
    if SHIFTING in model.folds[0].heads:
        variants[CONTROL] = model.using("none")
        if model.ensemble.mode != "none":
            variants["shifted_ensemble"] = model.using(method=SHIFTING)
    variants[FINAL] = model
    if model.folds[0].metadata:
        variants[FINAL + WITH_METADATA] = model.with_metadata()
    return {
        name: own.prediction(own.answers(lambda _: test, test.metadata if own.takes_metadata else None))
        for name, own in variants.items()
    }
