import shutil

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxlesion
from jaxlesion.data.images import decode
from jaxlesion.main import main
from jaxlesion.models.network import Network
from jaxlesion.models.tiny import TINY
from jaxlesion.pipeline import model_file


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
    table = predict(data).loc[final.index]
    assert list(table["class"]) == list(final.idxmax(axis=1))
    assert list(table["shifts"]) == list(pd.read_csv(finished / "shifts.csv")["shifts"])
    np.testing.assert_allclose(table.filter(like="p_").sum(axis=1), 1)


def test_the_full_lattice_against_a_loop_over_rolled_images(finished, data):
    model, path = jaxlesion.load(finished), min(data.rglob("*.jpg"))
    pixels, outputs = decode(path, model.size), []
    for name, share in zip(model.networks, model.shifting.shares(2), strict=True):
        views = np.stack([np.roll(pixels, offset, (0, 1)) for offset in share])
        outputs.extend(jax.nn.softmax(jax.jit(Network(TINY, 7).apply)(model.folds[0].members[name], views)))
    wanted = np.mean(outputs, 0) / model.decision.prior
    result = model.predict(path, shifts="all")
    np.testing.assert_allclose(result.scores[0], wanted / wanted.sum(), atol=1e-5)
    assert result.shifts.tolist() == [100]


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
