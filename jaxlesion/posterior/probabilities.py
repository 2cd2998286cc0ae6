"""From pooled softmax outputs to probabilities, and from those to every other answer.

Arrays are `[N, K]`, for N images and K classes, and may be NumPy's or JAX's.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any

import numpy as np

# Each decision rule, by the metric that it aims at, and the column of `predict` that holds its class.
RULES = {"balanced_accuracy": "balanced_class", "accuracy": "class"}


@dataclasses.dataclass(frozen=True)
class Posterior:
    """The probabilities are `(pooled / prior) ** (1 / temperature) * prevalence ** prevalence_power`, scaled.

    With both powers at 1 that is Bayes' rule.

    Attributes:
        prior: each class's share of the training draws.
        prevalence: its share of the training images.
        lesions: its calibration lesions.
        thresholds: it is in a prediction set if its probability reaches this.
        guaranteed: whether it had the lesions for a threshold of its own.
        coverage: how often a prediction set is to hold the true class.
        positive: the index of the class that is screened for, or those of several that count as one.
        sensitivity: the share of that class that is to reach `positive_threshold`.
        positive_threshold: None unless that share is guaranteed.
    """

    prior: Sequence[float]
    prevalence: Sequence[float]
    temperature: float
    prevalence_power: float
    lesions: Sequence[int]
    thresholds: Sequence[float]
    guaranteed: Sequence[bool]
    coverage: float = 1.0
    positive: int | Sequence[int] | None = None
    sensitivity: float = 1.0
    positive_threshold: float | None = None

    @property
    def positives(self) -> list[int]:
        return [] if self.positive is None else np.ravel(self.positive).tolist()

    def risk(self, probabilities: Any) -> Any:
        """`[N]`, the probability of the positive class."""
        return probabilities[:, np.array(self.positives, int)].sum(1)

    def probabilities(self, pooled: Any) -> Any:
        evidence = _floored(pooled / np.array(self.prior))
        evidence = (evidence / evidence.max(-1, keepdims=True)) ** (1 / self.temperature)
        joint = _floored(evidence * np.array(self.prevalence) ** self.prevalence_power)
        return joint / joint.sum(-1, keepdims=True)

    @property
    def plain(self) -> Posterior:
        """By Bayes' rule alone."""
        return dataclasses.replace(self, temperature=1.0, prevalence_power=1.0)

    def weights(self, rule: str) -> np.ndarray:
        """`argmax(pooled * weights)` is the rule's class, which tells it for single views at little cost."""
        power = self.prevalence_power - (rule == "balanced_accuracy")
        return np.power(self.prevalence, self.temperature * power) / self.prior

    def decide(self, probabilities: Any, rule: str) -> Any:
        """`[N]`: the most probable class or, for balanced accuracy, the most probable for its prevalence."""
        return (probabilities if rule == "accuracy" else probabilities / np.array(self.prevalence)).argmax(-1)

    def scores(self, probabilities: Any, rule: str) -> Any:
        """For the ISIC format. The argmax is the rule's class, and each column has its probability's AUC.

        For balanced accuracy they are `r / (1 + r)` with `r = p / prevalence`: 0.5 at the prevalence.
        """
        if rule == "accuracy":
            return probabilities
        return probabilities / (probabilities + np.array(self.prevalence))

    def answers(self, pooled: Any, ood: Any, rule: str) -> dict[str, Any]:
        """Arrays by name. A set holds both decisions, and for an OOD image every class."""
        probabilities = self.probabilities(pooled)
        label, balanced = (self.decide(probabilities, own) for own in ("accuracy", "balanced_accuracy"))
        classes = np.arange(len(self.prior))
        decided = (label[:, None] == classes) | (balanced[:, None] == classes)
        answers = {
            "probabilities": probabilities,
            "label": label,
            "balanced_label": balanced,
            "scores": self.scores(probabilities, rule),
            "set": (probabilities >= np.array(self.thresholds)) | decided | ood[:, None],
            "unfamiliar": ood,
        }
        if self.positive_threshold is not None:
            answers["over_threshold"] = self.risk(probabilities) >= self.positive_threshold
        return answers

    def screening(self, threshold: float | None) -> Posterior:
        """With this threshold, lowered until every image that either rule calls positive reaches it.

        The most probable class has at least `1 / K`, and the balanced one at least its prevalence.
        """
        if threshold is not None:
            threshold = min(threshold, 1 / len(self.prior), *(self.prevalence[k] for k in self.positives))
        return dataclasses.replace(self, positive_threshold=threshold)


def _floored(scores: Any) -> Any:
    """In the widest floats. The floor keeps a row of medians that are all zero from becoming NaN."""
    xp = scores.__array_namespace__()
    return xp.maximum(scores.astype(xp.result_type(float)), xp.finfo(xp.result_type(float)).tiny)
