"""Adaptive shifting: score a growing sample of the lattice, and stop once the decision is settled.

The lattice is a finite population with one stratum for each member. Shares come in random order, so any
prefix of them is a stratified sample. The order is the same for all images, and each is tested on its own.
"""

import itertools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from scipy import special

from jaxlesion.shifting.ensemble import Scorer, pool

FIRST_ROUND = 4
GROWTH = 1.5
# A variance that stands for none, and is safe to divide by in float32.
_TINY = 1e-24


def rounds(size: int) -> list[int]:
    """How many offsets of a share of `size` have been scored after each round.

    >>> rounds(20)
    [4, 6, 9, 14, 20]
    """
    ends = [FIRST_ROUND]
    while ends[-1] < size:
        ends.append(round(ends[-1] * GROWTH))
    return [*ends[:-1], size]


def mean_settled(
    samples: Sequence[Any], sizes: Sequence[int], confidence: float, betainc: Callable = special.betainc
) -> Any:
    """Whether a one-sided t-test puts the leading class's mean above each other's.

    `samples` holds `[N, s, K]` for each stratum, and `sizes` its population. The variance has the
    finite-population correction, and Satterthwaite's degrees of freedom. JAX's arrays need its `betainc`.
    """
    xp, shares = samples[0].__array_namespace__(), np.asarray(sizes) / sum(sizes)
    means: Any = sum(share * sample.mean(1) for share, sample in zip(shares, samples, strict=True))
    leader = means.argmax(1)[:, None]
    lead = xp.take_along_axis(means, leader, 1) - means
    parts = [
        (share**2 * gaps.var(1, ddof=1) / seen * (1 - seen / size), seen)
        for share, size, sample in zip(shares, sizes, samples, strict=True)
        if (seen := sample.shape[1]) < size
        for gaps in [xp.take_along_axis(sample, leader[:, None], 2) - sample]
    ]
    variance = sum(part for part, _ in parts) + _TINY
    freedom = 1 / sum(((part + _TINY / len(parts)) / variance) ** 2 / (seen - 1) for part, seen in parts)
    # The tail of Student's t, beyond `lead / sqrt(variance)`.
    tail = betainc(freedom / 2, 0.5, freedom / (freedom + lead**2 / variance)) / 2
    # By index, since in a compiled program the leading mean less itself need not be 0.
    return ((tail < 1 - confidence) | (xp.arange(means.shape[1]) == leader)).all(1)


def median_settled(samples: Sequence[Any], sizes: Sequence[int], confidence: float) -> Any:
    """Whether the sign test's lower bound on the leading median is above each other's upper bound.

    The binomial law is cautious here: strata and sampling without replacement only narrow the count.
    """
    xp = samples[0].__array_namespace__()
    ordered = xp.sort(xp.concatenate(samples, 1), 1)
    seen = ordered.shape[1]
    rank = int(np.sum(special.bdtr(np.arange(seen), seen, 0.5) <= 1 - confidence))
    if rank == 0:
        return xp.zeros(len(ordered), bool)
    lower, upper = ordered[:, rank - 1], ordered[:, -rank]
    return (upper >= lower.max(1, keepdims=True)).sum(1) == 1


def settled(
    samples: Sequence[Any],
    sizes: Sequence[int],
    pooling: str,
    weights: np.ndarray,
    confidence: float,
    betainc: Callable = special.betainc,
) -> Any:
    """`[N]`: whether the decision `argmax(pooled * weights)` is settled."""
    weighted = [sample * weights for sample in samples]
    if pooling == "mean":
        return mean_settled(weighted, sizes, confidence, betainc)
    return median_settled(weighted, sizes, confidence)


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
    for seen, wanted in itertools.pairwise([0, *rounds(max(sizes))]):
        for member, share in enumerate(shares):
            if len(more := share[seen:wanted]):
                samples[member] = np.concatenate([samples[member], score(member, open_rows, more)], 1)
        pooled[open_rows], used[open_rows] = pool(samples, pooling), sum(s.shape[1] for s in samples)
        if wanted == max(sizes) or (done := settled(samples, sizes, pooling, weights, confidence)).all():
            break
        open_rows, samples = open_rows[~done], [sample[~done] for sample in samples]
    return pooled, used
