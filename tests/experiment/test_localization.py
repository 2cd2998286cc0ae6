"""Runs that train on crops."""

import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from jaxlesion.experiment import dataset
from jaxlesion.model.file import load
from jaxlesion.runtime.tensors import fingerprint
from tests.runs import split


def before_calibration(workdir):
    """A fingerprint of all that a workdir's model fitted on training and validation rows."""
    (fold,) = load(workdir).folds
    heads = {name: head.save() for name, head in fold.heads.items()}
    return fold.method, fingerprint([fold.weights.members, fold.weights.localizer, heads, fold.trained])


@pytest.mark.slow
def test_test_labels_masks_and_images_reach_nothing_fitted(run_both, both, data, tmp_path, monkeypatch):
    copy, splits = shutil.copytree(data, tmp_path / "copy"), pd.read_csv(both / "splits.csv")
    table = pd.read_csv(copy / "metadata.csv")
    unseen = table["image_id"].isin(splits["image"][splits["part"].isin(["test", "calibration"])])
    names = table["dx"].unique()
    table.loc[unseen, "dx"] = table["dx"].map(dict(zip(names, np.roll(names, 1), strict=True)))
    table.to_csv(copy / "metadata.csv", index=False)
    for image in table["image_id"][unseen]:
        picture, mask = copy / "images" / f"{image}.jpg", copy / "masks" / f"{image}_segmentation.png"
        Image.open(picture).rotate(90).save(picture)
        Image.fromarray(~np.array(Image.open(mask))).save(mask)
    # The split is stratified by label, so it is held in place.
    monkeypatch.setattr(dataset, "make_splits", lambda *_, **__: splits)
    assert run_both(tmp_path / "changed", f"data.dir={copy}", "localize.control=False") == 0
    assert split(tmp_path / "changed")["localization"]["test"]["dice"] < 0.7
    assert split(tmp_path / "changed")["methods"]["whale"]["accuracy"] < 0.4
    assert before_calibration(tmp_path / "changed") == before_calibration(both)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("localize.margin=0.3", "localize.margin was 0.1, now 0.3"),
        ("localize.masks=False", "localize.masks was True"),
        ("localize.enabled=False", "needs --config.localize.enabled"),
        ("whale.extractors=resnet18", "Add it to config.members"),
    ],
)
def test_members_are_never_reused_on_other_crops(run_both, again, capsys, setting, message):
    assert run_both(again, setting) == 2
    assert message in capsys.readouterr().err


def test_a_mask_of_another_size_stops_the_run_before_any_work(run_both, data, tmp_path, capsys):
    copy = shutil.copytree(data, tmp_path / "copy")
    mask = min(copy.rglob("*.png"))
    Image.new("1", (24, 48)).save(mask)
    assert run_both(tmp_path / "workdir", f"data.dir={copy}") == 2
    assert f"{mask} is 24x48 pixels" in capsys.readouterr().err
    assert not (tmp_path / "workdir").exists()


@pytest.mark.slow
def test_without_masks_the_localizer_learns_from_the_images(run_both, again, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "copy", ignore=shutil.ignore_patterns("masks"))
    off = ("localize.crop=False", "localize.control=False", "whale.enabled=False", "shifting.mode=none")
    assert run_both(again, f"data.dir={copy}", *off) == 0
    assert split(again)["localization"]["test"]["masks"] == 0
    without = (again / "model.safetensors").read_bytes()
    assert run_both(again, "localize.masks=False", *off) == 0
    assert (again / "model.safetensors").read_bytes() == without
    assert split(again)["localization"]["test"]["dice"] > 0.7
