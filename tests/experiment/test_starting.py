"""What a run keeps of the model that it starts from."""

import shutil

import jax
import numpy as np
import pandas as pd
import pytest

import jaxlesion
from jaxlesion.config.checks import checked
from jaxlesion.experiment import starting
from jaxlesion.main import main
from jaxlesion.model import scorer
from jaxlesion.reporting import tripod, words
from tests.runs import flags_for, forbid, metrics, split


@pytest.fixture
def few(finished, site, tmp_path):
    """Runs `custom` from a model. Gives the parameters that it ends with, and those that it began with."""

    def run(*settings):
        flags = flags_for(
            *(f"data.dir={site}", f"train.weights={finished}", "data.size=32", "split.folds=3"),
            *("localize.enabled=False", "evaluate.resamples=50", "report.enabled=False", *settings),
        )
        assert main(["--config=custom", *flags, f"--workdir={tmp_path}"]) == 0
        return [
            jaxlesion.load(own).folds[0].weights.members["tiny"]["params"] for own in (tmp_path, finished)
        ]

    return run


@pytest.mark.slow
def test_on_few_lesions_only_a_new_head_is_fitted(few, site, tmp_path, monkeypatch):
    images, features = [], scorer.features
    monkeypatch.setattr(scorer, "features", lambda *given: images.append(len(given[2])) or features(*given))
    kept, start = few("data.class_map=MEL|BCC|AKIEC=malignant; *=benign")
    assert (kept.pop("head")["kernel"].shape[1], start.pop("head")["kernel"].shape[1]) == (2, 7)
    jax.tree.map(np.testing.assert_array_equal, kept, start)
    assert metrics(tmp_path)["macro_auc"] > 0.8
    table = pd.read_csv(site / "labels.csv")
    assert sum(images) == len(table) + (~table["seen"]).sum(), "once for all heads, and once in its test fold"
    paragraph = tripod.paragraph(metrics(tmp_path))
    assert "its head was fitted to its features at 32 px" in paragraph
    assert (
        f"over up to {len(jaxlesion.load(tmp_path).ensemble.offsets)} circularly shifted views with flips"
        in paragraph
    )


@pytest.mark.slow
def test_on_few_lesions_a_head_that_knows_the_classes_is_kept(few, tmp_path):
    kept, start = few()
    np.testing.assert_array_equal(kept["head"]["kernel"], start["head"]["kernel"])
    assert "the weights of finished, without training" in tripod.paragraph(metrics(tmp_path))


@pytest.mark.slow
@pytest.mark.parametrize("setting", ["train.epochs=1", "train.probe_below=50"])
def test_it_is_trained_on_more_lesions_or_if_epochs_are_asked_for(few, setting):
    kept, start = few(
        setting, "split.pooled_below=0", "split.folds=0", "augment.crop=0", "shifting.mode=none"
    )
    assert not np.array_equal(*(jax.tree.leaves(own["stage4"])[0] for own in (kept, start)))


@pytest.mark.slow
def test_without_masks_the_starting_models_localizer_is_kept(run, both, site, tmp_path, monkeypatch):
    forbid(monkeypatch, "localizer")
    settings = "localize.enabled", "localize.inherit", "train.probe_below=3000", "members=tiny"
    start = shutil.copy(both / "model.safetensors", tmp_path)
    assert run(f"data.dir={site}", f"train.weights={start}", *settings) == 0
    kept, start = (jaxlesion.load(own).folds[0].weights.localizer for own in (tmp_path / "workdir", both))
    jax.tree.map(np.testing.assert_array_equal, kept, start)
    assert words.localizer_origin(split(tmp_path / "workdir")["localization"]) == "is the starting model's"


def test_a_starting_model_brings_its_members_and_sizes(finished):
    overrides = starting.implied_settings(str(finished), with_sizes=True) | {"train.weights": str(finished)}
    config = checked(jaxlesion.load_config("custom", overrides))
    assert {name: own.size for name, own in config.recipes.items()} == {"tiny": 32}
    assert config.train[config.localize.network].weights == "imagenet"
