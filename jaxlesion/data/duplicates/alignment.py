"""Whether two images are one photograph: an affine map joins their keypoints, and their texture agrees."""

import cv2
import einops
import numpy as np

from jaxlesion.data.duplicates.keypoints import MIRRORED, Keypoints, band_pass

_MATCHES, _FEWEST_INLIERS = 32, 5
# Squashing 4:3 to a square, before and after a quarter turn, stretches one axis 1.8 times the other.
_MOST_ZOOM, _MOST_STRETCH = 3, 2.2
_BLOCK, _FEWEST_BLOCKS = 8, 12
# Rotation and shifts fill the rim with other pixels, so only this share of the width and height is compared.
_MIDDLE = 0.85
# Four blocks in five must agree. A ruler or a watermark, which any two images may share, covers fewer.
_QUANTILE, _SAME = 0.2, 0.55


def is_copy(first: Keypoints, second: Keypoints) -> bool:
    maps = (_affine_map(first, second, mirrored) for mirrored in (False, True))
    return any(found is not None and _correlation(first, second, found) > _SAME for found in maps)


def _affine_map(first: Keypoints, second: Keypoints, mirrored: bool) -> np.ndarray | None:
    """`[2, 3]` from the first thumbnail to the second, by RANSAC on mutual nearest neighbours."""
    likeness = first.vectors() @ second.vectors()[:, MIRRORED if mirrored else slice(None)].T
    partners = likeness.argmax(1)
    mutual = np.flatnonzero(likeness.argmax(0)[partners] == np.arange(len(partners)))
    best = mutual[np.argsort(-likeness[mutual, partners[mutual]])[:_MATCHES]]
    if len(best) < _FEWEST_INLIERS:
        return None
    ours, theirs = first.points[best], second.points[partners[best]]
    found, inliers = cv2.estimateAffine2D(ours, theirs, ransacReprojThreshold=1.7, maxIters=300)
    # SIFT repeats a point that has several directions.
    if found is None or len(np.unique(ours[inliers[:, 0] > 0], axis=0)) < _FEWEST_INLIERS:
        return None
    most, least = np.linalg.svdvals(np.nan_to_num(found[:, :2]))
    return found if least > 1 / _MOST_ZOOM and most < min(_MOST_ZOOM, _MOST_STRETCH * least) else None


def _correlation(first: Keypoints, second: Keypoints, mapping: np.ndarray) -> float:
    """A low quantile, over the blocks in the middle of both images, of the correlation of their texture."""
    zoom = np.sqrt(abs(np.linalg.det(mapping[:, :2])))
    if zoom < 1:  # The wider view sets the grid, since it holds less detail.
        first, second, mapping, zoom = second, first, cv2.invertAffineTransform(mapping), 1 / zoom
    height, width = first.thumbnail.shape

    def warped(image: np.ndarray) -> np.ndarray:
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(image.astype(np.float32), mapping, (width, height), flags=flags)

    def block_means(image: np.ndarray) -> np.ndarray:
        whole = image[: height - height % _BLOCK, : width - width % _BLOCK]
        return einops.reduce(whole, "(h y) (w x) -> (h w)", "mean", y=_BLOCK, x=_BLOCK)

    # An image that is smaller than its thumbnail has no detail as fine as the thumbnail's pixels.
    sigma = max(0.85, first.scale, second.scale / zoom)
    ours, theirs = (
        band_pass(image, fine=sigma, coarse=2.5 * sigma, floor=0.2)
        for image in (first.thumbnail, warped(second.thumbnail))
    )
    our_power, their_power, product = map(block_means, (ours**2, theirs**2, ours * theirs))
    shared = block_means(_middle(first.thumbnail) * warped(_middle(second.thumbnail))) > 0.75
    # Flat blocks, which were filled in, erased or overexposed, say nothing either way.
    used = shared & (np.minimum(our_power, their_power) > 0.02)
    if used.sum() < _FEWEST_BLOCKS:
        return 0.0
    return float(np.quantile(product[used] / np.sqrt(our_power * their_power)[used], _QUANTILE))


def _middle(image: np.ndarray) -> np.ndarray:
    y, x = (np.linspace(-1, 1, side) for side in image.shape)
    return np.hypot(y[:, None], x) < _MIDDLE
