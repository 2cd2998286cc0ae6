"""A few bytes by which a photograph is known again, also after it is resized or saved in another format."""

import numpy as np
from PIL import Image

_SIDE = 32
# Grey levels within which a pixel counts as level with its neighbours, so that flat borders match nothing.
_LEVEL = 0.25
# The share of set bits that two hashes have in common is about 0.3 by chance, and above 0.8 for a copy.
_SAME = 0.65
_CHUNK = 256


def perceptual_hashes(pixels: np.ndarray) -> np.ndarray:
    """uint8 `[N, 256]` for uint8 `[N, H, W, 3]`: where a coarse copy is above, and below, its neighbours."""
    side = (_SIDE + 2,) * 2
    grey = np.array([Image.fromarray(p).convert("F").resize(side, Image.Resampling.BILINEAR) for p in pixels])
    around = (grey[:, :-2, 1:-1] + grey[:, 2:, 1:-1] + grey[:, 1:-1, :-2] + grey[:, 1:-1, 2:]) / 4
    detail = (grey[:, 1:-1, 1:-1] - around).reshape(len(pixels), -1)
    return np.packbits(np.hstack([detail > _LEVEL, detail < -_LEVEL]), 1)


def among(found: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Whether each of the hashes `found` is one of those `known`."""
    sample, nearest = _sampled(known).T, [np.empty(0, int)]
    for start in range(0, len(found), _CHUNK):
        nearest.append((_sampled(found[start : start + _CHUNK]) @ sample).argmax(1))
    best = known[np.concatenate(nearest)]
    return np.bitwise_count(found & best).sum(1) > _SAME * np.bitwise_count(found | best).sum(1)


def _sampled(signed: np.ndarray) -> np.ndarray:
    """A third of the pixels, as a unit vector. That is enough to find the only hash that could match."""
    above, below = (np.unpackbits(half[:, ::3], axis=1) for half in np.hsplit(signed, 2))
    signs = above.astype(np.float32) - below
    return signs / (np.linalg.norm(signs, axis=1, keepdims=True) + 1e-6)
