"""All that is measured of predictions for labelled images, be they a run's or another site's."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import numpy as np
import pandas as pd

from jaxlesion.config.schema import Config
from jaxlesion.data.catalog import Catalog
from jaxlesion.data.intake.class_map import matching
from jaxlesion.evaluation import binary, reliability, units
from jaxlesion.evaluation.intervals import evaluate
from jaxlesion.evaluation.metrics import UNDECIDED
from jaxlesion.evaluation.subgroups import subgroups
from jaxlesion.experiment import cohort
from jaxlesion.experiment.comparison import FINAL
from jaxlesion.model.model import Model
from jaxlesion.model.prediction import Prediction
from jaxlesion.posterior.probabilities import RULES, Posterior


@dataclasses.dataclass(frozen=True, eq=False)
class Study:
    """Some `rows` of a catalog. `posterior` gives the decisions, of which `rule`'s is scored."""

    config: Config
    catalog: Catalog
    rows: np.ndarray
    classes: Sequence[str]
    posterior: Posterior
    rule: str

    @classmethod
    def of(cls, config: Config, catalog: Catalog, rows: np.ndarray, model: Model) -> Self:
        return cls(config, catalog, rows, model.classes, model.posterior, model.decision.rule)

    @functools.cached_property
    def cases(self) -> pd.DataFrame:
        """`image`, `lesion`, `patient`, `group` and the index of the `label`. A lone lesion is a patient."""
        rows = self.catalog.rows.iloc[self.rows].reset_index(drop=True)
        return rows.assign(
            patient=rows["image"]
            .map(self.catalog.patient_ids)
            .astype(str)
            .fillna("lesion " + rows["lesion"]),
            group=self.catalog.groups(self.rows),
            label=pd.Index(self.classes).get_indexer(rows["label"]),
        )

    @property
    def labels(self) -> np.ndarray:
        return self.cases["label"].to_numpy()

    @property
    def _groups(self) -> np.ndarray:
        return self.cases["group"].to_numpy()

    def methods(self, predictions: Mapping[str, Prediction], against: str) -> dict[str, Any]:
        """Each one's metrics, and those of the final one under the other rule."""
        (other,) = set(RULES) - {self.rule}

        def compared(names: Sequence[str], rule: str) -> dict[str, Any]:
            scores = {name: predictions[name].probabilities for name in names}
            decisions = {name: predictions[name].decided(rule) for name in names}
            return self._evaluated(self.cases, scores, decisions, rule, against)

        under_other = compared([FINAL, against], other)[FINAL]
        return compared(list(predictions), self.rule) | {f"{FINAL}_for_{other}": under_other}

    def assess(self, predicted: Prediction, uncalibrated: np.ndarray | None = None) -> dict[str, Any]:
        """The fields of a split's metrics that describe the final classifier."""
        return {
            "confidence": self._confidence(predicted, uncalibrated),
            "subgroups": subgroups(
                cohort.columns(self.catalog, self.rows, self.config),
                self.labels,
                predicted.probabilities,
                predicted.decided(self.rule),
                self._groups,
                self.cases["lesion"].to_numpy(),
                self.classes,
                self.posterior.positives,
                self.config.evaluate.resamples,
            ),
            "lesions": self._lesions(predicted) if self.cases["lesion"].duplicated().any() else None,
            "positive": self._positive(predicted) if self.posterior.positives else None,
            "readers": {name: self._reader(name, predicted) for name in self.config.evaluate.readers} or None,
        }

    def _evaluated(
        self, cases: pd.DataFrame, scores: Mapping, decisions: Mapping, rule: str, against: str | None = None
    ) -> dict[str, Any]:
        results = evaluate(
            cases["label"],
            scores,
            cases["group"],
            self.classes,
            against=against,
            resamples=self.config.evaluate.resamples,
            decisions=decisions,
            lesions=cases["lesion"],
        )
        return {name: result | {"decision": RULES[rule]} for name, result in results.items()}

    def _confidence(self, predicted: Prediction, uncalibrated: np.ndarray | None) -> dict[str, Any]:
        """What the probabilities, the sets, the threshold and the OOD flag achieve."""
        labels, groups = self.labels, self._groups
        sets = np.array([[name in own for name in self.classes] for own in predicted.sets])
        found = {
            "probabilities": reliability.calibration_error(predicted.probabilities, labels),
            "sets": reliability.coverage(sets, labels, groups, self.classes),
            "unfamiliar": reliability.share(predicted.unfamiliar, groups),
        }
        if uncalibrated is not None:
            found["uncalibrated"] = reliability.calibration_error(uncalibrated, labels)
        if predicted.over_threshold is not None:
            positive = np.isin(labels, self.posterior.positives)
            found["threshold"] = reliability.screening(predicted.over_threshold, positive, groups)
        return found

    def _lesions(self, predicted: Prediction) -> dict[str, Any]:
        means = units.averaged(predicted.probabilities, self.cases["lesion"])
        cases, scores = (
            self.cases.groupby("lesion").first().loc[means.index].reset_index(names="lesion"),
            means.to_numpy(),
        )
        decided = self.posterior.decide(scores, self.rule)
        return self._evaluated(cases, {FINAL: scores}, {FINAL: decided}, self.rule)[FINAL]

    def _positive(self, predicted: Prediction) -> dict[str, Any]:
        """By image and, where they differ from that, by lesion and by patient."""
        posterior, cases, probabilities = self.posterior, self.cases, predicted.probabilities
        positives, resamples = posterior.positives, self.config.evaluate.resamples
        truth = cases["label"].isin(positives)
        called = {name: np.isin(predicted.decided(rule), positives) for rule, name in RULES.items()}
        if predicted.over_threshold is not None:
            called["over_threshold"] = predicted.over_threshold
        risk = posterior.risk(probabilities)
        found = {"image": binary.assess(truth.to_numpy(), risk, called, self._groups, resamples, curves=True)}
        larger = {}
        if cases["lesion"].duplicated().any():
            larger["lesion"] = units.averaged(probabilities, cases["lesion"])
        if cases["patient"].nunique() < cases["lesion"].nunique():
            larger["patient"] = units.of_patients(probabilities, cases["lesion"], cases["patient"], positives)
        for unit, table in larger.items():
            scores = table.to_numpy()
            found[unit] = binary.assess(
                truth.groupby(cases[unit]).any()[table.index].to_numpy(),
                posterior.risk(scores),
                {name: np.isin(posterior.decide(scores, rule), positives) for rule, name in RULES.items()},
                cases.groupby(unit)["group"].first()[table.index].to_numpy(),
                resamples,
            )
        return {"name": " or ".join(self.classes[k] for k in positives), "units": found}

    def _reader(self, column: str, predicted: Prediction) -> dict[str, Any]:
        """Paired, on the images that they diagnosed. A diagnosis that is no class is wrong."""
        said = self.catalog.kept[column].reindex(self.cases["image"]).reset_index(drop=True).dropna()
        names = {own: matching(own, self.classes) for own in said.unique()}
        decided = said.map({own: self.classes.index(k) if k else UNDECIDED for own, k in names.items()})
        found: dict[str, Any] = {"other_diagnoses": sorted(own for own, name in names.items() if not name)}
        if len(rows := said.index.to_numpy()):
            scores = dict.fromkeys(("model", "reader"), predicted.probabilities[rows])
            decisions = {"model": predicted.decided(self.rule)[rows], "reader": decided.to_numpy(int)}
            results = self._evaluated(self.cases.iloc[rows], scores, decisions, self.rule, "reader")
            found |= {name: _without_auc(own) for name, own in results.items()}
        return found


def _without_auc(result: Any) -> Any:
    """A reader gives no scores."""
    if not isinstance(result, dict):
        return result
    return {key: _without_auc(own) for key, own in result.items() if key not in ("auc", "macro_auc")}
