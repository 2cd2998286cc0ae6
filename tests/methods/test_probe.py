import numpy as np
import pandas as pd
import pytest

import jaxlesion
from jaxlesion.methods import probe
from tests.runs import assert_predict_and_export_agree, forbid, metrics, scores, split

FROZEN = ("methods=probe", "train.epochs=0", "members=tiny")


@pytest.mark.parametrize("classes", [2, 3])
def test_the_bayes_rule_for_equal_classes_is_recovered_from_unequal_ones(classes):
    """For unit normals around the corners of a simplex, that rule's logits are the features."""
    random = np.random.default_rng(0)
    labels = np.repeat(range(classes), [4000, 1000, 500][:classes])
    features = np.eye(classes)[labels] + random.standard_normal((len(labels), classes))
    fitted = probe.fit(30 * features + 7, labels, np.arange(len(labels)) % 3)
    logits = (30 * features + 7) @ fitted["weights"] + fitted["bias"]
    errors = (logits - features)[:, 1:] - (logits - features)[:, :1]
    assert np.abs(errors).mean() < 0.12


@pytest.mark.parametrize("classes", ["", "MEL,NV"], ids=["seven classes", "two classes"])
def test_alone_on_frozen_features_run_report_predict_and_export_agree(
    run, data, tmp_path, monkeypatch, classes
):
    monkeypatch.setattr("jaxlesion.experiment.training.finetune", lambda *_, **__: pytest.fail("It trained"))
    workdir = tmp_path / "workdir"
    assert run(*FROZEN, f"data.classes={classes}", "report.enabled", "report.images=False") == 0
    found = split(workdir)
    assert (found["final"]["method"], found["training"]) == ("probe", {})
    assert found["methods"]["probe"]["balanced_accuracy"] == metrics(workdir)["balanced_accuracy"] > 0.6
    reported = pd.read_csv(workdir / "report/methods.csv", index_col="Method")["Balanced accuracy"]
    assert reported["probe"] == pytest.approx(metrics(workdir)["balanced_accuracy"])
    card = assert_predict_and_export_agree(workdir, "final", data, tmp_path)
    assert len(card["classes"]) == (2 if classes else 7)
    with pytest.raises(jaxlesion.InputError, match="no shifting method"):
        jaxlesion.load(workdir).using("all")


@pytest.mark.slow
def test_beside_the_others_it_changes_none_of_their_results(
    run_both, both, again, data, tmp_path, monkeypatch
):
    forbid(monkeypatch, "training", "localizer", "features", "search")
    assert run_both(again, "methods=shifting,probe", "report.enabled", "report.images=False") == 0
    for name in ("shifted_ensemble", "whale"):
        pd.testing.assert_frame_equal(scores(again, name), scores(both, name))
    final = split(again)["final"]
    assert set(final["validation"]) == {"shifting", "probe", "whale"}
    assert final["validation"][final["method"]] == max(final["validation"].values())
    assert {"probe", "probe_uncropped", "whale"} < set(pd.read_csv(again / "report/methods.csv")["Method"])
    monkeypatch.undo()
    wanted = scores(again, "probe")
    found = jaxlesion.load(again).predict(
        [data / f"images/{name}.jpg" for name in wanted.index], method="probe"
    )
    np.testing.assert_allclose(found.scores, wanted[list(found.classes)], atol=1e-5)
