import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn import metrics

from jaxlesion.benchmarks.cases import coverage
from jaxlesion.evaluation import resampling
from jaxlesion.evaluation.intervals import evaluate

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning")

CLASSES = ["BCC", "MEL", "NV"]


def sample(lesions=30, seed=0):
    generator = np.random.default_rng(seed)
    lesion = np.repeat(np.arange(lesions), generator.integers(1, 4, lesions))
    labels = lesion % 3
    scores = {name: generator.random((len(labels), 3)) + 0.4 * np.eye(3)[labels] for name in "ab"}
    return labels, scores, np.array([f"L{number:05}" for number in lesion])


@pytest.mark.parametrize(("right", "count"), [(8, 8), (0, 18), (5, 7), (1, 1)])
def test_a_sensitivity_has_the_clopper_pearson_interval(right, count):
    labels, called = [0] * count + [1, 2] * 5, [0] * right + [1] * (count - right) + [1, 2] * 5
    result = evaluate(labels, {"a": np.eye(3)[called]}, np.arange(len(labels)), CLASSES, resamples=20_000)
    found = result["a"]["intervals"]["per_class"]["BCC"]["sensitivity"]
    assert found == pytest.approx(stats.binomtest(right, count).proportion_ci(method="exact"), abs=0.012)


@pytest.mark.slow
@pytest.mark.parametrize("scenario", list(coverage.SCENARIOS)[:3])
def test_intervals_cover_on_small_classes(scenario, monkeypatch):
    monkeypatch.setattr(coverage, "_POPULATION", 30_000)
    for metric in coverage.run(scenario, trials=60, resamples=200)["metrics"]:
        assert metric["coverage"] > 0.9, metric


def test_on_large_classes_the_intervals_are_the_plain_bootstraps():
    labels, scores, groups = sample(lesions=900)
    result = evaluate(labels, scores, groups, CLASSES, against="a")["b"]
    generator, rows_of = np.random.default_rng(3), pd.Series(groups).groupby(groups).indices
    strata, found = [sorted(set(groups[labels == k])) for k in range(3)], []
    for _ in range(400):
        rows = np.concatenate([rows_of[name] for own in strata for name in generator.choice(own, len(own))])
        a, b = (metrics.balanced_accuracy_score(labels[rows], scores[name][rows].argmax(1)) for name in "ab")
        found.append((b, b - a, metrics.roc_auc_score(labels[rows] == 1, scores["b"][rows, 1])))
    own, paired = result["intervals"], result["difference"]["intervals"]
    ours = own["balanced_accuracy"], paired["balanced_accuracy"], own["per_class"]["MEL"]["auc"]
    np.testing.assert_allclose(ours, np.percentile(found, [2.5, 97.5], 0).T, atol=0.006)


def test_a_patient_in_several_classes_is_one_draw():
    labels, patients = np.tile([0, 1], 100), np.arange(100).repeat(2)
    scores = {"a": np.eye(2)[np.where(patients < 50, labels, 1 - labels)]}
    low, high = evaluate(labels, scores, patients, "xy")["a"]["intervals"]["accuracy"]
    assert (low, high) == pytest.approx((0.4, 0.6), abs=0.01)


def test_the_size_of_chunks_changes_nothing(monkeypatch):
    whole = evaluate(*sample(), CLASSES, resamples=25)
    monkeypatch.setattr(resampling, "_CHUNK_WEIGHTS", 400)
    assert evaluate(*sample(), CLASSES, resamples=25) == whole


def test_the_order_of_rows_and_the_other_methods_change_nothing():
    labels, scores, groups = sample()
    order = np.random.default_rng(1).permutation(len(labels))
    shuffled = evaluate(labels[order], {"b": scores["b"][order]}, groups[order], CLASSES, resamples=50)
    assert shuffled["b"] == evaluate(labels, scores, groups, CLASSES, resamples=50)["b"]


def test_the_order_of_classes_changes_no_interval():
    labels, scores, groups = sample()
    forward = evaluate(labels, scores, groups, CLASSES, resamples=50)["a"]
    backward = evaluate(2 - labels, {"a": scores["a"][:, ::-1]}, groups, CLASSES[::-1], resamples=50)["a"]
    assert backward["intervals"]["per_class"] == forward["intervals"]["per_class"]


def test_copies_of_an_image_do_not_narrow_the_interval():
    labels, scores, groups = sample()
    once = evaluate(labels, scores, groups, CLASSES, resamples=50)["a"]
    copies = np.tile(np.arange(len(labels)), 4)
    fourfold = evaluate(labels[copies], {"a": scores["a"][copies]}, groups[copies], CLASSES, resamples=50)[
        "a"
    ]
    assert fourfold["intervals"]["balanced_accuracy"] == pytest.approx(once["intervals"]["balanced_accuracy"])
    assert (fourfold["images"], fourfold["lesions"]) == (4 * once["images"], 30)


def test_a_method_differs_from_itself_by_exactly_nothing():
    difference = evaluate(*sample(), CLASSES, against="a", resamples=20)["a"]["difference"]
    assert (difference["macro_f1"], difference["intervals"]["macro_f1"]) == (0, [0, 0])


def test_undefined_values_are_none_and_ties_are_wrong():
    scores = [[0.9, 0.1, 0.0], [0.5, 0.5, 0.0], [0.6, 0.4, 0.0]]
    result = evaluate([0, 0, 1], {"a": scores}, ["x", "y", "z"], CLASSES, resamples=20)["a"]
    assert json.loads(json.dumps(result, allow_nan=False)) == result
    assert (result["confusion"], result["undecided"]) == ([[1, 0, 0], [1, 0, 0], [0, 0, 0]], [1, 0, 0])
    assert (result["balanced_accuracy"], result["macro_auc"]) == (0.25, 0.5)
    assert result["per_class"]["MEL"]["precision"] is None
    assert result["per_class"]["NV"]["sensitivity"] is None
    assert result["intervals"]["per_class"]["NV"]["auc"] is None


def test_given_decisions_replace_the_argmax_but_not_the_auc():
    labels, scores, groups = sample()
    plain = evaluate(labels, scores, groups, CLASSES, resamples=0)
    decided = evaluate(labels, scores, groups, CLASSES, resamples=0, decisions={"a": labels})
    assert (decided["a"]["accuracy"], decided["a"]["macro_auc"]) == (1, plain["a"]["macro_auc"])
    assert decided["b"] == plain["b"]


def test_scores_that_are_not_finite_are_refused():
    with pytest.raises(ValueError, match="scores of a must be finite"):
        evaluate([0], {"a": [[np.nan, 0, 0]]}, ["x"], CLASSES)


def test_memory_does_not_grow_with_resamples_times_images():
    labels, scores, groups = sample(lesions=12_500)
    tracemalloc.start()
    evaluate(labels, {"a": scores["a"]}, groups, CLASSES, resamples=300)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 300 * len(labels) * 8 / 4
