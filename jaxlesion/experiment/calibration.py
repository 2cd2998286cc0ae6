"""The calibration stage: the posteriors and the OOD detector."""

import collections
import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from jaxlesion.config.schema import SHIFT_MODES, Config
from jaxlesion.experiment.planning import positive_classes
from jaxlesion.experiment.subset import HELD_OUT, Subset
from jaxlesion.methods import SHIFTING
from jaxlesion.model.model import Model
from jaxlesion.posterior.calibration import calibrate
from jaxlesion.posterior.ood import Detector, fit_detector
from jaxlesion.posterior.probabilities import RULES, Posterior

# From a part of the split to several classifiers' scores on it, `[N, K]`.
Classifiers = Callable[[Subset], Mapping[str, np.ndarray]]


def calibration_parts(config: Config, method: str) -> tuple[str, ...]:
    """Any other method than the shift ensemble may tune on the validation rows."""
    unused = not config.chooses_method and all(own.choose_by == "last" for own in config.recipes.values())
    return HELD_OUT if config.confidence.on_validation and unused and method == SHIFTING else HELD_OUT[1:]


@dataclasses.dataclass(frozen=True, eq=False)
class HeldOut:
    """Rows with models that never saw them: a split's calibration rows, or several splits' test rows."""

    subsets: Sequence[Subset]

    @classmethod
    def of(cls, test: Subset, method: str) -> Self:
        """The rows of that split on which nothing of that method was chosen."""
        return cls([test.on(part) for part in calibration_parts(test.config, method)])

    @functools.cached_property
    def _rows(self) -> list[np.ndarray]:
        return [own.fold.catalog.one_a_lesion(own.rows) for own in self.subsets]

    def scores(self, like: Model) -> np.ndarray:
        """By the method, the shift mode and the prior of that model, for one image of each lesion."""

        def outputs(subset: Subset) -> dict[str, np.ndarray]:
            return {
                "": subset.of(subset.model.like(like)).outputs().scores * (like.decision.prior / subset.prior)
            }

        return self.of_each(outputs).get("", np.empty((0, len(like.classes))))

    def of_each(self, classifiers: Classifiers) -> dict[str, np.ndarray]:
        """For one image of each lesion. Without rows, it is empty."""
        found = collections.defaultdict(list)
        for subset, rows in zip(self.subsets, self._rows, strict=True):
            for name, scores in classifiers(subset).items() if len(rows) else ():
                found[name].append(scores[np.isin(subset.rows, rows)])
        return {name: np.concatenate(parts) for name, parts in found.items()}

    def fit(self, start: Posterior, scores: np.ndarray, *, keep_powers: bool = False) -> Posterior:
        wanted, catalog = self.subsets[0].config.confidence, self.subsets[0].fold.catalog
        rows = np.concatenate(self._rows)
        return calibrate(
            start,
            scores,
            catalog.labels[rows],
            catalog.lesion_sizes[rows],
            coverage=wanted.coverage,
            positives=positive_classes(wanted.positive, catalog.classes),
            sensitivity=wanted.sensitivity,
            keep_powers=keep_powers,
        )


def calibrated(test: Subset, out_of_fold: HeldOut | None = None) -> Subset:
    """With its posteriors, from its calibration rows or else `out_of_fold`, and knowing its own images."""
    whole = None
    if SHIFTING in test.model.folds[0].heads and test.fits_margins:
        held_out, model = HeldOut.of(test, SHIFTING), test.model.using("all")
        whole = held_out.fit(model.posterior, held_out.scores(model))
        test = test.of(_with_margins(test, whole))
    model = with_posteriors(test, out_of_fold, whole)
    return test.of(model.with_folds(ood=_detector(test), trained=test.on("train").ood_inputs()["hashes"]))


def with_posteriors(test: Subset, out_of_fold: HeldOut | None, whole: Posterior | None = None) -> Model:
    """One for each method and for the cheap shift modes. `whole` is the lattice's, if there are margins."""
    config, model, posteriors = test.config, test.model, {}
    variants = [model.using(method=name) for name in model.folds[0].heads if name != SHIFTING]
    if SHIFTING in model.folds[0].heads:
        # With the table, every mode comes at no further cost.
        more = SHIFT_MODES if config.shifting.table else config.confidence.modes
        variants[:0] = map(
            model.using, dict.fromkeys([model.ensemble.mode, "none", *["all"] * bool(whole), *more])
        )
    rows = {method: out_of_fold or HeldOut.of(test, method) for method in model.folds[0].heads}
    for own in variants:
        held_out = rows[own.folds[0].method]
        # The margins are for the whole lattice's decisions, so its powers stay.
        given = whole if own.mode == "adaptive" else None
        posteriors[own.mode] = held_out.fit(
            given or own.posterior, held_out.scores(own), keep_powers=bool(given)
        )
    for own in variants if model.folds[0].metadata else ():
        # The powers stay, so that an image whose age, sex and site are missing keeps its probabilities.
        informed, held_out = own.with_metadata(), rows[own.folds[0].method]
        posteriors[informed.mode] = held_out.fit(
            posteriors[own.mode], held_out.scores(informed), keep_powers=True
        )
    return model.with_folds(posteriors=posteriors)


def probabilities(test: Subset, classifiers: Classifiers, method: str) -> dict[str, np.ndarray]:
    """On the test rows. Each classifier is calibrated on its own, in the way of the method that it varies."""
    start = test.model.decision.uncalibrated(adjusted=test.model.folds[0].heads[method].logit_adjusted)
    held_out = HeldOut.of(test, method)
    scores = held_out.of_each(classifiers)
    return {
        name: held_out.fit(start, scores.get(name, own[:0])).probabilities(own)
        for name, own in classifiers(test).items()
    }


def fitted_values(model: Model) -> dict[str, Any]:
    """What the calibration rows gave, for `metrics.json`."""
    return dataclasses.asdict(model.posterior) | {
        "classes": model.classes,
        "mode": model.modes[0],
        "positive": model.positive,
        "positive_guaranteed": model.posterior.positive_threshold is not None,
        "caveat": model.caveat,
    }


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
    train, rate = test.on("train"), test.config.confidence.ood_rate
    training = train.ood_inputs()
    held_out = [own.ood_inputs()["statistics"] for own in map(test.on, HELD_OUT) if len(own.rows)]
    known = training["statistics"]
    return fit_detector(
        known, train.groups, np.concatenate([known[:0], *held_out]), training["contrast"], rate
    )
