"""`format1.zip` holds drawn lesions, the workdir of `SETTINGS` in format 1, and what its model predicted.

`format1_crops.zip` holds the model and the trained parts of a run with `CROPS` on the same lesions.
"""

import json
import shutil
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import jaxlesion
from jaxlesion.main import main
from jaxlesion.runtime.tensors import fingerprint, load_tree, save_tree
from tests.runs import flags_for, forbid

SETTINGS = (
    *("data.dir=data", "data.size=32", "data.classes=MEL,NV,BKL", "members=tiny", "train.epochs=8"),
    *("train.batch_size=16", "shifting.table=False", "sweep.enabled=False", "localize.enabled=False"),
    *("whale.classifiers=False", "whale.controls=False", "whale.repeats=1", "whale.whales=6"),
    *("whale.iterations=4", "evaluate.final=shifting", "evaluate.logit_adjustment=0.25"),
    *("evaluate.metadata=0.4", "evaluate.resamples=0", "report.enabled=False"),
)
CROPS = (
    *("localize.enabled", "localize.crop", "localize.steps=100", "split.repeats=2"),
    *("evaluate.logit_adjustment=0", "evaluate.metadata=0"),
)


@pytest.fixture(autouse=True)
def unpacked(tmp_path, monkeypatch):
    zipfile.ZipFile(Path(__file__).with_name("format1.zip")).extractall(tmp_path)
    monkeypatch.chdir(tmp_path)
    forbid(monkeypatch, "training")


def run(*more):
    return main(["--config=demo", "--workdir=workdir", *flags_for(*SETTINGS, *more)])


@pytest.mark.parametrize("method", ["shifting", "whale"])
def test_a_model_gives_the_same_probabilities_and_no_threshold_that_it_cannot_guarantee(method):
    earlier, model = pd.read_csv(f"{method}.csv"), jaxlesion.load("workdir")
    found = model.predict([f"data/images/{name}.jpg" for name in earlier["image"]], method=method)
    np.testing.assert_allclose(found.probabilities, earlier.filter(like="p_"), atol=1e-4)
    assert found.labels == tuple(earlier.filter(like="p_").idxmax(axis=1).str[2:])
    assert found.trained_on.tolist() == earlier["trained_on"].tolist()
    assert "over_threshold" in earlier
    assert found.over_threshold is None
    assert "no threshold for MEL" in model.caveat
    assert model.predict(np.full((40, 40, 3), (224, 172, 150), np.uint8)).unfamiliar.all()


@pytest.mark.slow
def test_a_workdir_goes_on_and_keeps_edits_that_it_has_no_checksums_to_find():
    cases, before = Path("workdir/cases.csv"), jaxlesion.load("workdir").folds[0]
    pd.read_csv(cases).assign(mine="seen").to_csv(cases, index=False)
    edited = cases.read_bytes()
    assert [run(), run()] == [0, 0]
    assert [path.read_bytes() for path in Path("workdir").glob("earlier/*/cases.csv")] == [edited]
    assert json.loads(Path("workdir/workdir.json").read_text())["format"] == 2
    assert jaxlesion.load("workdir").folds[0].weights.fingerprint == before.weights.fingerprint
    assert "balanced_class" in pd.read_csv(cases)


@pytest.fixture
def cropped():
    """The workdir of `CROPS` takes the other's place. Gives what its model predicted.

    `format1_crops.zip` holds the model and the trained parts of a run with `CROPS` on the same lesions.
    """
    shutil.rmtree("workdir")
    zipfile.ZipFile(Path(__file__).with_name("format1_crops.zip")).extractall()
    return dict(np.load("predicted.npz"))


def test_a_model_with_a_localizer_crops_and_two_splits_gives_the_same_probabilities(cropped):
    model, images = jaxlesion.load("workdir"), cropped["images"].tolist()
    assert (len(model.folds), model.crop_detail) == (2, 2)
    for method in ("shifting", "whale"):
        found = model.predict(images, method=method).probabilities
        np.testing.assert_allclose(found, cropped[method], atol=1e-4)
    assert np.mean(model.segment(images) != cropped["masks"]) < 1e-3


@pytest.mark.slow
def test_its_workdir_goes_on_with_the_same_localizers_and_members(cropped, monkeypatch):
    def weights():
        return [
            fingerprint([f.weights.members, f.weights.localizer]) for f in jaxlesion.load("workdir").folds
        ]

    before = weights()
    forbid(monkeypatch, "localizer")
    assert run(*CROPS) == 0
    assert weights() == before


def test_damaged_weights_never_replace_the_model(capsys):
    weights, model = Path("workdir/members/fold0/tiny/weights.safetensors"), Path("workdir/model.safetensors")
    content, before = weights.read_bytes(), model.read_bytes()
    weights.write_bytes(content[:-4000] + bytes(4000))
    assert run() == 2
    assert f"{weights} is damaged" in capsys.readouterr().err
    assert model.read_bytes() == before


def test_a_model_of_format_2_has_no_margins_and_gives_the_same_probabilities(finished, data, tmp_path):
    tree, fields = load_tree(finished / "model.safetensors")
    del (
        fields["checksum"],
        (head := fields["splits"][0]["heads"]["shifting"])["margins"],
        head["margin_weights"],
    )
    save_tree(tmp_path / "model.safetensors", tree, fields | {"format": 2})
    old, new = (jaxlesion.load(own).predict(min(data.rglob("*.jpg"))) for own in (tmp_path, finished))
    np.testing.assert_array_equal(old.probabilities, new.probabilities)
