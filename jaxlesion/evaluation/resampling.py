"""A Bayesian bootstrap over lesions, with the pseudo-lesions that make it cover on small classes.

A bootstrap only reweighs what was seen, so 8 of 8 right would give an interval of no width. A lower bound is
therefore taken with one more lesion that is wrong, and an upper bound with one more that is right. For a
class's sensitivity, on one image a lesion, that is exactly the Clopper-Pearson interval.

Axes: N images, K classes, B resamples.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse

# Resamples are drawn a few at a time: this many weights stay in the cache, whatever N is.
_CHUNK_WEIGHTS = 2**17


class Resamples(NamedTuple):
    """The images' `weights` `[B, N]`, and pseudo-lesions as wrong cells of a confusion table `[B, K, K + 1]`.

    A class's own metrics take `each`, which has a pseudo-lesion in every class. A metric over all classes
    takes `shared`, which has one in all: most of it lies in the smallest class, where it matters most.
    """

    weights: np.ndarray
    each: np.ndarray
    shared: np.ndarray


def resample(
    labels: np.ndarray, groups: np.ndarray, weights: np.ndarray, classes: Sequence[str], count: int, seed: int
) -> Iterator[Resamples]:
    """`count` resamples in all. A group has one weight, in whichever classes its images are.

    Each class keeps its size, as in a stratified split. Groups and classes draw in the order of their names,
    so the order of rows and of classes changes nothing.
    """
    names, group = np.unique(groups.astype(str), return_inverse=True)
    present = sorted(np.unique(labels), key=lambda k: classes[k].lower())
    stratum = np.searchsorted(np.unique(labels), labels)
    stratum = np.argsort(present)[stratum]
    sizes = sparse.csr_array((weights, (stratum, group)), (len(present), len(names)))
    members = (sizes > 0).astype(float)
    lesions = members.sum(1)
    # The size of the lesion that a random image belongs to.
    typical = (sizes * sizes).sum(1) / sizes.sum(1)
    # A lone class can be wrong only by deciding nothing.
    columns = present if len(present) > 1 else [len(classes)]
    wrong = np.not_equal.outer(present, columns)
    shape = wrong / wrong.sum(1, keepdims=True)
    shapes = shape, shape * (1 / lesions / (1 / lesions).sum())[:, None]

    of_groups, *of_pseudo = np.random.default_rng(seed).spawn(3)
    chunk = max(1, _CHUNK_WEIGHTS // max(len(labels), len(classes) ** 2))
    for done in range(0, count, chunk):
        drawn = of_groups.standard_exponential((min(chunk, count - done), len(names)))
        scale = lesions / (members @ drawn.T).T
        tables = np.zeros((2, len(drawn), len(classes), len(classes) + 1))
        for table, generator, own in zip(tables, of_pseudo, shapes, strict=True):
            cells = generator.standard_gamma(own, (len(drawn), *own.shape))
            table[:, *np.ix_(present, columns)] = cells * (scale * typical)[..., None]
        yield Resamples(drawn.take(group, 1) * scale.take(stratum, 1) * weights, *tables)
