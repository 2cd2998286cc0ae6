"""From a split's trained members to its model: fits each method's head, and chooses among them."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxlesion import methods
from jaxlesion.config.schema import Config
from jaxlesion.evaluation import metrics
from jaxlesion.experiment import calibration
from jaxlesion.experiment.dataset import Fold
from jaxlesion.experiment.localization import Localizing
from jaxlesion.experiment.store.cache import Store
from jaxlesion.experiment.subset import Subset
from jaxlesion.experiment.training import Planned
from jaxlesion.methods.head import Head
from jaxlesion.model.model import Model
from jaxlesion.model.parts import Fitted, Weights
from jaxlesion.posterior.decision import Decision
from jaxlesion.posterior.metadata import fit_likelihood_ratios
from jaxlesion.runtime import plugins
from jaxlesion.runtime.quantization import rounded
from jaxlesion.training.sampling import class_prior


@dataclasses.dataclass(frozen=True, eq=False)
class Split:
    """`validation` is each method's metric there, and the last two have the control models."""

    test: Subset
    histories: Mapping[str, dict]
    validation: Mapping[str, float]
    located: Localizing | None
    uncropped: Subset | None
    unaugmented: Subset | None

    def calibrated(self, out_of_fold: calibration.HeldOut | None = None) -> Split:
        return dataclasses.replace(self, test=calibration.calibrated(self.test, out_of_fold))


def fit(
    config: Config, members: Sequence[Planned], localizing: Localizing | None, fold: Fold, store: Store
) -> Subset:
    """The test rows, with a model that has every method's head and predicts by the first."""
    test = Subset(config, _assembled(config, members, localizing, fold, store), fold, "test", store)
    heads = {
        plugins.defined_name(name): methods.find(name).fit(test.on("train"), test.on("validation"), config)
        for name in config.fitted_methods
    }
    return test.of(test.model.with_folds(heads=heads, method=next(iter(heads))))


def choose(test: Subset) -> tuple[Subset, dict[str, float]]:
    """With the final method, and each method's validation metric if they were compared."""
    config, model, validation = test.config, test.model, test.on("validation")

    def metric(head: Head) -> float:
        posterior = model.decision.uncalibrated(adjusted=head.logit_adjusted)
        scores = np.asarray(head.validation_scores(test.on("train"), validation, config))
        decided = posterior.decide(posterior.probabilities(scores), model.decision.rule)
        table = metrics.confusion(validation.labels, decided, len(model.classes))
        return float(getattr(metrics, model.decision.rule)(table))

    if config.evaluate.final != "validation":
        return test.of(model.using(method=config.evaluate.final)), {}
    heads = model.folds[0].heads
    found = {name: metric(head) for name, head in heads.items() if len(heads) > 1}
    return test.of(model.using(method=max(found, key=found.__getitem__, default=None))), found


def combine(models: Sequence[Model]) -> Model:
    """One model that averages those of several splits."""
    prior, prevalence = np.mean([(m.decision.prior, m.decision.prevalence) for m in models], 0).tolist()
    decision = dataclasses.replace(models[0].decision, prior=tuple(prior), prevalence=tuple(prevalence))
    return dataclasses.replace(models[0], decision=decision, folds=tuple(m.folds[0] for m in models))


def _assembled(
    config: Config, members: Sequence[Planned], localizing: Localizing | None, fold: Fold, store: Store
) -> Model:
    catalog, evaluate = fold.catalog, config.evaluate
    lesions = catalog.one_a_lesion(fold.rows("train"))

    def prior(balance: float) -> tuple[float, ...]:
        return tuple(class_prior(catalog.labels[fold.rows("train")], len(catalog.classes), balance).tolist())

    variables = {own.name: own.place(store.workdir, fold.number).variables() for own in members}
    variables |= {own.name: rounded(variables[own.name]) for own in members if own.recipe.bits == 8}
    ratios = None
    if evaluate.metadata:
        ratios = fit_likelihood_ratios(
            catalog.metadata_of(lesions), catalog.labels[lesions], len(catalog.classes), evaluate.metadata
        )
    return Model(
        classes=catalog.classes,
        columns=catalog.columns,
        size=config.data.size,
        licence=catalog.licence,
        members={own.name: own.member for own in members},
        localization=localizing.localization if localizing else None,
        decision=Decision(
            prior(members[0].recipe.balance), prior(0.0), evaluate.rule, evaluate.logit_adjustment
        ),
        folds=(Fitted(Weights(variables, localizing.variables if localizing else {}), metadata=ratios),),
        named=config.columns.named,
    )
