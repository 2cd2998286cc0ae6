"""Adaptive shifting: score a growing sample of the lattice, and stop once the decision is settled.

The lattice is a finite population with one stratum for each member. Shares come in random order, so any
prefix of them is a stratified sample. The order is the same for all images, and each is tested on its own.
"""

from collections.abc import Sequence

import numpy as np
from scipy import special

from jaxlesion.shifting.ensemble import Scorer, pool

FIRST_ROUND = 4
GROWTH = 1.5


def mean_settled(samples: Sequence[np.ndarray], sizes: Sequence[int], confidence: float) -> np.ndarray:
    """Whether a one-sided t-test puts the leading class's mean above each other's.

    `samples` holds `[N, s, K]` for each stratum, and `sizes` its population. The variance has the
    finite-population correction, and Satterthwaite's degrees of freedom.
    """
    shares = np.asarray(sizes) / sum(sizes)
    means = np.average([sample.mean(1) for sample in samples], 0, shares)
    leader = np.argmax(means, 1)[:, None]
    lead = np.take_along_axis(means, leader, 1) - means
    variance, unsteadiness = np.zeros_like(lead), np.zeros_like(lead)
    for share, size, sample in zip(shares, sizes, samples, strict=True):
        seen = sample.shape[1]
        if seen < size:
            gaps = np.take_along_axis(sample, leader[:, None], 2) - sample
            part = share**2 * gaps.var(1, ddof=1) / seen * (1 - seen / size)
            variance += part
            unsteadiness += part**2 / (seen - 1)
    freedom = np.divide(variance**2, unsteadiness, out=np.ones_like(lead), where=unsteadiness > 0)
    beaten = lead > special.stdtrit(freedom, confidence) * np.sqrt(variance)
    return beaten.sum(1) == means.shape[1] - 1


def median_settled(samples: Sequence[np.ndarray], sizes: Sequence[int], confidence: float) -> np.ndarray:
    """Whether the sign test's lower bound on the leading median is above each other's upper bound.

    The binomial law is cautious here: strata and sampling without replacement only narrow the count.
    """
    ordered = np.sort(np.concatenate(samples, 1), 1)
    seen = ordered.shape[1]
    rank = int(np.sum(special.bdtr(np.arange(seen), seen, 0.5) <= 1 - confidence))
    if rank == 0:
        return np.zeros(len(ordered), bool)
    lower, upper = ordered[:, rank - 1], ordered[:, -rank]
    return (upper >= lower.max(1, keepdims=True)).sum(1) == 1


def adaptive_shares(
    score: Scorer,
    images: int,
    shares: Sequence[np.ndarray],
    pooling: str,
    weights: np.ndarray,
    confidence: float,
) -> tuple[np.ndarray, np.ndarray]:
    """Estimates `pooled_shares`, for the decision `argmax(pooled * weights)`.

    Returns the pooled scores `[N, K]`, and the number of shifts that each image used.
    """
    sizes = [len(share) for share in shares]
    pooled, used = np.empty((images, len(weights))), np.empty(images, int)
    open_rows = np.arange(images)
    samples = [np.empty((images, 0, len(weights))) for _ in shares]
    seen, wanted = 0, FIRST_ROUND
    while len(open_rows):
        for member, share in enumerate(shares):
            if len(more := share[seen:wanted]):
                samples[member] = np.concatenate([samples[member], score(member, open_rows, more)], 1)
        settled = np.ones(len(open_rows), bool)
        if wanted < max(sizes):
            test = mean_settled if pooling == "mean" else median_settled
            settled = test([sample * weights for sample in samples], sizes, confidence)
        pooled[open_rows], used[open_rows] = pool(samples, pooling), sum(s.shape[1] for s in samples)
        open_rows, samples = open_rows[~settled], [sample[~settled] for sample in samples]
        seen, wanted = wanted, round(wanted * GROWTH)
    return pooled, used
