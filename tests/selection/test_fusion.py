import numpy as np
import pytest
from scipy import stats

from jaxlesion import InputError
from jaxlesion.selection.fusion import BINS, best_pairs, entropy, fit_fusion, fuse


def test_entropy_is_that_of_each_histogram():
    features = np.random.RandomState(0).gamma([0.2, 1, 9], size=(500, 3))
    wanted = [stats.entropy(np.histogram(column, BINS)[0], base=2) for column in features.T]
    np.testing.assert_allclose(entropy(features), wanted)
    assert entropy(np.ones((4, 1))) == 0


def test_the_best_correlation_pairs_first_and_nothing_pairs_twice():
    correlation = np.array([[0.8, 0.7, 0.1], [0.9, 0.3, 0.2], [0.5, 0.6, 0.39]])
    assert best_pairs(correlation, 0.4) == ([1, 0], [0, 1])


def by_the_equations(first, second, threshold, retries):
    """Works on the values themselves, a feature at a time."""
    raw = [list(np.abs(block).T) for block in (first, second)]
    bits = [list(entropy(np.abs(block))) for block in (first, second)]
    sides = [[x * h for x, h in zip(*side, strict=True)] for side in zip(raw, bits, strict=True)]
    slots = []
    for _ in range(retries + 1):
        while all(sides):
            r, i, j = max(
                (stats.pearsonr(x, y)[0], i, j)
                for i, x in enumerate(sides[0])
                for j, y in enumerate(sides[1])
            )
            if r < threshold:
                break
            slots.append((stats.zscore(sides[0][i]) + stats.zscore(sides[1][j])) / 2)
            for lists in (sides, raw, bits):
                del lists[0][i], lists[1][j]
        sides = [[x + side[(i + 1) % len(side)] for i, x in enumerate(side)] for side in sides]
    singles = sorted(zip(bits[0] + bits[1], raw[0] + raw[1], strict=True), key=lambda single: -single[0])
    slots += [stats.zscore(x) for _, x in singles]
    return np.transpose(slots[: max(first.shape[1], second.shape[1])])


def test_fusion_follows_the_equations_through_every_step():
    random = np.random.RandomState(3)
    shared = random.gamma(2, size=(300, 4))
    first, second = (
        shared @ random.gamma(0.6, size=(4, width)) + random.gamma(2, size=(300, width)) for width in (14, 10)
    )
    first[:, ::2] *= -1
    fusion = fit_fusion([first, second], threshold=0.5, retries=2)
    assert fusion.filled.sum() == 14
    assert fusion.filled[[0, 1, -1]].all()
    np.testing.assert_allclose(
        fuse(fusion, [first, second]), by_the_equations(first, second, 0.5, 2), atol=1e-4
    )


@pytest.mark.parametrize("widths", [(5,), (1, 1), (3, 8), (4, 9, 6)])
@pytest.mark.parametrize("constant", [slice(0, 1), slice(None)])
def test_any_number_of_networks_and_constant_features(widths, constant):
    features = [np.random.RandomState(width).rand(50, width) for width in widths]
    for block in features:
        block[:, constant] = 0.1
    fusion = fit_fusion(features)
    fused = fuse(fusion, features)
    assert fused.shape == (50, max(widths))
    np.testing.assert_allclose(fused.mean(0), 0, atol=1e-4)
    np.testing.assert_array_equal(fuse(fusion, [block[7:8] for block in features]), fused[7:8])
    assert np.abs(fuse(fusion, [block + 1 for block in features])).max() < 100


def test_features_that_are_not_finite_are_named():
    features = [np.ones((4, 2)), np.ones((4, 3))]
    features[1][2, 1] = np.nan
    with pytest.raises(InputError, match="network 2 are not finite, first in row 2, column 1"):
        fit_fusion(features)
