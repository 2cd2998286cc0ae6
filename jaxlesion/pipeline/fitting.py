"""From a split's trained members to its model: adds paper B's head, and chooses between the methods."""

import dataclasses
from collections.abc import Sequence

import numpy as np
from ml_collections import ConfigDict

from jaxlesion.evaluation import measures
from jaxlesion.pipeline import members
from jaxlesion.pipeline.config import reading_options
from jaxlesion.pipeline.dataset import Fold
from jaxlesion.pipeline.localizing import Localizing
from jaxlesion.pipeline.model import WHALE, Fitted, Model
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.pipeline.selecting import Selecting
from jaxlesion.pipeline.shifts import Shifting
from jaxlesion.pipeline.workdir import Stamp, Workdir
from jaxlesion.posterior.decision import Decision
from jaxlesion.posterior.odds import fit_odds
from jaxlesion.training.sampling import class_prior


@dataclasses.dataclass(frozen=True)
class Fit:
    """`test` holds the split's model. `validation` is each method's measure, if they were compared."""

    test: Scoring
    selecting: Selecting | None
    validation: dict[str, float]


def fit(
    config: ConfigDict,
    trained: Sequence[members.Member],
    localizing: Localizing | None,
    fold: Fold,
    workdir: Workdir,
    stamp: Stamp,
    *,
    final: str,
) -> Fit:
    """`final` is a method, or "validation" for the one that does better there."""
    model = _assemble(config, trained, localizing, fold, workdir)
    test = Scoring(model, fold, "test", workdir, stamp, config.shifting.table)
    if not config.whale.enabled:
        return Fit(test, None, {})
    selecting = Selecting(config, test)
    head, validation = selecting.head, {}
    if final == "validation":
        validation = _compare(selecting)
        final = max(validation, key=validation.__getitem__)
    model = dataclasses.replace(model, folds=(dataclasses.replace(model.folds[0], head=head, method=final),))
    return Fit(dataclasses.replace(test, model=model), selecting, validation)


def combine(models: Sequence[Model]) -> Model:
    """One model that averages those of several splits."""
    prior, prevalence = np.mean([(m.decision.prior, m.decision.prevalence) for m in models], 0).tolist()
    decision = dataclasses.replace(models[0].decision, prior=tuple(prior), prevalence=tuple(prevalence))
    return dataclasses.replace(models[0], decision=decision, folds=tuple(m.folds[0] for m in models))


def _compare(selecting: Selecting) -> dict[str, float]:
    """Each method's validation measure. The search tunes on those rows, so it is cross-fitted."""
    validation = selecting.scoring.on("validation")
    model = validation.model

    def measure(method: str, outputs: np.ndarray) -> float:
        posterior = model.decision.uncalibrated(whale=method == WHALE)
        decided = posterior.decide(posterior.probabilities(outputs), model.decision.rule)
        table = measures.confusion(validation.labels, decided, len(model.classes))
        return float(getattr(measures, model.decision.rule)(table))

    outputs = {"shifting": validation.shifted()["pooled"], "whale": selecting.cross_fitted()}
    return {method: measure(method, own) for method, own in outputs.items()}


def _assemble(
    config: ConfigDict,
    trained: Sequence[members.Member],
    localizing: Localizing | None,
    fold: Fold,
    workdir: Workdir,
) -> Model:
    catalog = fold.catalog

    def prior(balance: float) -> tuple[float, ...]:
        return tuple(class_prior(catalog.labels[fold.rows("train")], len(catalog.classes), balance).tolist())

    settings = {"seed": config.seed, "members": len(trained), **config.shifting}
    extractors = (config.whale.extractors or config.members) if config.whale.enabled else ()
    variables = {m.name: members.trained_variables(m, workdir, fold.number) for m in trained}
    lesions, weight = fold.one_a_lesion("train"), config.evaluate.details
    odds = (
        fit_odds(fold.details(lesions), catalog.labels[lesions], len(catalog.classes), weight)
        if weight
        else None
    )
    return Model(
        classes=catalog.classes,
        columns=catalog.columns,
        size=config.data.size,
        licence=catalog.licence,
        networks={member.name: member.network for member in trained},
        extractors=tuple(member.name for member in trained if member.network in extractors),
        localization=localizing.localization if localizing else None,
        shifting=Shifting(**{field.name: settings[field.name] for field in dataclasses.fields(Shifting)}),
        decision=Decision(
            prior(config.train.balance), prior(0.0), config.evaluate.rule, config.evaluate.lean
        ),
        folds=(Fitted(variables, localizing.variables if localizing else {}, odds=odds),),
        named=reading_options(config)["columns"],
    )
