"""A grey thumbnail of an image and its SIFT keypoints, which survive rotation, zoom and changes of light."""

from typing import NamedTuple

import cv2
import numpy as np
from PIL import Image

from jaxlesion.data.images import Picture, opened, upright

_AREA = 128 * 96
_COUNT = 128
# A descriptor is a 4 x 4 grid of 8 directions. Mirroring the image reverses the rows and the directions.
MIRRORED = np.arange(128).reshape(4, 4, 8)[::-1, :, -np.arange(8)].ravel()


class Keypoints(NamedTuple):
    """All that is kept of an image, about 30 KB.

    Attributes:
        thumbnail: uint8 `[H, W]`, with the image's own proportions.
        scale: the thumbnail's width over the image's.
        points: float32 `[K, 2]`, as x and y in the thumbnail.
        descriptors: uint8 `[K, 128]`.
    """

    thumbnail: np.ndarray
    scale: float
    points: np.ndarray
    descriptors: np.ndarray

    def vectors(self) -> np.ndarray:
        """The descriptors as unit vectors (RootSIFT)."""
        return np.sqrt(self.descriptors / self.descriptors.sum(1, np.float32, keepdims=True).clip(1))


def detect(image: Picture) -> Keypoints:
    with opened(image) as picture:
        picture.draft(None, (round(np.sqrt(_AREA)),) * 2)
        grey = upright(picture).convert("L")
    scale = np.sqrt(_AREA / (grey.width * grey.height))
    width, height = (int(np.clip(round(scale * side), 32, 384)) for side in grey.size)
    thumbnail = np.asarray(grey.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3))
    # Without even contrast, hairs and filled corners would take all the keypoints from a faint lesion.
    levelled = 128 + 40 * band_pass(thumbnail, fine=0.1, coarse=6, floor=2)
    sift = cv2.SIFT.create(_COUNT, contrastThreshold=0.01)
    found, descriptors = sift.detectAndCompute(levelled.clip(0, 255).astype(np.uint8), None)
    # SIFT doubles the image first, which leaves its coordinates a quarter of a pixel too large.
    points = np.array([point.pt for point in found], np.float32).reshape(-1, 2) - 0.25
    return Keypoints(
        thumbnail, scale, points, np.array(descriptors if found else [], np.uint8).reshape(-1, 128)
    )


def band_pass(image: np.ndarray, *, fine: float, coarse: float, floor: float) -> np.ndarray:
    """The detail between two Gaussian blurs, over its local strength plus `floor` grey levels."""

    def blur(values: np.ndarray, sigma: float) -> np.ndarray:
        return cv2.GaussianBlur(values.astype(np.float32), (0, 0), sigma)

    detail = blur(image, fine) - blur(image, coarse)
    return detail / (np.sqrt(blur(detail**2, coarse)) + floor)
