import dataclasses
import shutil

import numpy as np
import pandas as pd
import pytest
import skimage.data
from PIL import Image

import jaxlesion
from jaxlesion.model import file as model_file
from jaxlesion.model.file import load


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


def test_a_moved_model_takes_paths_pictures_and_arrays_alike(finished, data, tmp_path):
    model = jaxlesion.load(shutil.copy(finished / "model.safetensors", tmp_path))
    path = min(data.rglob("*.jpg"))
    result = model.predict([path, Image.open(path), np.array(Image.open(path))])
    np.testing.assert_allclose(
        result.probabilities, [model.predict(str(path)).probabilities[0]] * 3, atol=1e-7
    )
    assert model.predict([]).probabilities.shape == (0, 7)


def test_a_model_that_is_missing_damaged_or_newer_is_refused(finished, tmp_path, monkeypatch):
    with pytest.raises(jaxlesion.InputError, match="no model"):
        jaxlesion.load(tmp_path)
    (tmp_path / "model.safetensors").write_bytes((finished / "model.safetensors").read_bytes()[:-5])
    with pytest.raises(jaxlesion.InputError, match="damaged"):
        jaxlesion.load(tmp_path)
    monkeypatch.setattr(model_file, "FORMAT", 0)
    with pytest.raises(jaxlesion.InputError, match="Upgrade"):
        jaxlesion.load(finished)


@pytest.mark.slow
def test_splits_that_chose_different_methods_are_averaged(both, data):
    fitted, images = load(both), sorted(data.rglob("*.jpg"))[:3]
    apart = [fitted.using(method=method) for method in ("shifting", "whale", "whale")]
    mixed = dataclasses.replace(fitted, folds=tuple(m.folds[0] for m in apart))

    def outputs(model):
        plain = tuple(dataclasses.replace(fold, posteriors={}) for fold in model.folds)
        unweighted = dataclasses.replace(model, folds=plain).predict(images).probabilities
        unweighted *= np.divide(model.decision.prior, model.decision.prevalence)
        return unweighted / unweighted.sum(1, keepdims=True)

    np.testing.assert_allclose(outputs(mixed), np.mean([outputs(m) for m in apart], 0), atol=1e-6)


def test_a_stage_that_the_model_lacks_is_named(finished, both):
    image = np.zeros((8, 8, 3), np.uint8)
    with pytest.raises(jaxlesion.InputError, match="no localizer"):
        load(finished).segment(image)
    with pytest.raises(jaxlesion.InputError, match="no whale method"):
        load(finished).predict(image, method="whale")
    with pytest.raises(jaxlesion.InputError, match="uses no shifts"):
        load(both).predict(image, method="whale", shifts="all")
