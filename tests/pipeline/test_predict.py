import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
import skimage.data
from PIL import Image

import jaxlesion
from jaxlesion.data.images import decode
from jaxlesion.main import main
from jaxlesion.models.network import Network
from jaxlesion.models.tiny import TINY
from jaxlesion.pipeline import model_file

DOCS = Path(__file__).parents[2] / "docs"


@pytest.fixture
def predict(finished, tmp_path):
    def call(*arguments, status=0):
        output = tmp_path / "out.csv"
        assert main(["predict", f"--model={finished}", *map(str, arguments), f"--output={output}"]) == status
        return pd.read_csv(output, index_col="image")

    return call


def test_predict_reproduces_the_runs_test_predictions_among_other_images(predict, finished, data):
    final = pd.read_csv(finished / "predictions/final.csv", index_col="image")
    np.testing.assert_allclose(predict(data, "--format=isic").loc[final.index], final, rtol=0, atol=1e-7)
    table, cases = predict(data), pd.read_csv(finished / "cases.csv", index_col="image").drop(columns="fold")
    pd.testing.assert_frame_equal(table.loc[final.index].drop(columns="path"), cases, atol=1e-6)
    assert list(cases["balanced_class"]) == list(final.idxmax(axis=1))
    assert list(table["class"]) == list(table.filter(like="p_").idxmax(axis=1).str[2:])
    assert (table["class"] != table["balanced_class"]).any()
    assert all(Path(path).is_file() and Path(path).stem == image for image, path in table["path"].items())
    assert all(row["class"] in row["set"].split("|") for _, row in table.iterrows())
    np.testing.assert_allclose(table.filter(like="p_").sum(axis=1), 1)
    parts = pd.read_csv(finished / "splits.csv", index_col="image")["part"]
    assert table["trained_on"].to_dict() == (parts == "train").to_dict()


def test_every_file_of_a_run_has_one_auc_and_says_which_decision_it_scores(finished, capsys):
    methods = json.loads((finished / "metrics.json").read_text())["splits"][0]["methods"]
    assert methods["final"]["macro_auc"] == methods["final_for_accuracy"]["macro_auc"]
    assert methods["final"] == methods["shifted_ensemble"]
    for name, decision in (("final", "balanced_class"), ("final_for_accuracy", "class")):
        assert methods[name]["decision"] == decision
        for flags in (
            [f"{finished}/predictions/{name}.csv"],
            [f"{finished}/cases.csv", f"--decision={decision}"],
        ):
            assert main(["score", str(finished / "splits.csv"), *flags, "--json"]) == 0
            scored = json.loads(capsys.readouterr().out)
            assert scored["confusion"] == methods[name]["confusion"]
            assert scored["macro_auc"] == pytest.approx(methods[name]["macro_auc"])


def test_an_image_with_nothing_to_see_is_flagged(finished, data):
    picture, skin = Image.open(min(data.rglob("*.jpg"))), np.full((64, 64, 3), (224, 172, 150))
    noisy = skin + np.random.default_rng(0).normal(0, 6, skin.shape)
    images = [picture, picture.resize((1, 1)), picture.resize((3, 3)), *np.uint8([skin, noisy])]
    assert jaxlesion.load(finished).predict(images).unfamiliar.tolist() == [False] + [True] * 4


def test_a_resized_training_image_is_known_and_a_cat_is_not(finished, data):
    image = pd.read_csv(finished / "splits.csv").query("part == 'train'")["image"].iloc[0]
    larger = Image.open(data / "images" / f"{image}.jpg").resize((200, 150), Image.Resampling.BICUBIC)
    result = jaxlesion.load(finished).predict([larger, skimage.data.chelsea()])
    assert result.trained_on.tolist() == [True, False]
    assert result.unfamiliar.tolist() == [False, True]
    assert len(result.sets[1]) == 7


def test_a_mode_that_was_not_calibrated_says_so_until_it_is(run, workdir):
    assert "confidence.modes=all" in jaxlesion.load(workdir).using("all").caveat
    assert run("confidence.modes=all") == 0
    model = jaxlesion.load(workdir)
    assert "confidence.modes" not in model.using("all").caveat
    assert len({model.using(mode).posterior.temperature for mode in ("all", "adaptive", "none")}) == 3
    lesions = pd.read_csv(workdir / "splits.csv").query("part == 'calibration'")["lesion"]
    assert sum(model.posterior.lesions) == lesions.nunique() < len(lesions)


def test_an_export_predicts_the_same_with_and_without_jaxlesion(finished, data, tmp_path, capsys):
    output, images = tmp_path / "exported", sorted(data.rglob("*.jpg"))[:40]
    assert main(["export", f"--model={finished}", f"--output={output}"]) == 0
    card, wanted = json.loads((output / "model.json").read_text()), jaxlesion.load(finished).predict(images)
    assert (card["format"], tuple(card["classes"])) == (2, wanted.classes)
    assert "Drawn by code" in card["licence"]
    np.testing.assert_array_equal(jaxlesion.load(output).predict(images).probabilities, wanted.probabilities)

    (program,) = re.findall(r"```python\n(.*?)```", (DOCS / "export.md").read_text(), re.DOTALL)
    program += "\nimport sys\nassert 'jaxlesion' not in sys.modules\nnp.savez('found.npz', **found)"
    program = program.replace('["a.jpg", "b.jpg"]', repr(list(map(str, images))))
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    found = np.load(tmp_path / "found.npz")
    assert len(set(wanted.shifts)) > 2
    for name in ("probabilities", "scores", "shifts", "disagreement", "unfamiliar"):
        np.testing.assert_allclose(found[name], getattr(wanted, name), atol=1e-4)
    assert tuple(np.take(wanted.classes, found["balanced_label"])) == wanted.balanced_labels
    assert [set(np.array(wanted.classes)[row]) for row in found["set"]] == list(map(set, wanted.sets))

    assert main(["export", f"--model={finished}", f"--output={finished}"]) == 2
    assert "would overwrite" in capsys.readouterr().err
    other = jaxlesion.load(finished)
    other.folds[0].members["tiny"]["params"]["head"]["bias"] += 1
    model_file.save(other, tmp_path / "model.safetensors")
    assert main(["export", f"--model={tmp_path}", f"--output={output}"]) == 2
    assert "holds another model" in capsys.readouterr().err


def test_the_full_lattice_against_a_loop_over_rolled_images(finished, data):
    model, path = jaxlesion.load(finished), min(data.rglob("*.jpg"))
    pixels, outputs = decode(path, model.size), []
    for name, share in zip(model.networks, model.shifting.shares(), strict=True):
        views = np.stack([np.roll(pixels, offset, (0, 1)) for offset in share])
        outputs.extend(jax.nn.softmax(jax.jit(Network(TINY, 7).apply)(model.folds[0].members[name], views)))
    posterior, result = model.using("all").posterior, model.predict(path, shifts="all")
    wanted = (np.mean(outputs, 0) / posterior.prior) ** (1 / posterior.temperature)
    wanted *= np.power(posterior.prevalence, posterior.prevalence_power)
    np.testing.assert_allclose(result.probabilities[0], wanted / wanted.sum(), atol=1e-5)
    assert result.shifts.tolist() == [100]
    others = posterior.probabilities(np.array(outputs)).argmax(1) != wanted.argmax()
    assert result.disagreement[0] == pytest.approx(others.mean())


def test_a_moved_model_takes_paths_pictures_and_arrays_alike(finished, data, tmp_path):
    model = jaxlesion.load(shutil.copy(finished / "model.safetensors", tmp_path))
    path = min(data.rglob("*.jpg"))
    result = model.predict([path, Image.open(path), np.array(Image.open(path))])
    np.testing.assert_allclose(
        result.probabilities, [model.predict(str(path)).probabilities[0]] * 3, atol=1e-7
    )
    assert model.predict([]).probabilities.shape == (0, 7)


def test_an_unreadable_image_does_not_lose_the_others(predict, data, tmp_path, capsys):
    good, bad = min(data.rglob("*.jpg")), tmp_path / "bad.jpg"
    bad.write_bytes(b"no picture")
    assert list(predict(bad, good, status=2).index) == [good.stem]
    assert "bad.jpg" in capsys.readouterr().err


def test_a_model_that_is_missing_damaged_or_newer_is_refused(finished, tmp_path, monkeypatch):
    with pytest.raises(jaxlesion.InputError, match="no model"):
        jaxlesion.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes((finished / "model.safetensors").read_bytes()[:-5])
    with pytest.raises(jaxlesion.InputError, match="damaged"):
        jaxlesion.load(tmp_path)
    monkeypatch.setattr(model_file, "FORMAT", 0)
    with pytest.raises(jaxlesion.InputError, match="Upgrade"):
        jaxlesion.load(finished)
