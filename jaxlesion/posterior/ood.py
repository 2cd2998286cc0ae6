"""Out-of-distribution (OOD) images: features far from the training images', or next to nothing to see."""

from typing import Any, NamedTuple

import numpy as np

# Added to the correlations' diagonal, and as a share of the mean deviation to each feature's own.
_SHRINKAGE, _FLOOR = 0.03, 0.1
_ENOUGH_HELD_OUT, _FOLDS = 300, 10
_GRID = 8
# An image is blank under this share of the contrast that all but 1% of the training images have.
_BLANK = 0.5
# And whatever they have, under this much coarse and fine contrast.
LEAST_CONTRAST = np.array([1.0, 0.0], np.float32)


class Detector(NamedTuple):
    """`whitening` `[D, D]` is scaled so that Mahalanobis distances above 1 are OOD.

    So is an image under `least_contrast`. Distances miss it: its features are faint, and so not far out.
    """

    mean: np.ndarray
    whitening: np.ndarray
    least_contrast: np.ndarray = LEAST_CONTRAST

    def distances(self, features: Any) -> Any:
        return (((features - self.mean) @ self.whitening) ** 2).sum(-1) ** 0.5

    def is_blank(self, contrast: Any) -> Any:
        return (contrast < self.least_contrast).any(-1)


def contrast(pixels: Any) -> Any:
    """`[N, 2]` for uint8 `[N, H, W, 3]`, NumPy's or JAX's, in levels of green.

    The deviation among the cells of a coarse grid is low for a plain surface, however noisy. The mean
    curvature between neighbouring pixels is low for a thumbnail that has been enlarged.
    """
    xp, green = pixels.__array_namespace__(), pixels[..., 1].astype(np.float32)
    cell = green.shape[1] // _GRID
    cells = green[:, : cell * _GRID, : cell * _GRID].reshape(-1, _GRID, cell, _GRID, cell).mean((2, 4))
    fine = sum(abs(xp.diff(green, n=2, axis=axis)).mean((1, 2)) for axis in (1, 2))
    return xp.stack([cells.std((1, 2)), fine], 1)


def fit_detector(
    training: np.ndarray, groups: np.ndarray, held_out: np.ndarray, contrasts: np.ndarray, rate: float
) -> Detector:
    """About `rate` of new images will be too far. `groups` and `contrasts` are those of the training rows.

    Rows lie nearer to a fit that their own group was part of. So where `held_out` is too few to set the
    limit, the training rows join them, each measured by a fit without its group.
    """
    detector = _whitened(training)
    distances, folds = [detector.distances(held_out)], np.unique(groups, return_inverse=True)[1] % _FOLDS
    if len(held_out) < _ENOUGH_HELD_OUT:
        folds = folds if folds.any() else np.arange(len(folds)) % _FOLDS  # There is only one group.
        for own in (folds == fold for fold in np.unique(folds)):
            distances.append(_whitened(training[~own]).distances(training[own]))
    limit = np.quantile(np.concatenate(distances), 1 - rate, method="higher") * (1 + 1e-3) + 1e-6
    least = np.maximum(_BLANK * np.quantile(contrasts, 0.01, 0), LEAST_CONTRAST)
    return Detector(*(own.astype(np.float32) for own in (detector.mean, detector.whitening / limit, least)))


def _whitened(rows: np.ndarray) -> Detector:
    mean, deviation = rows.mean(0, dtype=np.float64), rows.std(0, dtype=np.float64)
    deviation += _FLOOR * deviation.mean() + 1e-12
    scaled = (rows - mean) / deviation
    lower = np.linalg.cholesky(scaled.T @ scaled / len(scaled) + _SHRINKAGE * np.eye(len(mean)))
    return Detector(mean, np.linalg.inv(lower).T / deviation[:, None])
