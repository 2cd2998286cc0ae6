"""Paper B's stages, in a run that trains on crops and has every experiment on."""

import dataclasses
import json
import re
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxlesion
from jaxlesion.main import main
from jaxlesion.pipeline import dataset, localizing, members, model, selecting
from jaxlesion.pipeline.model_file import load
from jaxlesion.pipeline.predictor import predictor

SETTINGS = (
    "train.epochs=4",
    "localize.enabled",
    "localize.steps=100",
    "localize.crop",
    "localize.control",
    "whale.enabled",
    "whale.whales=6",
    "whale.iterations=4",
    "whale.cross_folds=3",
    "whale.repeats=3",
    "evaluate.resamples=50",
)


@pytest.fixture(scope="module")
def run_in(arguments):
    return lambda workdir, *settings: main(
        [*arguments, f"--workdir={workdir}", *(f"--config.{s}" for s in (*SETTINGS, *settings))]
    )


@pytest.fixture(scope="module")
def both(run_in, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("both")
    assert run_in(workdir) == 0
    return workdir


@pytest.fixture
def again(both, tmp_path):
    return shutil.copytree(both, tmp_path / "again")


def split(workdir):
    return json.loads((workdir / "metrics.json").read_text())["splits"][0]


def scores(workdir, name):
    return pd.read_csv(workdir / "predictions" / f"{name}.csv", index_col="image")


def test_the_run_reports_every_step_and_control(both):
    found = split(both)
    assert {"tiny", "tiny_crop", "unshifted_ensemble_uncropped", "shifted_ensemble", "whale"} < set(
        found["methods"]
    )
    assert list(found["ablation"]) == [
        *("whale_uncropped", "tiny_crop_softmax", "tiny_2_crop_softmax", "concatenation", "fusion"),
        *("random_subset", "random_search", "whale_no_gate", "whale"),
    ]
    assert len(found["classifiers"]) == 7
    for name, result in (found["ablation"] | found["classifiers"]).items():
        assert result["difference"]["against"] == "whale"
        assert len(scores(both, name)) == found["images"]["test"]
    assert found["ablation"]["fusion"]["balanced_accuracy"] > 0.6
    assert found["repeats"]["spread"]["fitness"]["sd"] > 0
    assert found["localization"]["training_masks"] == found["images"]["train"]
    assert found["localization"]["test"]["dice"] > 0.85
    validation = found["final"]["validation"]
    assert validation[found["final"]["method"]] == max(validation.values())
    (fitted,) = load(both).folds
    assert fitted.head.mask.sum() == found["selection"]["searches"]["whale"]["kept"]
    assert not fitted.head.classifier.weights[~fitted.head.mask].any()


def test_a_repeat_computes_nothing_and_either_method_can_be_final(run_in, both, again, monkeypatch):
    for module, name in (
        (members, "fit"),
        (localizing.training, "fit"),
        (model, "network_scorer"),
        (model, "network_features"),
        (selecting, "select"),
        (selecting, "fit_softmax"),
    ):
        monkeypatch.setattr(module, name, lambda *_, name=name, **__: pytest.fail(f"{name} was called again"))
    assert run_in(again) == 0
    for name in ("metrics.json", "model.safetensors"):
        assert (again / name).read_bytes() == (both / name).read_bytes()
    for method, name in (("whale", "whale"), ("shifting", "shifted_ensemble")):
        assert run_in(again, f"evaluate.final={method}") == 0
        pd.testing.assert_frame_equal(scores(again, "final"), scores(again, name))
        assert load(again).folds[0].method == method


@pytest.mark.parametrize(
    ("flags", "name"),
    [
        ([], "final"),
        (["--method=whale"], "whale"),
        (["--shifts=none"], "unshifted_ensemble"),
        (["--method=shifting"], "shifted_ensemble"),
    ],
)
def test_predict_reproduces_each_method_from_the_files(both, data, tmp_path, flags, name):
    output, wanted = tmp_path / "out.csv", scores(both, name)
    assert main(["predict", f"--model={both}", str(data), f"--output={output}", "--format=isic", *flags]) == 0
    np.testing.assert_allclose(pd.read_csv(output, index_col="image").loc[wanted.index], wanted, atol=1e-5)


@pytest.mark.parametrize("method", ["shifting", "whale"])
def test_the_exported_predictor_crops_and_fuses_as_the_model_does(both, data, method):
    fitted, images = load(both).using(method=method), sorted(data.rglob("*.jpg"))[:6]
    found = jax.jit(predictor(fitted))(*model.stack([fitted.decode(image) for image in images]))
    np.testing.assert_allclose(found["probabilities"], fitted.predict(images).probabilities, atol=1e-4)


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


def test_test_labels_masks_and_images_reach_nothing_fitted(
    run_in, both, data, tmp_path, monkeypatch, before_calibration
):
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
    assert run_in(tmp_path / "changed", f"data.dir={copy}", "localize.control=False") == 0
    assert split(tmp_path / "changed")["localization"]["test"]["dice"] < 0.7
    assert split(tmp_path / "changed")["methods"]["whale"]["accuracy"] < 0.4
    assert before_calibration(tmp_path / "changed") == before_calibration(both)


def test_no_cross_fitted_search_sees_the_lesions_that_it_predicts(run_in, again, monkeypatch):
    seen, select = [], selecting.select
    monkeypatch.setattr(
        selecting, "select", lambda *given, **more: seen.append(given[-1]) or select(*given, **more)
    )
    assert run_in(again, "whale.cross_folds=4") == 0
    counted = next(counted for counted in seen if counted is not None)
    lesions = pd.read_csv(again / "splits.csv").query("part == 'validation'")["lesion"].to_numpy()
    assert (~counted).sum(0).tolist() == [1] * len(lesions)
    assert len(counted) == 4
    assert not any(set(lesions[row]) & set(lesions[~row]) for row in counted)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("localize.margin=0.3", "localize.margin was 0.1, now 0.3"),
        ("localize.masks=False", "localize.masks was True"),
        ("localize.enabled=False", "needs config.localize.enabled"),
        ("whale.extractors=resnet18", "Add it to config.members"),
    ],
)
def test_members_are_never_reused_on_other_crops(run_in, again, capsys, setting, message):
    assert run_in(again, setting) == 2
    assert message in capsys.readouterr().err


def test_a_mask_of_another_size_stops_the_run_before_any_work(run_in, data, tmp_path, capsys):
    copy = shutil.copytree(data, tmp_path / "copy")
    mask = min(copy.rglob("*.png"))
    Image.new("1", (24, 48)).save(mask)
    assert run_in(tmp_path / "workdir", f"data.dir={copy}") == 2
    assert f"{mask} is 24x48 pixels" in capsys.readouterr().err
    assert not (tmp_path / "workdir").exists()


def test_without_masks_the_localizer_learns_from_the_images(run_in, again, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "copy", ignore=shutil.ignore_patterns("masks"))
    off = ("localize.crop=False", "localize.control=False", "whale.enabled=False", "shifting.mode=none")
    assert run_in(again, f"data.dir={copy}", *off) == 0
    assert split(again)["localization"]["test"]["masks"] == 0
    without = (again / "model.safetensors").read_bytes()
    assert run_in(again, "localize.masks=False", *off) == 0
    assert (again / "model.safetensors").read_bytes() == without
    assert split(again)["localization"]["test"]["dice"] > 0.7


def test_segment_writes_the_masks_that_the_run_measured(both, data, tmp_path):
    assert main(["segment", f"--model={both}", str(data), f"--output={tmp_path}"]) == 0
    for image, dice in pd.read_csv(both / "localization.csv", index_col="image")["dice"].items():
        ours, truth = (
            np.array(Image.open(f / f"{image}_segmentation.png")) > 0 for f in (tmp_path, data / "masks")
        )
        assert 2 * (ours & truth).sum() / (ours.sum() + truth.sum()) == pytest.approx(dice)


def test_segment_on_turned_blank_and_unreadable_images(both, data, tmp_path, capsys):
    photos, output = tmp_path / "photos", tmp_path / "out"
    photos.mkdir()
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(min(data.rglob("*.jpg"))).resize((90, 60)).save(photos / "turned.jpg", exif=exif)
    Image.new("RGB", (5, 7), "white").save(photos / "blank.png")
    (photos / "bad.jpg").write_bytes(b"no picture")
    for _ in range(2):  # Its own files may be replaced.
        assert main(["segment", f"--model={both}", str(photos), f"--output={output}", "--outlines"]) == 2
        said = capsys.readouterr().err
        assert "bad.jpg" in said
        assert "whole image: blank" in said
    mask = np.array(Image.open(output / "turned_segmentation.png"))
    assert mask.shape == (90, 60)
    assert np.unique(mask).tolist() == [0, 255]
    np.testing.assert_array_equal(load(both).segment(photos / "turned.jpg")[0], mask > 0)
    outline = (np.array(Image.open(output / "turned_segmentation_outline.png")) == (0, 255, 0)).all(-1)
    assert 0 < outline.sum() < (mask > 0).sum() / 2
    assert np.array(Image.open(output / "blank_segmentation.png")).all()
    with (output / "turned_segmentation.png").open("ab") as corrected:
        corrected.write(b"\0")
    flags = ["segment", f"--model={both}", str(photos / "turned.jpg"), f"--output={output}"]
    assert [main(flags), main([*flags, "--force"])] == [2, 0]


def test_segment_never_overwrites_true_masks(both, data, capsys):
    assert main(["segment", f"--model={both}", str(data), f"--output={data / 'masks'}"]) == 2
    assert "would overwrite" in capsys.readouterr().err


def test_benchmarks_take_their_inputs_from_the_run(both, capsys, monkeypatch):
    monkeypatch.setattr(
        model, "network_features", lambda *_: pytest.fail("The stored features were not used")
    )
    assert main(["benchmark", "localization", "selection", f"--model={both}", "--images=8", "--json"]) == 0
    *located, selected = json.loads(capsys.readouterr().out)
    assert [row["difference"] < 0.01 for row in located] == [True, True]
    assert f"{sum(map(split(both)['images'].get, ('train', 'validation')))} x 64 fused" in selected["work"]


def test_a_stage_that_the_model_lacks_is_named(finished, both):
    image = np.zeros((8, 8, 3), np.uint8)
    with pytest.raises(jaxlesion.InputError, match="no localizer"):
        load(finished).segment(image)
    with pytest.raises(jaxlesion.InputError, match="no whale method"):
        load(finished).predict(image, method="whale")
    with pytest.raises(jaxlesion.InputError, match="uses no shifts"):
        load(both).predict(image, method="whale", shifts="all")


def test_the_manuals_python_examples(both, data, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(both, "runs/demo")
    for name, image in zip("ab", sorted(data.rglob("*.jpg")), strict=False):
        shutil.copy(image, f"{name}.jpg")
    names, page = {}, Path(__file__).parents[2] / "docs/python.md"
    for program in re.findall(r"```python\n(.*?)```", page.read_text(), re.DOTALL):
        exec(program, names)
    assert list(names["table"]["class"]) == list(names["result"].labels)
