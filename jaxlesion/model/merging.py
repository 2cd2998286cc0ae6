"""A model's answers for coarser classes, each of which is one or several of its own."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxlesion.model.model import Model
from jaxlesion.model.prediction import Prediction
from jaxlesion.posterior.probabilities import Posterior


@dataclasses.dataclass(frozen=True, eq=False)
class Merged:
    """`names` gives each of the model's classes one of `classes`, of which `positives` are screened for."""

    model: Model
    names: Mapping[str, str]
    classes: tuple[str, ...]
    positives: Sequence[int]

    @property
    def _members(self) -> np.ndarray:
        """bool, the model's classes by the new ones."""
        return np.equal.outer([self.names[own] for own in self.model.classes], self.classes)

    @property
    def posterior(self) -> Posterior:
        """To decide by. The threshold stays only if it is for the same diagnoses."""
        own, members = self.model.posterior, self._members
        same = np.flatnonzero(members[:, list(self.positives)].any(1)).tolist() == own.positives
        return dataclasses.replace(
            own,
            **{name: (getattr(own, name) @ members).tolist() for name in ("prior", "prevalence", "lesions")},
            thresholds=[min(np.compress(column, own.thresholds).tolist()) for column in members.T],
            guaranteed=[all(np.compress(column, own.guaranteed)) for column in members.T],
            positive=list(self.positives) or None,
            positive_threshold=own.positive_threshold if same else None,
        )

    def prediction(self, own: Prediction) -> Prediction:
        """Probabilities add up. A set holds a class if it held any of its members, so it covers as often."""
        posterior, probabilities = self.posterior, own.probabilities @ self._members
        labels, balanced = (
            tuple(self.classes[k] for k in posterior.decide(probabilities, rule))
            for rule in ("accuracy", "balanced_accuracy")
        )
        each = zip(own.sets, labels, balanced, strict=True)
        return dataclasses.replace(
            own,
            classes=self.classes,
            labels=labels,
            balanced_labels=balanced,
            probabilities=probabilities,
            scores=posterior.scores(probabilities, self.model.decision.rule),
            sets=tuple(
                tuple(dict.fromkeys([a, *map(self.names.__getitem__, held), b])) for held, a, b in each
            ),
            over_threshold=None if posterior.positive_threshold is None else own.over_threshold,
        )
