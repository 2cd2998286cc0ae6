import numpy as np
import pytest
from scipy import special, stats
from sklearn.metrics import roc_auc_score

from jaxlesion.evaluation import reliability
from jaxlesion.posterior.calibration import borrowed, calibrate
from jaxlesion.posterior.conformal import conformal_threshold
from jaxlesion.posterior.decision import Decision
from jaxlesion.posterior.ood import fit_detector

PRIOR, PREVALENCE = (0.45, 0.35, 0.2), (0.78, 0.2, 0.02)


def drawn(random, count):
    """The outputs of a network that is twice too sure, the labels, and the true probabilities."""
    labels = random.choice(3, count, p=PREVALENCE)
    evidence = 1.5 * (1.5 * np.eye(3)[labels] + random.standard_normal((count, 3)))
    return (
        special.softmax(2 * evidence + np.log(PRIOR), 1),
        labels,
        special.softmax(evidence + np.log(PREVALENCE), 1),
    )


def fitted(pooled, labels, adjustment=0.0):
    start = Decision(PRIOR, PREVALENCE, "balanced_accuracy", adjustment).uncalibrated()
    return calibrate(
        start, pooled, labels, np.ones(len(labels)), coverage=0.9, positives=[1], sensitivity=0.95
    )


@pytest.mark.parametrize("adjustment", [0, 0.5])
def test_the_true_probabilities_are_recovered_from_any_start(adjustment):
    pooled, labels, truth = drawn(np.random.default_rng(0), 20_000)
    posterior = fitted(pooled, labels, adjustment)
    assert (posterior.temperature, posterior.prevalence_power) == pytest.approx((2, 1), rel=0.05)
    np.testing.assert_allclose(posterior.probabilities(pooled), truth, atol=0.03)


def test_with_no_rows_the_logit_adjustment_stays_and_the_whale_method_has_none():
    decision = Decision(PRIOR, PREVALENCE, "balanced_accuracy", 0.25)
    posterior = fitted(np.empty((0, 3)), np.empty(0, int), 0.25)
    assert (posterior.prevalence_power, posterior.positive_threshold) == (0.75, None)
    np.testing.assert_allclose(
        decision.uncalibrated(adjusted=False).probabilities(np.array([PRIOR])), [PREVALENCE]
    )


@pytest.mark.parametrize("separation", [1, 8])
def test_no_two_answers_disagree(separation):
    """A model that is nearly perfect has a high conformal threshold, above where it calls the class."""
    random = np.random.default_rng(0)
    pooled, labels, _ = drawn(random, 400)
    posterior = fitted(pooled * np.exp(separation * np.eye(3)[labels]), labels)
    new = random.dirichlet(np.full(3, 0.3), 3000)
    found, rows = posterior.answers(new, np.zeros(3000, bool), "balanced_accuracy"), np.arange(3000)
    p, truth = found["probabilities"], random.integers(0, 2, 3000)
    np.testing.assert_array_equal(found["label"], p.argmax(1))
    np.testing.assert_array_equal(found["balanced_label"], (p / PREVALENCE).argmax(1))
    np.testing.assert_array_equal(found["scores"].argmax(1), found["balanced_label"])
    np.testing.assert_array_equal(found["scores"] > 0.5, p > PREVALENCE)
    assert roc_auc_score(truth, found["scores"][:, 1]) == pytest.approx(roc_auc_score(truth, p[:, 1]))
    for name, rule in (("label", "accuracy"), ("balanced_label", "balanced_accuracy")):
        np.testing.assert_array_equal((new * posterior.weights(rule)).argmax(1), found[name])
        assert found["set"][rows, found[name]].all()
        assert found["over_threshold"][found[name] == 1].all()


@pytest.mark.parametrize(("count", "has_threshold"), [(1, False), (18, False), (19, True)])
def test_a_threshold_needs_the_lesions_for_its_guarantee(count, has_threshold):
    pooled, labels, _ = drawn(np.random.default_rng(0), 400)
    kept = (labels != 1) | (np.cumsum(labels == 1) <= count)
    posterior = fitted(pooled[kept], labels[kept])
    assert ("over_threshold" in posterior.answers(pooled, labels < 0, "accuracy")) == has_threshold
    assert borrowed([posterior]).positive_threshold is None


def test_sets_and_the_threshold_keep_their_promise_on_average():
    random = np.random.default_rng(0)
    (pooled, labels, _), achieved = drawn(random, 5000), []
    for _ in range(60):
        posterior = fitted(*drawn(random, 200)[:2])
        assert posterior.guaranteed == [count >= 9 for count in posterior.lesions]
        found = posterior.answers(pooled, np.zeros(5000, bool), "balanced_accuracy")
        sets, over = found["set"], found["over_threshold"][labels == 1]
        achieved.append([sets[labels == 0, 0].mean(), sets[labels == 1, 1].mean(), over.mean()])
    common, rarer, sensitivity = np.mean(achieved, 0)
    assert 0.895 < common < 0.96
    assert 0.89 < rarer < 0.94
    assert 0.945 < sensitivity < 0.98


def test_the_conformal_order_statistic():
    scores, once = np.arange(1.0, 30), np.ones(29)
    assert (
        conformal_threshold(scores, once, 0.9) == 3
    )  # A new score is among the least 3 of 30 one time in 10.
    assert conformal_threshold(scores[:9], once[:9], 0.9) == 1
    assert conformal_threshold(scores[:8], once[:8], 0.9) is None
    assert conformal_threshold(scores, np.r_[5, once[1:]], 0.9) == 1
    assert conformal_threshold(scores, np.r_[once[1:], 50], 0.9) == 3


def test_ece_by_hand():
    probabilities = np.array([[0.9, 0.1], [0.1, 0.9], [0.55, 0.45]])
    found = reliability.calibration_error(probabilities, np.array([0, 0, 0]))
    assert found["error"] == pytest.approx(2 / 3 * 0.4 + 1 / 3 * 0.45)


@pytest.mark.parametrize("hits", [0, 7, 20])
def test_shares_have_scipys_exact_interval_over_lesions(hits):
    found = reliability.share((np.arange(20) < hits).repeat(3), np.arange(20).repeat(3))
    assert found["interval"] == pytest.approx(
        stats.binomtest(hits, 20).proportion_ci(method="exact"), abs=1e-6
    )


def test_the_ood_flag_keeps_its_rate_and_sees_a_broken_correlation():
    random = np.random.default_rng(0)
    training, held_out, new = random.standard_normal((3, 4000, 3)) @ random.standard_normal((3, 12))
    detector = fit_detector(training, np.arange(4000), held_out, np.full((1, 2), 10.0), 0.01)
    assert 0.004 < np.mean(detector.distances(new) > 1) < 0.016
    assert np.mean(detector.distances(random.permuted(new, axis=0)) > 1) > 0.99


@pytest.mark.parametrize("held_out", [0, 10])
def test_it_keeps_its_rate_on_few_lesions_of_several_images(held_out):
    random = np.random.default_rng(0)
    groups, new = np.arange(150).repeat(2), random.standard_normal((4000, 200))
    training = random.standard_normal((150, 200))[groups] + 0.1 * random.standard_normal((300, 200))
    detector = fit_detector(training, groups, new[:held_out], np.full((1, 2), 10.0), 0.05)
    assert np.mean(detector.distances(new) > 1) < 0.05
    assert (detector.distances(1.5 * new) > 1).mean() > 0.9
