"""Whale feature selection as a scikit-learn estimator."""

from numbers import Integral, Real
from typing import Any, ClassVar, Self

import jax
import numpy as np
from sklearn.base import BaseEstimator
from sklearn.feature_selection import SelectorMixin
from sklearn.utils import Tags, check_consistent_length, check_random_state
from sklearn.utils._param_validation import Interval
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted, column_or_1d, validate_data

from jaxlesion.selection.subsets import Search, select


def _held_out(labels: np.ndarray, groups: np.ndarray, share: float, random: np.random.RandomState) -> Any:
    """`[N]` booleans: whole groups, about `share` of each class's, and never the last group of a class."""
    counts = np.zeros((groups.max() + 1, labels.max() + 1), int)
    np.add.at(counts, (groups, labels), 1)
    total, taken, held = counts.sum(0), np.zeros(counts.shape[1], int), np.zeros(len(counts), bool)
    for group in random.permutation(len(counts)):
        after = taken + counts[group]
        nearer = np.sum((after / total - share) ** 2) < np.sum((taken / total - share) ** 2)
        if (after < total).all() and (nearer or after[taken == 0].any()):
            taken, held[group] = after, True
    return held[groups]


class WhaleSelector(SelectorMixin, BaseEstimator):
    """Keeps the features that a whale search finds best for a softmax classifier.

    Args:
        whales, iterations, switch: as in `whale_search`.
        gate: whether the entropy-kurtosis gate thins each subset.
        balanced: whether classes weigh alike, in the classifier's loss and in its error.
        l2: the classifier's penalty, on standardised features.
        smoothing: the temperature at which errors are counted. 0 counts them plainly.
        validation_fraction: the share of each class that is held out to measure the error on.
        random_state: seeds that split and the search.

    Attributes:
        support_: `[D]` booleans, the features kept.
        fitness_, error_: theirs. The search has tuned on the held-out rows, so both are optimistic.
        history_: the best fitness at the start and after each iteration.

    >>> table = np.random.RandomState(0).randn(200, 5)
    >>> WhaleSelector(random_state=0).fit(table, table[:, 2] > 0).get_feature_names_out().tolist()
    ['x2']
    """

    _parameter_constraints: ClassVar[dict] = {
        "whales": [Interval(Integral, 1, None, closed="left")],
        "iterations": [Interval(Integral, 0, None, closed="left")],
        "switch": [Interval(Real, 0, 1, closed="both")],
        "gate": ["boolean"],
        "balanced": ["boolean"],
        "l2": [Interval(Real, 0, None, closed="neither")],
        "smoothing": [Interval(Real, 0, 1, closed="both")],
        "validation_fraction": [Interval(Real, 0, 1, closed="neither")],
        "random_state": ["random_state"],
    }

    def __init__(
        self,
        *,
        whales: int = 30,
        iterations: int = 50,
        switch: float = 0.5,
        gate: bool = True,
        balanced: bool = True,
        l2: float = 0.01,
        smoothing: float = 0.0,
        validation_fraction: float = 0.25,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.whales = whales
        self.iterations = iterations
        self.switch = switch
        self.gate = gate
        self.balanced = balanced
        self.l2 = l2
        self.smoothing = smoothing
        self.validation_fraction = validation_fraction
        self.random_state = random_state

    def fit(self, X: Any, y: Any, groups: Any = None) -> Self:
        """Rows that share a value in `groups`, such as a patient's, are held out together or not at all."""
        self._validate_params()
        X, y = validate_data(self, X, y, dtype=(np.float64, np.float32), ensure_min_samples=2)
        check_classification_targets(y)
        classes, labels = np.unique(y, return_inverse=True)
        if len(classes) < 2:
            raise ValueError(f"Selection needs at least two classes, and y holds one class: {classes[0]}.")
        groups = np.arange(len(y)) if groups is None else column_or_1d(groups, input_name="groups")
        check_consistent_length(y, groups)
        random = check_random_state(self.random_state)
        held = _held_out(labels, np.unique(groups, return_inverse=True)[1], self.validation_fraction, random)
        if not held.any():
            raise ValueError("No rows can be held out: some class needs two rows, in different groups.")
        found = select(
            jax.random.key(random.randint(2**31 - 1))[None],
            (X[~held], labels[~held]),
            (X[held], labels[held]),
            len(classes),
            Search(
                self.whales,
                self.iterations,
                self.switch,
                False,
                self.balanced,
                self.l2,
                self.smoothing,
                thinning=self.gate,
            ),
        )
        self.support_, self.history_ = found.mask[0], found.history[0]
        self.fitness_, self.error_ = float(found.fitness[0]), float(found.error[0])
        return self

    def _get_support_mask(self) -> np.ndarray:
        check_is_fitted(self)
        return self.support_

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.target_tags.required = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags
