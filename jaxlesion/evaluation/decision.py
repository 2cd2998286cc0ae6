"""From pooled softmax outputs to probabilities, and from those to a decision."""

import dataclasses

import numpy as np

RULES = ("balanced_accuracy", "accuracy")


def _normalized(scores: np.ndarray) -> np.ndarray:
    # The floor keeps a row of medians that are all zero from becoming NaN.
    scores = np.maximum(scores, np.finfo(np.float64).tiny, dtype=np.float64)
    return scores / scores.sum(-1, keepdims=True)


@dataclasses.dataclass(frozen=True)
class Decision:
    """`prior` is how often training showed each class, and `prevalence` how common each one is.

    By Bayes' rule the probabilities are `softmax * prevalence / prior`. Their argmax is the best decision
    for accuracy; divided by the prevalence first, it is the best for balanced accuracy.
    """

    prior: tuple[float, ...]
    prevalence: tuple[float, ...]
    rule: str

    @property
    def weights(self) -> np.ndarray:
        """The decision is `argmax(pooled * weights)`."""
        return np.divide(self.prevalence if self.rule == "accuracy" else 1.0, self.prior)

    def probabilities(self, pooled: np.ndarray) -> np.ndarray:
        return _normalized(pooled * np.divide(self.prevalence, self.prior))

    def scores(self, pooled: np.ndarray) -> np.ndarray:
        """Rows that sum to one, whose argmax is the decision."""
        return _normalized(pooled * self.weights)
