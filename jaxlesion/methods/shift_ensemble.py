"""Paper A's method: which views of an image each member scores, and how their outputs become one."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import jax
import numpy as np

from jaxlesion.config.schema import Config
from jaxlesion.methods.head import Head, Members, Outputs, Rows
from jaxlesion.shifting.adaptive import Significance, Stopping, adaptive_shares
from jaxlesion.shifting.ensemble import Scorer, votes
from jaxlesion.shifting.margins import Margins
from jaxlesion.shifting.offsets import lattice, partition, with_flips_and_rotations
from jaxlesion.shifting.traced import traced_ensemble

NO_SHIFT = np.zeros((1, 2), np.int32)


@dataclasses.dataclass(frozen=True)
class ShiftEnsemble(Head):
    """The config's `shifting` section, the seed of the partition, and how many members it serves.

    `weights` give the decision that adaptive shifting settles, and `vote_weights` each view's class.
    Once `margins` have been fitted, they decide when it stops, for the decisions of `margin_weights`.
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
    margins: Sequence[float] = ()
    margin_weights: Sequence[Sequence[float]] = ()

    @classmethod
    def fit(cls, train: Rows, validation: Rows, config: Config) -> Self:
        settings: dict[str, Any] = vars(config.shifting) | {
            "seed": config.seed,
            "members": len(train.networks),
        }
        return cls(
            **{
                field.name: settings[field.name]
                for field in dataclasses.fields(cls)
                if field.name in settings
            }
        )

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
    def owners(self) -> np.ndarray:
        """`[S]`: the member that each of the `offsets` is given to."""
        owners = np.empty(len(self.offsets), int)
        for member, share in enumerate(partition(self.seed, len(owners), self.members)):
            owners[share] = member
        return owners

    @property
    def views(self) -> list[np.ndarray]:
        """The most that each member scores in this mode."""
        return [NO_SHIFT] * self.members if self.mode == "none" else self.shares()

    def with_margins(self, scores: Sequence[np.ndarray], weights: np.ndarray) -> Self:
        """Fitted to each member's held-out `scores` on its share, for the decisions of `weights` `[D, K]`."""
        margins = Margins.fit(scores, weights).margins
        return dataclasses.replace(self, margins=margins, margin_weights=weights.tolist())

    def _stopping(self, weights: np.ndarray) -> Stopping:
        sizes, adaptive = list(map(len, self.views)), self.mode == "adaptive"
        if adaptive and self.margins:
            return Margins(sizes, np.array(self.margin_weights), self.margins)
        return Significance(sizes, self.pooling, weights, self.confidence if adaptive else None)

    def pool(self, score: Scorer, images: int, weights: np.ndarray, vote_weights: np.ndarray) -> Outputs:
        """For many images. Each round scores only those that are still unsettled."""
        counted = np.zeros((images, len(weights)), int)

        def counting(member: int, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
            scores = score(member, rows, offsets)
            counted[rows] += votes(scores, vote_weights)
            return scores

        pooled, _ = adaptive_shares(counting, images, self.views, self._stopping(weights))
        return Outputs(
            pooled, counted.sum(1) * (self.mode != "none"), counted / counted.sum(1, keepdims=True)
        )

    def pool_scored(self, scores: Sequence[Any], weights: np.ndarray) -> Any:
        """What `pool` gives, from each member's `[N, s, K]` on all of its `views`, and with no loop."""
        stopping, xp = self._stopping(weights), scores[0].__array_namespace__()
        pooled = stopping.pooled(scores)
        for number, counts in reversed(list(enumerate(stopping.rounds[:-1]))):
            seen = [own[:, :count] for own, count in zip(scores, counts, strict=True)]
            pooled = xp.where(stopping.settled(number, seen)[:, None], stopping.pooled(seen), pooled)
        return pooled

    def traced_pool(
        self,
        score: Callable[[int, jax.Array, jax.Array], jax.Array],
        weights: np.ndarray,
        vote_weights: np.ndarray,
    ) -> Outputs:
        """For one image, inside a JAX program."""
        pooled, used, shares = traced_ensemble(score, self.views, self._stopping(weights), vote_weights)
        return Outputs(pooled[None], used[None] * (self.mode != "none"), shares[None])
