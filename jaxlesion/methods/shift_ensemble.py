"""Paper A's method: which views of an image each member scores, and how their outputs become one."""

import dataclasses
from collections.abc import Callable
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxlesion.config.schema import Config
from jaxlesion.methods.head import Head, Members, Outputs, Rows
from jaxlesion.shifting.adaptive import adaptive_shares
from jaxlesion.shifting.ensemble import Scorer, pooled_shares, votes
from jaxlesion.shifting.offsets import lattice, partition, with_flips_and_rotations
from jaxlesion.shifting.traced import traced_ensemble

NO_SHIFT = np.zeros((1, 2), np.int32)


@dataclasses.dataclass(frozen=True)
class ShiftEnsemble(Head):
    """The config's `shifting` section, the seed of the partition, and how many members it serves.

    `weights` give the decision that adaptive shifting settles, and `vote_weights` each view's class.
    """

    logit_adjusted: ClassVar[bool] = True

    mode: str
    shape: str
    rho: float
    stride: int
    flips_and_rotations: bool
    pooling: str
    confidence: float
    seed: int
    members: int

    @classmethod
    def fit(cls, train: Rows, validation: Rows, config: Config) -> Self:
        settings: dict[str, Any] = vars(config.shifting) | {
            "seed": config.seed,
            "members": len(train.networks),
        }
        return cls(**{field.name: settings[field.name] for field in dataclasses.fields(cls)})

    def outputs(self, members: Members) -> Outputs:
        return members.pooled(self)

    def scores(self, members: Members) -> Any:
        return self.outputs(members).scores

    @property
    def offsets(self) -> np.ndarray:
        offsets = lattice(self.rho, self.stride, self.shape)
        if not self.flips_and_rotations:
            return offsets
        return with_flips_and_rotations(offsets, partition(self.seed, len(offsets), self.members))

    def shares(self, draw: int = 0) -> list[np.ndarray]:
        """Each member's part of the lattice. The model itself uses draw 0."""
        offsets = self.offsets
        return [offsets[share] for share in partition(self.seed, len(offsets), self.members, draw)]

    @property
    def views(self) -> list[np.ndarray]:
        """The most that each member scores in this mode."""
        return [NO_SHIFT] * self.members if self.mode == "none" else self.shares()

    def pool(self, score: Scorer, images: int, weights: np.ndarray, vote_weights: np.ndarray) -> Outputs:
        """For many images. Each round scores only those that are still unsettled."""
        counted = np.zeros((images, len(weights)), int)

        def counting(member: int, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
            scores = score(member, rows, offsets)
            counted[rows] += votes(scores, vote_weights)
            return scores

        if self.mode == "adaptive":
            pooled, _ = adaptive_shares(counting, images, self.views, self.pooling, weights, self.confidence)
        else:
            pooled = pooled_shares(counting, images, self.views, self.pooling)
        return Outputs(
            pooled, counted.sum(1) * (self.mode != "none"), counted / counted.sum(1, keepdims=True)
        )

    def traced_pool(
        self,
        score: Callable[[int, jax.Array, jax.Array], jax.Array],
        weights: np.ndarray,
        vote_weights: np.ndarray,
    ) -> Outputs:
        """For one image, inside a JAX program."""
        level = self.confidence if self.mode == "adaptive" else None
        pooled, used, shares = traced_ensemble(score, self.views, self.pooling, weights, level, vote_weights)
        return Outputs(pooled[None], used[None] * (self.mode != "none"), shares[None])
