"""Early stopping across members as well as views, by margins that are fitted on held-out scores.

Most images are plain, and the first member's first view settles them. No test can tell that from one sample,
but held-out images can: they show how large a lead the rest of the ensemble has ever overturned.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

# With fewer held-out images, too many new ones would get another decision than the whole lattice's.
FEWEST_IMAGES = 800
# One overturned lead in this many images counts, from the largest down, so no outlier sets a margin.
_IMAGES_A_RANK = 800
# Fitting scores the whole lattice on each of them.
MOST_OFFSETS = 64
_SLACK = 1.3
_TINY = 1e-30
# The views of the first member and of each other, after each round. Four are all the rotations, and eight all
# the symmetries. A stored model's margins are for these rounds.
_ROUNDS = (1, 0), (2, 1), (4, 2), (4, 4), (8, 4), (8, 6), (8, 8), (16, 8), (16, 16), (32, 16), (32, 32)


@dataclasses.dataclass(frozen=True, eq=False)
class Margins:
    """An image stops once its leading class is ahead of the next by that round's margin, for each decision.

    Attributes:
        sizes: of the members' shares.
        weights: `[D, K]`. Each decision is `argmax(pooled * row)`.
        margins: logs of ratios, one for each round but the last.
    """

    sizes: Sequence[int]
    weights: np.ndarray
    margins: Sequence[float] = ()

    @classmethod
    def fit(cls, scores: Sequence[np.ndarray], weights: np.ndarray) -> Self:
        """`scores` has each member's `[N, s, K]` on its whole share. No labels are needed."""
        rule = cls([own.shape[1] for own in scores], weights)
        *early, (final, _) = (
            rule._leads(rule.pooled([own[:, :count] for own, count in zip(scores, counts, strict=True)]))
            for counts in rule.rounds
        )
        overturned = [np.sort(lead * (decisions != final).any(1)) for decisions, lead in early]
        rank = max(len(final) // _IMAGES_A_RANK, 1)
        return cls(rule.sizes, weights, [float(_SLACK * leads[-rank]) for leads in overturned])

    @property
    def rounds(self) -> list[tuple[int, ...]]:
        """The first member, which should be the quickest, keeps ahead of the others.

        >>> Margins([8, 8], np.ones((1, 2))).rounds
        [(1, 0), (2, 1), (4, 2), (4, 4), (8, 4), (8, 6), (8, 8)]
        """
        first, *others = self.sizes
        each = ((min(lead, first), *(min(rest, size) for size in others)) for lead, rest in _ROUNDS)
        return sorted({*each, tuple(self.sizes)})

    def pooled(self, samples: Sequence[Any]) -> Any:
        """Each member that has been asked counts as it does in the whole lattice's mean."""
        asked = [(size, own) for size, own in zip(self.sizes, samples, strict=True) if own.shape[1]]
        wide = samples[0].__array_namespace__().result_type(float)
        return sum(size * own.mean(1, wide) for size, own in asked) / sum(size for size, _ in asked)

    def settled(self, number: int, samples: Sequence[Any]) -> Any:
        return self._leads(self.pooled(samples))[1] > self.margins[number]

    def _leads(self, pooled: Any) -> tuple[Any, Any]:
        """The decisions `[N, D]`, and the least of their leads `[N]`."""
        xp, weighted = pooled.__array_namespace__(), pooled[:, None] * self.weights
        ordered = xp.log(xp.sort(weighted, axis=-1) + _TINY)
        return weighted.argmax(-1), (ordered[..., -1] - ordered[..., -2]).min(1)
