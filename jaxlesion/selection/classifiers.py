"""The six classifiers that paper B compares its softmax with, at the presets that their names stand for."""

import time
from collections.abc import Callable

import numpy as np
from scipy import special
from sklearn.base import BaseEstimator
from sklearn.ensemble import AdaBoostClassifier
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler
from sklearn.svm import SVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.class_weight import compute_sample_weight
from sklearn.utils.validation import has_fit_parameter

HIDDEN_UNITS = 1000


def _random_layer(features: np.ndarray, seed: int) -> np.ndarray:
    """An extreme learning machine's hidden layer: sigmoid units whose weights are drawn, never fitted."""
    random, inputs = np.random.RandomState(seed), features.shape[1]
    weights = random.normal(0, inputs**-0.5, (inputs, HIDDEN_UNITS))
    return special.expit(features @ weights + random.normal(size=HIDDEN_UNITS))


# From a seed to the steps that follow standardisation.
CLASSIFIERS: dict[str, Callable[[int], list[BaseEstimator]]] = {
    "fine_tree": lambda seed: [DecisionTreeClassifier(max_leaf_nodes=101, random_state=seed)],
    "naive_bayes": lambda seed: [GaussianNB()],
    "cubic_svm": lambda seed: [SVC(kernel="poly", degree=3, coef0=1, gamma="auto")],
    "elm": lambda seed: [FunctionTransformer(_random_layer, kw_args={"seed": seed}), RidgeClassifier()],
    "nearest_neighbour": lambda seed: [KNeighborsClassifier(1)],
    "boosted_trees": lambda seed: [
        AdaBoostClassifier(
            DecisionTreeClassifier(max_leaf_nodes=21), n_estimators=30, learning_rate=0.1, random_state=seed
        )
    ],
}


def classify(
    name: str, seed: int, training: tuple[np.ndarray, np.ndarray], features: np.ndarray, *, balanced: bool
) -> tuple[np.ndarray, float]:
    """Scores `[N, K]` whose argmax is the decision, and the seconds that fitting and scoring took.

    `balanced` gives each class the same weight, except in the nearest neighbour, which has no weights.
    """
    model = make_pipeline(StandardScaler(), *CLASSIFIERS[name](seed))
    last, classifier = model.steps[-1]
    weighted = balanced and has_fit_parameter(classifier, "sample_weight")
    weights = {f"{last}__sample_weight": compute_sample_weight("balanced", training[1])} if weighted else {}
    start = time.perf_counter()
    model.fit(*training, **weights)
    # Naive Bayes divides by zero if every feature is constant. Such a classifier decides nothing.
    with np.errstate(divide="ignore", invalid="ignore"):
        if hasattr(model, "predict_proba"):
            scores = np.nan_to_num(model.predict_proba(features), nan=1 / len(model.classes_))
        else:
            margins = model.decision_function(features)
            scores = special.softmax(margins if margins.ndim == 2 else np.outer(margins, [-0.5, 0.5]), 1)
    return scores, time.perf_counter() - start
