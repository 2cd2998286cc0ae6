import numpy as np
import pandas as pd
import pytest
from scipy import special, stats
from sklearn import metrics
from sklearn.linear_model import LogisticRegression

from jaxlesion.evaluation import binary, units
from jaxlesion.evaluation.bootstrap import Bootstrap
from jaxlesion.evaluation.subgroups import subgroups


def simulated(seed, count=300, slope=0.7, intercept=0.0):
    random = np.random.default_rng(seed)
    logit = random.normal(-1.5, 2, count).round(1)  # With ties.
    return random.random(count) < special.expit(slope * logit + intercept), special.expit(logit)


def assessed(truth, risk, groups=None, resamples=200, **options):
    groups = np.arange(len(risk)) if groups is None else groups
    return binary.assess(truth, risk, {"class": risk > 0.3}, groups, resamples, **options)


def test_figures_are_scikit_learns():
    truth, risk = simulated(0)
    found, called, logit = assessed(truth, risk), risk > 0.3, special.logit(risk)
    slope = LogisticRegression(alpha=0, tol=1e-10).fit(logit[:, None], truth).coef_.item()
    wanted = metrics.roc_auc_score(truth, risk), metrics.average_precision_score(truth, risk), slope
    assert [
        found[key]["value"] for key in ("auc", "average_precision", "calibration_slope")
    ] == pytest.approx(wanted, 1e-5)
    # The intercept is what makes the expected count of positives the observed one.
    assert special.expit(logit + found["calibration_intercept"]["value"]).sum() == pytest.approx(truth.sum())
    assert [own["value"] for own in found["decisions"]["class"].values()] == pytest.approx(
        [
            *metrics.recall_score(truth, called, average=None)[::-1],
            *metrics.precision_score(truth, called, average=None)[::-1],
            *metrics.class_likelihood_ratios(truth, called),
        ],
        1e-5,
    )


def test_weights_count_as_copies():
    (truth, risk), copies = simulated(1, 60), np.arange(60) % 3 + 1
    for figure in (binary.average_precision, binary.calibration_slope, binary.calibration_intercept):
        repeated = figure(truth.repeat(copies), risk.repeat(copies), np.ones((1, copies.sum())))
        assert figure(truth, risk, copies[None]) == pytest.approx(repeated)


def test_curves_by_hand():
    curves = assessed(
        np.array([True, True, False, False, False]), np.array([0.9, 0.1, 0.5, 0.3, 0.05]), curves=True
    )["curves"]
    (point,) = (own for own in curves["decision"] if own["threshold"] == 0.2)
    assert (point["value"], point["treat_all"]) == pytest.approx(((1 - 2 / 4) / 5, (2 - 3 / 4) / 5))
    assert [(own["recall"], own["value"]) for own in curves["precision_recall"]] == [(0.5, 1), (1, 0.5)]
    np.testing.assert_allclose(
        [(own["risk"], own["value"]) for own in curves["calibration"]], [(0.15, 1 / 3), (0.7, 0.5)], 1e-6
    )


@pytest.mark.parametrize("hits", [0, 7, 12])
@pytest.mark.parametrize("images", [1, 3])
def test_a_shares_interval_is_clopper_and_pearsons_over_groups(hits, images):
    groups = np.arange(12).repeat(images)
    found = Bootstrap(groups, 20_000).share(groups < hits, groups >= 0).summary()
    assert found["interval"] == pytest.approx(stats.binomtest(hits, 12).proportion_ci(), abs=0.01)


def test_what_is_undefined_is_none():
    found = assessed(np.array([True, True, False, False]), np.array([0.9, 0.8, 0.2, 0.1]))
    assert found["calibration_slope"] == {"value": None, "interval": None}
    ratio = found["decisions"]["class"]["positive_likelihood_ratio"]
    assert (ratio["value"], ratio["interval"][1]) == (None, None)
    assert 0 < ratio["interval"][0] < 2
    assert (
        assessed(np.zeros(3, bool), np.array([0.9, 0.2, 0.1]), curves=True)["average_precision"]["value"]
        is None
    )


@pytest.mark.slow
def test_calibrations_intervals_cover():
    covered = []
    for seed in range(100):
        found = assessed(*simulated(seed, 200, slope=1.0, intercept=0.5), resamples=100)
        each = (
            (found["calibration_slope"]["interval"], 1.0),
            (found["calibration_intercept"]["interval"], 0.5),
        )
        covered.append([low <= true <= high for (low, high), true in each])
    assert np.mean(covered, 0) == pytest.approx([0.94, 0.94], abs=0.055)


def test_a_patient_is_their_most_suspicious_lesion():
    risk = np.array([0.9, 0.5, 0.1, 0.1, 0.2])
    probabilities, lesions, patients = np.column_stack([1 - risk, risk]), list("aabcd"), list("ppppq")
    assert units.of_patients(probabilities, lesions, patients, [1])[1].to_dict() == pytest.approx(
        {"p": 0.7, "q": 0.2}
    )
    assert units.of_patients(probabilities, lesions, patients, [])[1]["p"] == pytest.approx(0.3)


def test_subgroups_are_compared_with_the_largest():
    labels, device = np.tile([0, 1], 50), np.array(["new"] * 60 + ["old"] * 36 + [None] * 4)
    decided = np.where(device == "old", 0, labels)
    columns = pd.DataFrame({"device": device, "sex": None})
    rows = subgroups(
        columns, labels, np.eye(2)[decided], decided, np.arange(100), np.arange(100), "ab", [1], 500
    )
    assert [(row["value"], row["images"], row["sensitivity"]["value"]) for row in rows] == [
        ("new", 60, 1), ("old", 36, 0), ("unknown", 4, 1)
    ]  # fmt: skip
    differences = rows[1]["differences"]
    assert [own["value"] for own in differences.values()] == [-0.5, -1, 0]
    assert differences["sensitivity"]["interval"][1] < -0.7
    assert differences["specificity"]["interval"][0] < 0 < differences["specificity"]["interval"][1]
