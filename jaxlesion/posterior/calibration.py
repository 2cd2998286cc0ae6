"""Fits a posterior to held-out scores, one for each lesion."""

import dataclasses
from collections.abc import Sequence

import numpy as np

from jaxlesion.posterior.conformal import conformal_threshold
from jaxlesion.posterior.probabilities import Posterior

# A prior holds the log of the temperature, and the prevalence's power, about this near their start.
# It matters only with few lesions.
_PRIOR_DEVIATIONS = np.array([0.5, 0.25])


def calibrate(
    start: Posterior,
    pooled: np.ndarray,
    labels: np.ndarray,
    images: np.ndarray,
    *,
    coverage: float,
    positives: Sequence[int],
    sensitivity: float,
    keep_powers: bool = False,
) -> Posterior:
    """`pooled` `[N, K]` and `labels` have a row for each lesion, and `images` says how many images it has.

    With `keep_powers`, the probabilities stay those of `start`, and only the thresholds are fitted.
    """
    fitted = start if keep_powers or not len(labels) else _fit_powers(start, pooled, labels, images)
    probabilities, prevalence = fitted.probabilities(pooled), np.array(start.prevalence)
    true = probabilities[np.arange(len(labels)), labels]
    counts = np.bincount(labels, minlength=len(prevalence))

    own = [conformal_threshold(true[labels == k], images[labels == k], coverage) for k in range(len(counts))]
    # Over its prevalence, a rare class's probability is comparable with a common one's.
    shared = conformal_threshold(true / prevalence[labels], 1 / counts[labels], coverage) or 0.0
    fitted = dataclasses.replace(
        fitted,
        coverage=coverage,
        thresholds=[float(shared * prevalence[k]) if value is None else value for k, value in enumerate(own)],
        guaranteed=[value is not None for value in own],
        lesions=counts.tolist(),
        positive=positives[0] if len(positives) == 1 else list(positives) or None,
        sensitivity=sensitivity,
    )
    sought = np.isin(labels, positives)
    return fitted.screening(
        conformal_threshold(fitted.risk(probabilities[sought]), images[sought], sensitivity)
    )


def borrowed(posteriors: Sequence[Posterior]) -> Posterior:
    """The mean of posteriors fitted to other outputs than it will serve. It guarantees nothing."""
    first = posteriors[0]
    means = {
        name: np.mean([getattr(each, name) for each in posteriors], 0).tolist()
        for name in ("prior", "prevalence", "temperature", "prevalence_power", "thresholds")
    }
    return dataclasses.replace(first, **means, guaranteed=[False] * len(first.prior), positive_threshold=None)


def _fit_powers(start: Posterior, pooled: np.ndarray, labels: np.ndarray, images: np.ndarray) -> Posterior:
    """With the temperature and the prevalence's power that give the least log loss over images."""
    from scipy import optimize

    def moved(x: np.ndarray) -> Posterior:
        temperature, power = start.temperature * np.exp(x[0]), start.prevalence_power + x[1]
        return dataclasses.replace(start, temperature=float(temperature), prevalence_power=float(power))

    def loss(x: np.ndarray) -> float:
        true = moved(x).probabilities(pooled)[np.arange(len(labels)), labels]
        return -np.log(true) @ images / images.mean() + ((x / _PRIOR_DEVIATIONS) ** 2).sum() / 2

    return moved(optimize.minimize(loss, np.zeros(2), method="L-BFGS-B", bounds=[(-3, 3)] * 2).x)
