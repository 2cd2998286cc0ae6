import json
import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import jaxlesion
from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.data.images import decode
from jaxlesion.model.export import predictor
from jaxlesion.shifting import margins
from tests.runs import TUNED, assert_predict_and_export_agree, scores


def test_the_full_lattice_against_a_loop_over_rolled_images(finished, data):
    model, path = jaxlesion.load(finished), min(data.rglob("*.jpg"))
    pixels, outputs = decode(path, model.size), []
    for name, share in zip(model.networks, model.ensemble.shares(), strict=True):
        views = np.stack([np.roll(pixels, offset, (0, 1)) for offset in share])
        outputs.extend(
            jax.nn.softmax(
                jax.jit(Classifier(find("tiny"), 7).logits)(model.folds[0].weights.members[name], views)
            )
        )
    posterior, result = model.using("all").posterior, model.predict(path, shifts="all")
    wanted = (np.mean(outputs, 0) / posterior.prior) ** (1 / posterior.temperature)
    wanted *= np.power(posterior.prevalence, posterior.prevalence_power)
    np.testing.assert_allclose(result.probabilities[0], wanted / wanted.sum(), atol=1e-5)
    assert result.shifts.tolist() == [100]
    others = posterior.probabilities(np.array(outputs)).argmax(1) != wanted.argmax()
    assert result.disagreement[0] == pytest.approx(others.mean())


@pytest.mark.slow
def test_each_member_sees_all_eight_flips_and_rotations(tuned, data):
    model, path = jaxlesion.load(tuned), min(data.rglob("*.jpg"))
    pixels, outputs = decode(path, model.size), []
    for name, share in zip(model.networks, model.ensemble.shares(), strict=True):
        assert list(share[:, 2]) == list(range(8))
        views = [np.roll(np.rot90(pixels[:, :: 1 - t // 4 * 2], t), (y, x), (0, 1)) for y, x, t in share]
        logits = jax.jit(Classifier(find("tiny"), 7).logits)(
            model.folds[0].weights.members[name], np.stack(views)
        )
        outputs.extend(jax.nn.softmax(logits))
    wanted = model.using("all").posterior.probabilities(np.mean(outputs, 0)[None])
    np.testing.assert_allclose(model.predict(path, shifts="all").probabilities, wanted, atol=1e-5)
    exported = predictor(model.using("all"))(pixels[None])
    np.testing.assert_allclose(exported["probabilities"], wanted, atol=1e-5)
    training = json.loads((tuned / "metrics.json").read_text())["splits"][0]["training"]
    assert [history["chosen_epoch"] for history in training.values()] == [8, 8]


@pytest.mark.slow
def test_validation_rows_calibrate_only_if_they_chose_nothing(tuned, run, workdir):
    lesions = pd.read_csv(tuned / "splits.csv").groupby("part")["lesion"].nunique()
    assert sum(jaxlesion.load(tuned).posterior.lesions) == lesions["validation"] + lesions["calibration"]
    assert run("confidence.on_validation") == 0
    assert sum(jaxlesion.load(workdir).posterior.lesions) == lesions["calibration"]


def test_a_mode_that_was_not_calibrated_says_so_until_it_is(run, workdir):
    assert "confidence.modes=all" in jaxlesion.load(workdir).using("all").caveat
    assert run("confidence.modes=all") == 0
    model = jaxlesion.load(workdir)
    assert "confidence.modes" not in model.using("all").caveat
    assert len({model.using(mode).posterior.temperature for mode in ("all", "adaptive", "none")}) == 3
    lesions = pd.read_csv(workdir / "splits.csv").query("part == 'calibration'")["lesion"]
    assert sum(model.posterior.lesions) == lesions.nunique() < len(lesions)


@pytest.mark.slow
def test_fitted_margins_keep_the_whole_lattices_decisions(tuned, run_in, data, tmp_path, monkeypatch):
    monkeypatch.setattr(margins, "FEWEST_IMAGES", 10)
    workdir = shutil.copytree(tuned, tmp_path / "workdir")
    assert run_in(workdir, *TUNED, "report.enabled=False") == 0
    model, splits = jaxlesion.load(workdir), pd.read_csv(workdir / "splits.csv")
    held_out = [data / "images" / f"{image}.jpg" for image in splits.query("part == 'validation'")["image"]]
    early, whole = (model.predict(held_out, shifts=mode) for mode in ("adaptive", "all"))
    assert (early.labels, early.balanced_labels) == (whole.labels, whole.balanced_labels)
    assert early.shifts.min() == 1
    assert model.posterior.temperature == model.using("all").posterior.temperature
    pd.testing.assert_frame_equal(scores(workdir), scores(workdir, "shifted_ensemble"))
    assert_predict_and_export_agree(workdir, "final", data, tmp_path)
