import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import StandardScaler
from sklearn.utils.class_weight import compute_sample_weight

from jaxlesion.errors import InputError
from jaxlesion.selection.softmax import PENALTIES, fit_softmax, probabilities, tuned_softmax

RANDOM = np.random.RandomState(0)
LABELS = RANDOM.choice(3, 300, p=[0.7, 0.2, 0.1])
# Correlated features on very different scales, and more of them than the preconditioner has axes.
FEATURES = (RANDOM.randn(3, 5)[LABELS] + RANDOM.randn(300, 5)) @ RANDOM.randn(5, 40) + RANDOM.randn(300, 40)
FEATURES = ((FEATURES + 10) * np.logspace(-3, 3, 40)).astype(np.float32)
MASKS = RANDOM.rand(3, 40) < np.array([[1], [0.5], [0.1]])


@pytest.mark.parametrize(("balanced", "l2"), [(True, 0.3), (False, 0.3), (True, 0.003)])
def test_each_subset_matches_scikit_learn(balanced, l2):
    fitted = fit_softmax(FEATURES, LABELS, 3, MASKS, balanced=balanced, l2=l2)
    weights = compute_sample_weight("balanced" if balanced else None, LABELS)
    for mask, ours in zip(MASKS, probabilities(fitted, FEATURES), strict=True):
        x = StandardScaler().fit_transform(FEATURES[:, mask].astype(float), sample_weight=weights)
        oracle = LogisticRegression(alpha=l2 * len(x), tol=1e-10, max_iter=5000).fit(x, LABELS, weights)
        np.testing.assert_allclose(ours, oracle.predict_proba(x), atol=5e-3)
    assert not np.asarray(fitted.weights)[~MASKS].any()


@pytest.mark.parametrize(("balanced", "prior"), [(True, [1 / 3] * 3), (False, np.bincount(LABELS) / 300)])
def test_constant_features_and_empty_subsets_give_the_prior(balanced, prior):
    constant = np.full_like(FEATURES, 0.1)
    for features, masks in [(constant, MASKS), (FEATURES, np.zeros_like(MASKS))]:
        fitted = fit_softmax(features, LABELS, 3, masks, balanced=balanced)
        np.testing.assert_allclose(probabilities(fitted, FEATURES) - np.array(prior), 0, atol=1e-3)


def test_a_class_with_no_rows_is_never_predicted():
    fitted = fit_softmax(FEATURES, np.where(LABELS == 1, 0, LABELS), 3, MASKS)
    assert probabilities(fitted, FEATURES)[..., 1].max() < 1e-6


def test_bad_input_is_named():
    holed = FEATURES.copy()
    holed[7, 2] = np.nan
    for arguments, cause in [
        ((holed, LABELS, 3, MASKS), "not finite in row 7, column 2"),
        ((FEATURES, 0 * LABELS, 3, MASKS), "at least two classes"),
        ((FEATURES, LABELS, 2, MASKS), "from 0 to 1, not 2"),
        ((FEATURES, LABELS[1:], 3, MASKS), "labels of shape"),
        ((FEATURES, LABELS, 3, MASKS[0]), "masks must be"),
    ]:
        with pytest.raises(InputError, match=cause):
            fit_softmax(*arguments)
    with pytest.raises(InputError, match="not finite"):
        probabilities(fit_softmax(FEATURES, LABELS, 3, MASKS), holed)


def test_each_subset_gets_the_penalty_of_its_least_validation_loss():
    random = np.random.RandomState(0)
    features = random.randn(400, 40)
    labels = (3 * features[:, 0] + random.randn(400) > 0).astype(int)
    training, validation = (features[:100], labels[:100]), (features[100:], labels[100:])
    masks = np.arange(40) < np.array([[1], [40]])
    fitted, chosen = tuned_softmax(training, validation, 2, masks, balanced=False)
    each = [
        probabilities(fit_softmax(*training, 2, masks, balanced=False, l2=l2), validation[0])
        for l2 in PENALTIES
    ]
    best = np.log(np.array(each)[:, :, np.arange(300), validation[1]]).sum(-1).argmax(0)
    assert chosen.tolist() == np.take(PENALTIES, best).tolist()
    assert chosen[0] < chosen[1]
    np.testing.assert_allclose(probabilities(fitted, validation[0]), np.array(each)[best, [0, 1]], atol=5e-3)
