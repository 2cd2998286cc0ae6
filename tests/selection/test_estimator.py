import jax
import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import check_estimator

from jaxlesion.selection import estimator
from jaxlesion.selection.estimator import WhaleSelector


@pytest.fixture
def quick_compilation():
    """The checks use tiny tables of many widths, so their time is all compilation."""
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


@pytest.mark.slow
@pytest.mark.usefixtures("quick_compilation")
@pytest.mark.filterwarnings("ignore::sklearn.exceptions.SkipTestWarning")
def test_it_passes_scikit_learns_checks():
    check_estimator(WhaleSelector(whales=4, iterations=2))


def test_a_pipeline_keeps_the_useful_column_of_a_data_frame():
    table = pd.DataFrame(np.random.RandomState(0).randn(200, 5), columns=list("abcde")).assign(b=1.0)
    labels = np.where(table["d"] > 0, "mel", "nv")
    table["d"] += np.sign(table["d"])
    pipeline = make_pipeline(WhaleSelector(random_state=0), LogisticRegression()).fit(table, labels)
    assert pipeline[0].get_feature_names_out().tolist() == ["d"]
    assert pipeline.score(table, labels) == 1


def test_groups_are_held_out_whole_and_by_class(monkeypatch):
    seen = []

    def spy(keys, training, validation, *rest):
        seen.extend([training, validation])
        raise StopIteration

    monkeypatch.setattr(estimator, "select", spy)
    groups = np.arange(150) // 3
    labels = np.digitize(groups, [40, 48])
    with pytest.raises(StopIteration):
        WhaleSelector(random_state=0).fit(groups[:, None], labels, groups=[f"p{group}" for group in groups])
    (training, _), (validation, held_labels) = seen
    assert not np.intersect1d(training, validation).size
    assert np.bincount(held_labels).tolist() == [30, 6, 3]


@pytest.mark.parametrize(
    ("labels", "groups", "cause"),
    [([0, 0, 0, 0], None, "two classes"), ([0, 0, 1, 1], [0, 0, 1, 1], "No rows can be held out")],
)
def test_tables_that_cannot_be_searched_are_refused(labels, groups, cause):
    with pytest.raises(ValueError, match=cause):
        WhaleSelector().fit(np.eye(4), labels, groups)
