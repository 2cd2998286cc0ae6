import numpy as np
import pytest

from jaxlesion.selection.classifiers import CLASSIFIERS, classify


def blobs(seed, labels, gap):
    return np.random.RandomState(seed).normal(size=(len(labels), 4)) + gap * np.eye(4)[labels]


@pytest.mark.parametrize("classes", [2, 3])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_each_classifier_separates_blobs(name, classes):
    labels = np.arange(90) % classes
    scores, *_ = classify(name, 0, (blobs(0, labels, 6), labels), blobs(1, labels, 6), balanced=True)
    np.testing.assert_allclose(scores.sum(1), 1)
    assert np.mean(scores.argmax(1) == labels) > 0.9


@pytest.mark.parametrize("name", sorted(set(CLASSIFIERS) - {"nearest_neighbour"}))
def test_balancing_finds_more_of_a_rare_class(name):
    labels = (np.arange(2000) % 20 == 0).astype(int)
    training, rare = (blobs(0, labels, 0.7), labels), blobs(1, np.ones(300, int), 0.7)
    plain, balanced = (
        classify(name, 0, training, rare, balanced=b)[0].argmax(1).mean() for b in (False, True)
    )
    assert balanced > plain + 0.1


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_constant_features_give_finite_scores(name):
    training = np.ones((20, 3)), np.arange(20) % 2
    assert np.isfinite(classify(name, 0, training, np.ones((2, 3)), balanced=True)[0]).all()
