import pytest

from jaxlesion.benchmarks.cases import selection
from jaxlesion.benchmarks.inputs.planted import planted
from jaxlesion.errors import InputError
from jaxlesion.selection.subsets import Search

PARTS, _ = planted(200, 10, 5, 3, 2.0)


@pytest.mark.slow
def test_both_sides_solve_an_easy_table():
    (row,) = selection.run(PARTS, mealpy=None, search=Search(whales=8, iterations=2))
    assert row["peer"] == "scikit-learn fits, extrapolated from 8 of 24 fits"
    assert max(row["test_error"], row["peer_test_error"]) < 0.2
    assert max(row["kept"], row["peer_kept"]) < 10


def test_a_missing_interpreter_is_named(tmp_path):
    with pytest.raises(InputError, match="must be a Python that has mealpy"):
        selection.run(PARTS, mealpy=tmp_path / "python")
