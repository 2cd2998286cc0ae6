"""A linear probe: logistic regression on the members' features, side by side."""

import dataclasses
import warnings
from typing import Any, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.config.schema import Config
from jaxlesion.methods.head import Head, Members, Rows
from jaxlesion.runtime.tensors import Arrays

# Penalties on standardised features, beside the mean loss. The strongest comes first, and warms up the next.
_PENALTIES = np.logspace(1, -3, 9)
FOLDS = 5


@dataclasses.dataclass(frozen=True, eq=False)
class LinearProbe(Head):
    """Classes weigh equally. Grouped cross-validation within the training rows chooses the penalty."""

    weights: np.ndarray
    bias: np.ndarray

    @classmethod
    def fit(cls, train: Rows, validation: Rows, config: Config) -> Self:
        fitted = train.cached(
            "probe", {}, lambda: fit(np.hstack(_features(train)), train.labels, train.folds(FOLDS))
        )
        return cls(fitted["weights"], fitted["bias"] + np.log(train.prior, dtype=np.float32))

    def scores(self, members: Members) -> Any:
        logits = jnp.matmul(jnp.hstack(_features(members)), self.weights, precision="highest")
        return jax.nn.softmax(logits + self.bias)


def _features(members: Members) -> list[Any]:
    return [members.features(name) for name in members.networks]


def fit(features: np.ndarray, labels: np.ndarray, folds: np.ndarray) -> Arrays:
    """The `weights` and `bias` of logits for equal classes. `folds` has each row's."""
    # scikit-learn is slow to import, which `predict` is spared.
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import LogisticRegression

    mean, deviation = features.mean(0), features.std(0)
    # The floor keeps a feature that was silent in training from swamping the others later.
    deviation += 0.1 * deviation.mean() + 1e-12
    scaled, counts = (features - mean) / deviation, np.bincount(labels)

    def fitted(model: Any, penalty: float, rows: np.ndarray) -> Any:
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            return model.set_params(alpha=penalty * rows.sum()).fit(scaled[rows], labels[rows])

    def fresh() -> Any:
        return LogisticRegression(class_weight="balanced", warm_start=True, max_iter=300)

    losses = np.zeros(len(_PENALTIES))
    for held_out in (folds == fold for fold in np.unique(folds)):
        if len(np.unique(labels[~held_out])) == len(counts):
            model, truth = fresh(), labels[held_out]
            for number, penalty in enumerate(_PENALTIES):
                true = fitted(model, penalty, ~held_out).predict_proba(scaled[held_out])[
                    np.arange(len(truth)), truth
                ]
                losses[number] -= np.log(true + 1e-12) @ (1 / counts[truth])
    penalty = _PENALTIES[losses.argmin() if losses.any() else len(losses) // 2]
    model = fitted(fresh(), penalty, np.ones(len(labels), bool))
    weights, bias = model.coef_ / deviation, model.intercept_
    if len(counts) == 2:  # scikit-learn then gives the second class's logit alone.
        weights, bias = np.vstack([0 * weights, weights]), np.array([0, *bias])
    return {"weights": weights.T.astype(np.float32), "bias": (bias - weights @ mean).astype(np.float32)}
