"""A Bayesian bootstrap in which the classes' sizes vary too, as figures that depend on prevalence need.

Axes: N images, B resamples, M figures.
"""

from collections.abc import Callable

import numpy as np
from scipy import sparse

from jaxlesion.evaluation.intervals import Estimate

_CHUNK_WEIGHTS = 2**17


class Bootstrap:
    """The images of one of `groups` share a weight. Each figure is drawn from the same resamples."""

    def __init__(self, groups: np.ndarray, count: int, seed: int = 0) -> None:
        names, self._group = np.unique(np.asarray(groups).astype(str), return_inverse=True)
        self._members = sparse.csr_array((np.ones(len(groups)), (self._group, np.arange(len(groups)))))
        self._random = np.random.default_rng(seed)
        self._weights = self._random.standard_exponential((count, len(names)), np.float32)

    def share(self, hits: np.ndarray, among: np.ndarray) -> Estimate:
        """For bool `[N]` or `[N, M]`. With one image a group, its interval is Clopper and Pearson's.

        That comes from one more group, which is a miss for the lower bound and a hit for the upper.
        """
        hits, among = np.broadcast_arrays(hits & among, among)
        top, bottom = (self._members @ own.astype(np.float32) for own in (hits, among))
        count = np.where(bottom.any(0), bottom.sum(0), np.nan)
        drawn, drawn_count = self._weights @ top, self._weights @ bottom
        pseudo = self._random.standard_exponential(drawn.shape) * (bottom**2).sum(0) / count
        total = drawn_count + pseudo
        return Estimate(top.sum(0) / count, drawn / total, np.minimum((drawn + pseudo) / total, 1))

    def of(self, figure: Callable[[np.ndarray], np.ndarray]) -> Estimate:
        """`figure` maps the images' weights `[B, N]` to `[B]` or `[B, M]`."""
        value, step = figure(np.ones((1, len(self._group)))), max(_CHUNK_WEIGHTS // len(self._group), 1)
        chunks = (self._weights[start : start + step] for start in range(0, len(self._weights), step))
        drawn = np.concatenate([value[:0], *(figure(own[:, self._group].astype(float)) for own in chunks)])
        return Estimate(value[0], drawn, drawn)
