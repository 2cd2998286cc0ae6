"""The shift ensemble (paper A, Eq. 3-5): each network scores its share of the lattice, and all is pooled."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

# score(member, rows [n], offsets [s, 2]) gives that member's softmax outputs, [n, s, K].
# Offsets may have a third column, their symmetry.
Scorer = Callable[[int, np.ndarray, np.ndarray], np.ndarray]

POOLINGS: dict[str, Callable[..., np.ndarray]] = {"mean": np.mean, "median": np.median}


def pool(scores: Sequence[Any], pooling: str) -> Any:
    """Pools each member's `[N, s, K]`, NumPy's or JAX's, into `[N, K]`. Medians do not sum to one."""
    xp = scores[0].__array_namespace__()
    return getattr(xp, pooling)(xp.concatenate(scores, 1, dtype=xp.result_type(float)), axis=1)


def votes(scores: Any, weights: np.ndarray) -> Any:
    """`[N, K]`: how many of the views in `[N, s, K]` decide for each class."""
    return ((scores * weights).argmax(-1)[..., None] == np.arange(len(weights))).sum(1)


def pooled_shares(score: Scorer, images: int, shares: Sequence[np.ndarray], pooling: str) -> np.ndarray:
    """`[N, K]` from every offset of every member's share."""
    return pool([score(member, np.arange(images), share) for member, share in enumerate(shares)], pooling)


def table_scorer(table: np.ndarray, offsets: np.ndarray) -> Scorer:
    """Looks scores up in `[N, M, S, K]`, which holds every member on each of `offsets`."""
    position = {offset: index for index, offset in enumerate(map(tuple, offsets.tolist()))}

    def score(member: int, rows: np.ndarray, wanted: np.ndarray) -> np.ndarray:
        return table[rows[:, None], member, [position[offset] for offset in map(tuple, wanted.tolist())]]

    return score


def at_once(score: Scorer, images: int, shares: Sequence[np.ndarray]) -> Scorer:
    """The first question to a member has it score its whole share of all the images."""

    @functools.cache
    def table(member: int) -> Scorer:
        return table_scorer(score(member, np.arange(images), shares[member])[:, None], shares[member])

    return lambda member, rows, offsets: table(member)(0, rows, offsets)
