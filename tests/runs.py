"""Settings of the runs that tests share, and readers of what a run writes."""

import json
import shutil
from pathlib import Path

import jax
import numpy as np
import pandas as pd
import pytest

from jaxlesion.data.generated import draw_dataset
from jaxlesion.data.images import decode
from jaxlesion.data.survey import read_catalog
from jaxlesion.main import main

ROOT = Path(__file__).parents[1]
PLUGINS = ROOT / "tests/plugins"

# Paper B's stages, on crops, with every experiment on.
BOTH = (
    *("train.epochs=4", "localize.enabled", "localize.steps=100", "localize.crop", "localize.control"),
    *("whale.enabled", "whale.whales=6", "whale.iterations=4", "whale.cross_folds=3", "whale.repeats=3"),
    "evaluate.resamples=50",
)
# What the HAM10000 recipes add to the papers.
TUNED = (
    *("shifting.flips_and_rotations", "shifting.rho=4", "evaluate.logit_adjustment=0.25"),
    *("evaluate.metadata=1", "report.enabled", "train.choose_by=last", "confidence.on_validation"),
)
# All that a user can bring from `PLUGINS`, with members of two sizes.
BACKBONE, HEAD = "net.py:attention", "heads.py:Centroids"
OWN = (
    *(f"members={BACKBONE},tiny", "train.size.net-attention=40", "train.drop_path.net-attention=0.1"),
    *(f"methods=shifting,probe,{HEAD}", "train.loss=recipe.py:raised", "train.optimizer=recipe.py:clipped"),
    *("train.epochs=4", "shifting.rho=4", "evaluate.final=shifting", "augment.crop=0.45"),
)
_WORK = {
    "training": "jaxlesion.experiment.training.fit",
    "localizer": "jaxlesion.localization.training.fit",
    "views": "jaxlesion.model.scorer.Views.scores",
    "features": "jaxlesion.model.scorer.features",
    "statistics": "jaxlesion.model.scorer.statistics",
    "search": "jaxlesion.methods.whale.select",
    "softmax": "jaxlesion.methods.whale.tuned_softmax",
}


def flags_for(*settings):
    return [f"--config.{setting}" for setting in settings]


def forbid(monkeypatch, *work):
    """From here on, the test fails if any of this `_WORK` is done."""
    for name in work:
        monkeypatch.setattr(_WORK[name], lambda *_, name=name, **__: pytest.fail(f"Computed again: {name}"))


def metrics(workdir):
    return json.loads((workdir / "metrics.json").read_text())


def split(workdir):
    (only,) = metrics(workdir)["splits"]
    return only


def scores(workdir, name="final"):
    return pd.read_csv(workdir / "predictions" / f"{name}.csv", index_col="image")


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name[0] != "."}


def edit(path, old, new):
    text = Path(path).read_text()
    assert text.count(old) == 1
    Path(path).write_text(text.replace(old, new))


def assert_predict_and_export_agree(workdir, name, data, folder, *flags, atol=1e-4):
    """With the run's own scores for the classifier `name`, on its test images. Gives the export's card."""
    wanted, flags = scores(workdir, name), [f"--model={workdir}", *flags]
    images = [str(data / "images" / f"{image}.jpg") for image in wanted.index]
    assert main(["predict", *flags, *images, "--format=isic", f"--output={folder / 'out.csv'}"]) == 0
    predicted = pd.read_csv(folder / "out.csv", index_col="image")
    np.testing.assert_allclose(predicted.loc[wanted.index], wanted, atol=1e-5)

    assert main(["export", *flags, f"--output={folder / 'exported'}"]) == 0
    card = json.loads((folder / "exported/model.json").read_text())
    program = jax.export.deserialize(bytearray((folder / "exported/predictor.jaxexport").read_bytes()))
    inputs = [np.stack([decode(image, size) for image in images]) for size in card["preprocessing"]["sizes"]]
    np.testing.assert_allclose(program.call(*inputs)["scores"], wanted[card["classes"]], atol=atol)
    return card


def draw_site(folder, data, workdir):
    """`labels.csv` has lesions, patients, a `camera`, a `clinician`'s diagnosis and whether it was `seen`."""
    drawn = draw_dataset(folder.with_name("site-drawn"), lesions=90, size=48, seed=1)
    splits = pd.read_csv(workdir / "splits.csv")
    trained = splits[splits["part"] == "train"].drop_duplicates("lesion")["image"][:5]
    new, old = (pd.read_csv(own / "metadata.csv") for own in (drawn, data))
    folder.mkdir()
    rows = []
    for name, source, table in (("new", drawn, new), ("old", data, old[old["image_id"].isin(trained)])):
        for image in table["image_id"]:
            shutil.copy(source / "images" / f"{image}.jpg", folder / f"{name}-{image}.jpg")
        rows.append(
            table.assign(image_id=f"{name}-" + table["image_id"], lesion_id=name + table["lesion_id"])
        )
    table = pd.concat(rows, ignore_index=True).drop(columns="dx_type")
    number = pd.factorize(table["lesion_id"])[0]
    seen = table["image_id"].str.startswith("old")
    table = table.assign(
        patient=[f"P{own}" for own in np.where(seen, 500 + number, number // 2)],
        Camera=np.where(number % 3, "Phone", "scope"),
        clinician=table["dx"].where(number % 4 > 0, "nevus").where(number % 10 > 0, ""),
    )
    table.to_csv(folder / "labels.csv", index=False)
    # So small, some drawn lesions pass for near-duplicates of the old ones.
    groups = table["image_id"].map(read_catalog(folder).rows.set_index("image")["group"])
    table.assign(seen=groups.isin(groups[seen])).to_csv(folder / "labels.csv", index=False)
