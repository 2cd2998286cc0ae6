"""The verdicts, on losses and logits made by hand. test_training.py has runs that diverge."""

import numpy as np
import pytest

from jaxlesion.training.divergence import curve_fault, output_fault, step_fault

LABELS = np.arange(16) % 2
NOISE = np.random.RandomState(0).randn(16, 2)


def test_a_step_may_spike_but_not_explode():
    assert not step_fault(900.0, 7)
    assert step_fault(4.6e16, 7) == "the loss is 4.6e+16, where guessing gives 1.95"
    assert step_fault(np.nan, 7) == step_fault(np.inf, 7) == "the loss is not finite"


def test_a_blow_up_passes_only_if_the_run_then_learns():
    assert not curve_fault(np.array([[0.7, 0.8, 0.9], [0.8, 900.0, 0.8]]), 2)
    assert not curve_fault(np.array([[0.7, 40.0, 20.0], [2.0, 0.5, 0.4]]), 2)
    fault = curve_fault(np.array([[0.7, 40.0, 20.0], [2.0, 0.9, 0.8]]), 2)
    assert "rose to 20, and in the last epoch it is 0.9," in fault


@pytest.mark.parametrize(
    ("logits", "fault"),
    [
        (NOISE + np.array([9.2e16, 0]), "own training images is 4.6e+16"),
        (0.01 * NOISE + np.array([8, 0]), "own training images is 4,"),
        (-10 * np.eye(2)[LABELS] + 0.01 * NOISE, "own training images is 10,"),
        (NOISE[(np.arange(16) > 13) * np.arange(16)], "the same output"),
        (np.where(NOISE > 2, np.inf, NOISE), "not finite"),
    ],
    ids=["exploded", "certain of one class", "certain and wrong", "dead", "infinite"],
)
def test_broken_outputs(logits, fault):
    assert fault in output_fault(logits, LABELS, 16)


def test_weak_or_sure_outputs_are_no_fault():
    for logits in (1e-9 * NOISE, 3 * NOISE, 0.01 * NOISE + [3, 0], 50 * np.eye(2)[LABELS] + NOISE):
        assert not output_fault(logits, LABELS, 16)
    assert not output_fault(0.01 * NOISE + [8, 0], 0 * LABELS, 16), "the other class may be rare"
    assert not output_fault(0 * NOISE, LABELS, 1), "the images may all be alike"
