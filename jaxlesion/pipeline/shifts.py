"""Which views of an image a model's members score, and how their outputs become one."""

import dataclasses

import numpy as np

from jaxlesion.pipeline.workdir import Arrays
from jaxlesion.shifting.adaptive import adaptive_shares
from jaxlesion.shifting.ensemble import Scorer, pooled_shares, votes
from jaxlesion.shifting.offsets import lattice, partition, with_turns

NO_SHIFT = np.zeros((1, 2), np.int32)


@dataclasses.dataclass(frozen=True)
class Shifting:
    """The config's `shifting` section, the seed of the partition, and how many members it serves."""

    mode: str
    shape: str
    rho: float
    stride: int
    turns: bool
    pooling: str
    confidence: float
    seed: int
    members: int

    @property
    def offsets(self) -> np.ndarray:
        offsets = lattice(self.rho, self.stride, self.shape)
        if not self.turns:
            return offsets
        return with_turns(offsets, partition(self.seed, len(offsets), self.members))

    def shares(self, draw: int = 0) -> list[np.ndarray]:
        """Each member's part of the lattice. The model itself uses draw 0."""
        offsets = self.offsets
        return [offsets[share] for share in partition(self.seed, len(offsets), self.members, draw)]

    @property
    def views(self) -> list[np.ndarray]:
        """The most that each member scores in this mode."""
        return [NO_SHIFT] * self.members if self.mode == "none" else self.shares()

    def pool(self, score: Scorer, images: int, weights: np.ndarray, vote_weights: np.ndarray) -> Arrays:
        """The `pooled` outputs `[N, K]`, the `shifts` used, and each class's share of their `votes`.

        `weights` give the decision that adaptive shifting settles, and `vote_weights` each view's class.
        """
        counted = np.zeros((images, len(weights)), int)

        def counting(member: int, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
            scores = score(member, rows, offsets)
            counted[rows] += votes(scores, vote_weights)
            return scores

        if self.mode == "adaptive":
            pooled, _ = adaptive_shares(counting, images, self.views, self.pooling, weights, self.confidence)
        else:
            pooled = pooled_shares(counting, images, self.views, self.pooling)
        shifts = counted.sum(1) * (self.mode != "none")
        return {"pooled": pooled, "shifts": shifts, "votes": counted / counted.sum(1, keepdims=True)}


def unshifted(pooled: np.ndarray) -> Arrays:
    """As `Shifting.pool`, for the outputs of a method that has no views."""
    return {"pooled": pooled, "shifts": np.zeros(len(pooled), int), "votes": np.full(pooled.shape, np.nan)}
