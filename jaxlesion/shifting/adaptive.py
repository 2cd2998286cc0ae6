"""Adaptive shifting: score a growing sample of the lattice, and stop once the decision is settled.

The lattice is a finite population with one stratum for each member. Shares come in random order, so any
prefix of them is a stratified sample. The order is the same for all images, and each is tested on its own.
"""

import dataclasses
import functools
import itertools
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import scipy

from jaxlesion.shifting.ensemble import Scorer, pool

FIRST_ROUND = 4
GROWTH = 1.5
# A variance that stands for none, and is safe to divide by in float32.
_TINY = 1e-24
_QUANTILE_TERMS = 14


class Stopping(Protocol):
    """When to stop. `samples` has each member's `[N, s, K]` so far, NumPy's or JAX's."""

    @property
    def rounds(self) -> list[tuple[int, ...]]:
        """How many offsets each member has scored after each round. After the last, all of them."""

    def pooled(self, samples: Sequence[Any]) -> Any:
        """`[N, K]`, the estimate of the whole lattice's."""

    def settled(self, number: int, samples: Sequence[Any]) -> Any:
        """`[N]`: whether to stop after that round, which is not the last."""


def rounds(size: int) -> list[int]:
    """How many offsets of a share of `size` have been scored after each round.

    >>> rounds(20)
    [4, 6, 9, 14, 20]
    """
    ends = [FIRST_ROUND]
    while ends[-1] < size:
        ends.append(round(ends[-1] * GROWTH))
    return [*ends[:-1], size]


def mean_settled(samples: Sequence[Any], sizes: Sequence[int], confidence: float) -> Any:
    """Whether a one-sided t-test puts the leading class's mean above each other's.

    `samples` holds `[N, s, K]` for each stratum, and `sizes` its population. The variance has the
    finite-population correction, and Satterthwaite's degrees of freedom.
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
    x = 2 * (FIRST_ROUND - 1) / freedom - 1
    critical = xp.exp(functools.reduce(lambda total, term: total * x + term, _log_critical(confidence)))
    # By index, since in a compiled program the leading mean less itself need not be 0.
    return ((lead > critical * variance**0.5) | (xp.arange(means.shape[1]) == leader)).all(1)


@functools.cache
def _log_critical(confidence: float) -> list[float]:
    """The log of Student's quantile, as a polynomial in the inverse of the freedom, mapped to [-1, 1].

    It is right to eight digits from the first round on, and ONNX has no beta function.
    """
    x = np.polynomial.chebyshev.chebpts1(_QUANTILE_TERMS)
    quantiles = scipy.special.stdtrit(2 * (FIRST_ROUND - 1) / (x + 1), confidence)
    return np.polyfit(x, np.log(quantiles), _QUANTILE_TERMS - 1).tolist()


def median_settled(samples: Sequence[Any], sizes: Sequence[int], confidence: float) -> Any:
    """Whether the sign test's lower bound on the leading median is above each other's upper bound.

    The binomial law is cautious here: strata and sampling without replacement only narrow the count.
    """
    xp = samples[0].__array_namespace__()
    ordered = xp.sort(xp.concatenate(samples, 1), 1)
    seen = ordered.shape[1]
    rank = int(np.sum(scipy.special.bdtr(np.arange(seen), seen, 0.5) <= 1 - confidence))
    if rank == 0:
        return xp.zeros(len(ordered), bool)
    lower, upper = ordered[:, rank - 1], ordered[:, -rank]
    return (upper >= lower.max(1, keepdims=True)).sum(1) == 1


@dataclasses.dataclass(frozen=True, eq=False)
class Significance:
    """Stops once a test settles `argmax(pooled * weights)`. With no `confidence` there is one round."""

    sizes: Sequence[int]
    pooling: str
    weights: np.ndarray
    confidence: float | None

    @property
    def rounds(self) -> list[tuple[int, ...]]:
        ends = rounds(max(self.sizes)) if self.confidence else [max(self.sizes)]
        return [tuple(min(end, size) for size in self.sizes) for end in ends]

    def pooled(self, samples: Sequence[Any]) -> Any:
        return pool(samples, self.pooling)

    def settled(self, number: int, samples: Sequence[Any]) -> Any:
        assert self.confidence
        test = mean_settled if self.pooling == "mean" else median_settled
        return test([sample * self.weights for sample in samples], self.sizes, self.confidence)


def adaptive_shares(
    score: Scorer, images: int, shares: Sequence[np.ndarray], stopping: Stopping
) -> tuple[np.ndarray, np.ndarray]:
    """Estimates `pooled_shares`: the pooled scores `[N, K]`, and how many shifts each image used."""
    open_rows, used, ends = np.arange(images), np.empty(images, int), stopping.rounds
    for number, (seen, wanted) in enumerate(itertools.pairwise([(0,) * len(shares), *ends])):
        asked = [share[start:stop] for share, start, stop in zip(shares, seen, wanted, strict=True)]
        more = {member: score(member, open_rows, own) for member, own in enumerate(asked) if len(own)}
        if not number:
            pooled, samples = np.empty((images, more[0].shape[2])), [more[0][:, :0]] * len(shares)
        for member, own in more.items():
            samples[member] = np.concatenate([samples[member], own], 1, dtype=float)
        pooled[open_rows], used[open_rows] = stopping.pooled(samples), sum(wanted)
        if wanted == ends[-1] or (done := stopping.settled(number, samples)).all():
            break
        open_rows, samples = open_rows[~done], [sample[~done] for sample in samples]
    return pooled, used
