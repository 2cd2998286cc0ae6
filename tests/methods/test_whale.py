"""Paper B's stages, in a run that trains on crops and has every experiment on."""

import pandas as pd
import pytest

from jaxlesion.methods import whale
from jaxlesion.model.file import load
from tests.runs import forbid, metrics, scores, split


def test_the_run_reports_every_step_and_control(both):
    found = split(both)
    assert {"tiny", "tiny_crop", "unshifted_ensemble_uncropped", "shifted_ensemble", "whale"} < set(
        found["methods"]
    )
    assert list(found["ablation"]) == [
        *("whale_uncropped", "tiny_crop_softmax", "tiny_2_crop_softmax", "concatenation"),
        *("absolute_values", "fusion"),
        *("random_subset", "random_search", "whale_no_gate", "whale"),
    ]
    assert len(found["classifiers"]) == 7
    for name, result in (found["ablation"] | found["classifiers"]).items():
        assert result["difference"]["against"] == "whale"
        assert len(scores(both, name)) == found["images"]["test"]
    assert found["ablation"]["fusion"]["balanced_accuracy"] > 0.6
    effects = {own["step"]: own for own in metrics(both)["effects"]}
    assert {"localization", "fusion", "selection", "the gate", "shifting", "ensembling"} < set(effects)
    for metric in ("accuracy", "balanced_accuracy"):
        paired = found["ablation"]["fusion"]["difference"]
        assert effects["selection"][metric]["value"] == pytest.approx(-paired[metric])
        assert effects["selection"][metric]["interval"] == pytest.approx(
            [-end for end in paired["intervals"][metric][::-1]]
        )
    assert found["repeats"]["spread"]["fitness"]["sd"] > 0
    assert found["localization"]["training_masks"] == found["images"]["train"]
    assert found["localization"]["test"]["dice"] > 0.85
    validation = found["final"]["validation"]
    assert validation[found["final"]["method"]] == max(validation.values())
    head = load(both).folds[0].heads["whale"]
    assert head.mask.sum() == found["selection"]["searches"]["whale"]["kept"]
    assert not head.classifier.weights[~head.mask].any()


@pytest.mark.slow
def test_a_repeat_computes_nothing_and_either_method_can_be_final(run_both, both, again, monkeypatch):
    forbid(monkeypatch, "training", "localizer", "views", "features", "search", "softmax")
    assert run_both(again) == 0
    for name in ("metrics.json", "model.safetensors"):
        assert (again / name).read_bytes() == (both / name).read_bytes()
    for method, name in (("whale", "whale"), ("shifting", "shifted_ensemble")):
        assert run_both(again, f"evaluate.final={method}") == 0
        pd.testing.assert_frame_equal(scores(again, "final"), scores(again, name))
        assert load(again).folds[0].method == method


@pytest.mark.slow
def test_no_cross_fitted_search_sees_the_lesions_that_it_predicts(run_both, again, monkeypatch):
    seen, select = [], whale.select
    monkeypatch.setattr(
        whale, "select", lambda *given, **more: seen.append(given[-1]) or select(*given, **more)
    )
    assert run_both(again, "whale.cross_folds=4") == 0
    counted = next(counted for counted in seen if counted is not None)
    lesions = pd.read_csv(again / "splits.csv").query("part == 'validation'")["lesion"].to_numpy()
    assert (~counted).sum(0).tolist() == [1] * len(lesions)
    assert len(counted) == 4
    assert not any(set(lesions[row]) & set(lesions[~row]) for row in counted)
