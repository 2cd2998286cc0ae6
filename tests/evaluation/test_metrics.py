import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn import metrics as sklearn_metrics

from jaxlesion.evaluation import metrics
from jaxlesion.evaluation.metrics import UNDECIDED

pytestmark = pytest.mark.filterwarnings("error::RuntimeWarning", "ignore::UserWarning")


@st.composite
def cases(draw):
    """Few rows and coarse scores, so that ties, absent classes and unpredicted classes are common."""
    classes, rows = draw(st.integers(2, 5)), draw(st.integers(2, 30))
    generator = np.random.default_rng(draw(st.integers(0, 2**16)))
    labels = np.concatenate([[0, 1], generator.integers(classes, size=rows)])
    weights = generator.uniform(0.1, 2, len(labels)) if draw(st.booleans()) else np.ones(len(labels))
    return labels, generator.integers(5, size=(len(labels), classes)) / 4, weights


def test_values_worked_by_hand():
    table = metrics.confusion([0, 0, 0, 0, 1, 1], [0, 0, 0, 1, 1, UNDECIDED], 2)
    assert table.tolist() == [[3, 1, 0], [0, 1, 1]]
    assert metrics.accuracy(table) == pytest.approx(4 / 6)
    assert metrics.balanced_accuracy(table) == pytest.approx((3 / 4 + 1 / 2) / 2)
    assert {name: value.tolist() for name, value in metrics.per_class(table).items()} == {
        "sensitivity": [3 / 4, 1 / 2],
        "specificity": [1, 3 / 4],
        "precision": [1, 1 / 2],
        "f1": [6 / 7, 1 / 2],
        "mcc": [pytest.approx(0.5**0.5), 1 / 4],
    }


def test_a_tied_maximum_is_no_decision():
    scores = [[0.5, 0.5, 0.0], [0.2, 0.2, 0.6], [0.0, 0.0, 0.0]]
    assert metrics.top_class(scores).tolist() == [UNDECIDED, 2, UNDECIDED]


@given(cases())
def test_the_table_gives_what_scikit_learn_gives(case):
    labels, scores, weights = case
    decisions, present = scores.argmax(-1), np.unique(labels)
    table = metrics.confusion(labels, decisions, scores.shape[1], weights)
    means = metrics.macro(table, metrics.per_class(table))

    def oracle(measure, **options):
        return pytest.approx(measure(labels, decisions, sample_weight=weights, **options))

    def against_rest(measure, **options):
        each = [measure(labels == k, decisions == k, sample_weight=weights, **options) for k in present]
        return pytest.approx(np.mean(each), abs=1e-7)

    assert table[:, :-1] == oracle(sklearn_metrics.confusion_matrix, labels=range(scores.shape[1]))
    assert metrics.accuracy(table) == oracle(sklearn_metrics.accuracy_score)
    assert metrics.balanced_accuracy(table) == oracle(sklearn_metrics.balanced_accuracy_score)
    assert means["precision"] == oracle(sklearn_metrics.precision_score, average="macro", zero_division=0)
    assert means["f1"] == oracle(sklearn_metrics.f1_score, average="macro", zero_division=0)
    assert means["sensitivity"] == against_rest(sklearn_metrics.recall_score)
    assert means["specificity"] == against_rest(sklearn_metrics.recall_score, pos_label=False)
    assert means["mcc"] == against_rest(sklearn_metrics.matthews_corrcoef)


@given(cases())
def test_auc_with_ties_is_scikit_learns(case):
    labels, scores, weights = case
    expected = [
        sklearn_metrics.roc_auc_score(labels == k, column, sample_weight=weights) if k in labels else np.nan
        for k, column in enumerate(scores.T)
    ]
    np.testing.assert_allclose(metrics.auc(metrics.rank(labels, scores), weights), expected)


def test_giving_up_on_a_class_does_not_raise_macro_precision():
    table = metrics.confusion([0, 0, 0, 1], [0, 0, 0, 0], 2)
    each = metrics.per_class(table)
    assert np.isnan(each["precision"][1])
    assert metrics.macro(table, each)["precision"] == (3 / 4 + 0) / 2


def test_leading_axes_are_separate_tables():
    generator = np.random.default_rng(0)
    labels, decisions = generator.integers(3, size=20), generator.integers(-1, 3, size=(2, 4, 20))
    tables = metrics.confusion(labels, decisions, 3)
    for index in np.ndindex(2, 4):
        alone = metrics.confusion(labels, decisions[index], 3)
        assert tables[index].tolist() == alone.tolist()
        assert metrics.balanced_accuracy(tables)[index] == metrics.balanced_accuracy(alone)


@pytest.mark.parametrize(("label", "decision"), [(2, 0), (-1, 0), (0, 2), (0, -2)])
def test_an_index_outside_the_classes_is_refused(label, decision):
    with pytest.raises(ValueError, match="2 classes"):
        metrics.confusion([label], [decision], 2)
