import shutil

import pandas as pd
import pytest

import jaxlesion
from jaxlesion.main import main
from jaxlesion.model import pretrained


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    """The package's parent and the current folder are both empty."""
    monkeypatch.setattr(pretrained, "_CHECKOUT", tmp_path / "checkout")
    (tmp_path / "elsewhere").mkdir()
    monkeypatch.chdir(tmp_path / "elsewhere")
    return tmp_path / "checkout"


def place(workdir, root):
    (root / pretrained.NAME).mkdir(parents=True)
    shutil.copy(workdir / "model.safetensors", root / pretrained.NAME)


@pytest.mark.parametrize("root", ["checkout", "elsewhere"])
def test_it_is_the_default_model(root, checkout, finished, data, tmp_path, capsys):
    place(finished, tmp_path / root)
    cases = pd.read_csv(finished / "cases.csv").head(1)
    assert main(["predict", str(data / f"images/{cases['image'][0]}.jpg"), "--output=out.csv"]) == 0
    assert pd.read_csv("out.csv")["p_MEL"][0] == pytest.approx(cases["p_MEL"][0], abs=1e-6)
    model = jaxlesion.load()
    assert f"The model is pretrained/ham10000. Its data's terms: {model.licence}" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["predict", "evaluate", "segment"])
def test_without_it_the_message_says_how_to_get_it(command, checkout, data, capsys):
    assert main([command, str(data), "--output=out.csv"]) == 2
    assert "Copy it from jaxlesion's repository" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.real_data
def test_the_shipped_model_gives_the_answers_that_it_gave_when_it_was_made(real_data):
    assert (pretrained.find() / "model.safetensors").stat().st_size <= 25e6
    images = [next((real_data / "isic2018").rglob(f"ISIC_003432{digit}.jpg")) for digit in "123"]
    result = jaxlesion.load().predict(images)
    assert result.labels == ("NV", "NV", "BCC")
    assert result.probabilities.max(1) == pytest.approx([0.699, 0.993, 0.884], abs=0.01)
    assert not (result.unfamiliar | result.trained_on).any()


def test_custom_starts_from_it_only_where_it_is_at_hand(checkout, finished):
    assert jaxlesion.load_config("custom").train.weights == "imagenet"
    place(finished, checkout)
    config = jaxlesion.load_config("custom")
    assert [config.train.weights[name] for name in config.members] == [pretrained.NAME]
