"""Early stopping across members as well as views, by margins that are fitted on held-out scores.

Most images are plain, and the first member's first view settles them. No test can tell that from one sample,
but held-out images can: they show how large a lead the rest of the ensemble has ever overturned.
"""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np

# A new image beats the worst of n held-out ones with a chance of 1 / (n + 1), in each round.
FEWEST_IMAGES = 900
# Fitting scores the whole lattice on each of them.
MOST_OFFSETS = 64
_SLACK = 1.1
_TINY = 1e-30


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
        overturned = [lead[(decisions != final).any(1)].max(initial=0) for decisions, lead in early]
        return cls(rule.sizes, weights, [float(_SLACK * lead) for lead in overturned])

    @property
    def rounds(self) -> list[tuple[int, ...]]:
        """The first member, which should be the quickest, keeps ahead of the others.

        >>> Margins([8, 8], np.ones((1, 2))).rounds
        [(1, 0), (2, 1), (4, 2), (8, 4), (8, 6), (8, 8)]
        """
        first, *others = self.sizes
        wanted = (0, 1, 2, 4, 6, 8, 12, 16, 24, 32, max(self.sizes))
        each = ((min(max(2 * n, 1), first), *(min(n, size) for size in others)) for n in wanted)
        return sorted(set(each))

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
