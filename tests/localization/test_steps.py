import numpy as np
import pytest
from PIL import Image
from scipy import ndimage
from skimage import exposure, filters, morphology, segmentation

from jaxlesion.localization import contour, levels
from jaxlesion.localization.crop import bounding_boxes, crop
from jaxlesion.localization.filters import blur, closing, opening, resize
from jaxlesion.localization.overlap import overlap


@pytest.fixture(scope="module")
def pictures():
    """Noisy bright discs of three sizes and strengths, on a grid that is not square."""
    y, x = np.mgrid[:40, :48]
    discs = [gain * (np.hypot(y - 18, x - 26) < radius) for gain, radius in ((1, 7), (3, 12), (0.7, 19))]
    return (discs + np.random.default_rng(0).normal(0, 0.15, (3, 40, 48))).astype(np.float32)


@pytest.mark.parametrize("radius", [1, 3])
def test_filters_match_scikit_image_and_scipy(pictures, radius):
    square = np.ones((2 * radius + 1,) * 2)
    np.testing.assert_array_equal(
        opening(pictures, radius), [morphology.opening(p, square) for p in pictures]
    )
    np.testing.assert_array_equal(
        closing(pictures, radius), [morphology.closing(p, square) for p in pictures]
    )
    means = [ndimage.uniform_filter(p, len(square), mode="nearest") for p in pictures]
    np.testing.assert_allclose(blur(pictures, radius), means, atol=1e-5)


def test_shrinking_by_a_whole_factor_averages_blocks(pictures):
    np.testing.assert_allclose(resize(pictures, 8), pictures.reshape(3, 8, 5, 8, 6).mean((2, 4)), atol=1e-6)


def test_stretch_and_otsu_match_scikit_image(pictures):
    stretched = [exposure.adjust_log(exposure.rescale_intensity(p, out_range=(0, 1))) for p in pictures]
    np.testing.assert_allclose(levels.log_stretch(pictures), stretched, atol=1e-6)
    thresholds = [filters.threshold_otsu(p, levels.BINS) for p in pictures]
    np.testing.assert_allclose(levels.otsu(pictures).ravel(), thresholds, atol=1e-5)


def test_contour_matches_scikit_image_and_finds_the_disc(pictures):
    y, x = np.mgrid[:40, :48]
    start = (0.02 * (10.2 - np.hypot(y - 20.3, x - 23.6))).astype(np.float32)
    settings = dict(
        mu=contour.TENSION, dt=contour.TIME_STEP, tol=0, init_level_set=start, extended_output=True
    )
    expected = [segmentation.chan_vese(p, max_num_iter=5, **settings)[1] for p in pictures]
    images, starts = levels.rescale(pictures), np.stack([start] * 3)
    np.testing.assert_allclose(contour.evolve(images, starts, 5), expected, atol=1e-3)
    disc = np.hypot(y - 18, x - 26) < 12
    assert overlap(start > 0, disc)[0] < 0.85
    assert overlap(np.asarray(contour.evolve(images, starts, 40)[1] > 0), disc)[0] > 0.98


def test_boxes_have_a_margin_and_stay_inside_the_image():
    masks = np.zeros((2, 10, 20), bool)
    masks[0, 2:6, 5:15] = masks[1, :5, 16:] = True
    expected = [[0.16, 0.2, 0.64, 0.8], [0, 0.78, 0.55, 1]]
    np.testing.assert_allclose(bounding_boxes(masks, 0.1), expected, atol=1e-6)


def test_crop_matches_pillow_when_it_shrinks_and_enlarges():
    # Mid-range noise shows any aliasing, and keeps Pillow from clipping between its two passes.
    images = np.random.default_rng(0).integers(60, 196, (3, 50, 70, 3), np.uint8)
    boxes = np.array([[0, 0, 1, 1], [0.13, 0.21, 0.9, 0.77], [0.8, 0, 1, 0.11]], np.float32)
    for image, (top, left, bottom, right), ours in zip(images, boxes, crop(images, boxes, 24), strict=True):
        box = (70 * left, 50 * top, 70 * right, 50 * bottom)
        expected = np.asarray(Image.fromarray(image).resize((24, 24), Image.Resampling.BICUBIC, box), int)
        assert ours.dtype == np.uint8
        assert np.abs(np.asarray(ours) - expected).max() <= 1


@pytest.mark.parametrize(
    ("predicted", "truth", "expected"),
    [
        (3, 4, (6 / 7, 0.75, 0.75)),
        (5, 3, (0.75, 0.6, 0)),
        (13, 20, (26 / 33, 0.65, 0.65)),
        (0, 2, (0, 0, 0)),
        (0, 0, (1, 1, 1)),
    ],
)
def test_overlap_by_hand(predicted, truth, expected):
    pixels = np.arange(24).reshape(4, 6)
    assert overlap(pixels < predicted, pixels < truth) == pytest.approx(expected)
