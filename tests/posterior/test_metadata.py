import numpy as np
import pandas as pd
import pytest

from jaxlesion.posterior.metadata import fit_likelihood_ratios


def table(**columns):
    return pd.DataFrame(columns).reindex(columns=["age", "sex", "site"])


def test_ratios_worked_out_by_hand():
    # Class 0 has 30 lesions in their twenties and 10 in their seventies, and class 1 has 0 and 20.
    ratios = fit_likelihood_ratios(
        table(age=[20.0, 29.0] * 15 + [75.0] * 30), np.repeat([0, 1], [40, 20]), 2, 0.5
    )
    young, old = np.array([35 / 50, 5 / 30]) / 0.5, np.array([15 / 50, 25 / 30]) / 0.5
    found = ratios.evidence(table(age=[25.0, 70.0, 45.0, np.nan], sex=["male"] * 4), 2)
    np.testing.assert_allclose(np.exp(found), np.sqrt([young, old, [1, 1], [1, 1]]))


def test_whether_a_value_is_missing_tells_nothing():
    sexes = ["female", "male"] * 20 + [np.nan] * 40
    ratios = fit_likelihood_ratios(table(sex=sexes), np.repeat([0, 1, 1], [20, 20, 40]), 2, 1.0)
    assert ratios.evidence(table(sex=["male", np.nan]), 2) == pytest.approx(0)


def test_a_rare_value_is_not_stored():
    sites = ["back"] * 10 + ["face"] * 10 + ["under the twin's tattoo"] * 9
    assert list(fit_likelihood_ratios(table(site=sites), np.arange(29) % 2, 2, 1.0).logs["site"]) == [
        "back",
        "face",
    ]
    assert fit_likelihood_ratios(table(site=sites[10:]), np.arange(19) % 2, 2, 1.0) is None
