"""Augmented copies: one photograph after any flip, rotation, crop, shift, resizing or change of light.

Keypoints vote for the images that hold their nearest neighbours, and the pairs with most votes are aligned.
An image is given up after a few pairs that fail, so the work grows in step with the number of images.
"""

import collections
from collections.abc import Sequence

import cv2
import numpy as np
from scipy.cluster.hierarchy import DisjointSet
from threadpoolctl import threadpool_limits

from jaxlesion.data.duplicates.alignment import is_copy
from jaxlesion.data.duplicates.keypoints import MIRRORED, Keypoints, detect
from jaxlesion.data.images import ImageFile, attempt
from jaxlesion.data.parallel import map_images
from jaxlesion.runtime.progress import bar

_NEIGHBOURS, _PARTNERS, _FAILURES = 6, 16, 4
# The index holds this many principal components of each descriptor, fitted on so many images.
_COMPONENTS, _FITTED = 32, 200
# FLANN's number for this kind of index, which cv2 does not name.
_KD_TREES = 1


# The products are so small that BLAS's threads would only wait for one another.
@threadpool_limits.wrap(limits=1, user_api="blas")
def find_copies(files: Sequence[ImageFile]) -> list[tuple[int, int]]:
    """Pairs of indices into `files`: just enough to connect the copies of each photograph."""
    results = map_images(lambda file: attempt(detect, file), files, "Finding keypoints")
    # Decoding reports the images that cannot be read.
    images = {
        row: result
        for row, result in enumerate(results)
        if isinstance(result, Keypoints) and len(result.points) > _NEIGHBOURS
    }
    if len(images) < 2:
        return []
    candidates, groups, pairs = _candidates(images), DisjointSet(images), []
    failures: collections.Counter[int] = collections.Counter()
    with bar("Looking for copies", len(candidates), unit="pair") as progress:
        for a, b in candidates:
            progress.update()
            if min(failures[a], failures[b]) >= _FAILURES or groups.connected(a, b):
                continue
            if is_copy(images[a], images[b]):
                groups.merge(a, b)
                pairs.append((a, b))
            else:
                failures.update((a, b))
    return sorted(pairs)


def _candidates(images: dict[int, Keypoints]) -> list[tuple[int, int]]:
    """Pairs of keys, the likeliest first."""
    sample = np.concatenate([image.vectors() for image in list(images.values())[:_FITTED]])
    axes = np.linalg.eigh(np.cov(sample.T)).eigenvectors[:, -_COMPONENTS:].astype(np.float32)
    owners = np.repeat(list(images), [len(image.points) for image in images.values()])
    indexed = np.concatenate([image.vectors() @ axes for image in images.values()])
    cv2.setRNGSeed(0)  # The trees are random.
    index = cv2.flann.Index(indexed, {"algorithm": _KD_TREES, "trees": 2})

    def partners(row: int) -> list[tuple[int, float]]:
        vectors = images[row].vectors()
        searches = (
            index.knnSearch(queries @ axes, _NEIGHBOURS, params={"checks": 32})
            for queries in (vectors, vectors[:, MIRRORED])
        )
        neighbours, distances = map(np.hstack, zip(*searches, strict=True))
        # A neighbour counts by how much nearer it is than a later one, which is taken to be there by chance.
        weights = 1 - distances / np.sort(distances)[:, [_NEIGHBOURS]].clip(1e-6)
        counted = (weights > 0) & (owners[neighbours] != row)
        others, which = np.unique(owners[neighbours[counted]], return_inverse=True)
        totals = np.bincount(which, weights[counted])
        return [(int(others[best]), totals[best]) for best in np.argsort(-totals)[:_PARTNERS]]

    votes: dict[tuple[int, int], float] = collections.defaultdict(float)
    for row, found in zip(images, map_images(partners, list(images), "Matching keypoints"), strict=True):
        for other, total in found:
            votes[min(row, other), max(row, other)] += total
    return sorted(votes, key=votes.__getitem__, reverse=True)
