"""Real inputs for the benchmarks: a finished run's model, with the images and split that it was fitted on."""

from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from jaxlesion.data.masks import Masks
from jaxlesion.data.prepared import prepare
from jaxlesion.errors import InputError
from jaxlesion.localization.localizer import Localizer
from jaxlesion.models.network import Variables
from jaxlesion.pipeline import dataset
from jaxlesion.pipeline.model_file import load
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.pipeline.workdir import Workdir, read_json
from jaxlesion.reporting.predictions import read_csv
from jaxlesion.selection.fusion import fuse

# The paper's count.
FEATURES = 1056


def open_run(workdir: Path, data: Path | None) -> Scoring:
    """The run's test part. `data` is its data folder, if that has moved."""
    model = load(workdir)
    if not workdir.is_dir() or len(model.folds) > 1:
        raise InputError("--model must be the workdir of a run with one split.")
    settings = ConfigDict(read_json(workdir / "config.json"))
    settings.data.dir = str(data or settings.data.dir)
    (catalog, _), stamp = dataset.open_catalog(settings), read_json(workdir / "workdir.json")["split"]
    if catalog.fingerprint != stamp["data.fingerprint"]:
        raise InputError(f"{workdir} was trained on other data. Name its data folder with --data.")
    images = {size: prepare(catalog, size) for size in model.sizes}
    (fold,) = dataset.folds(catalog, images, Masks(), read_csv(workdir / "splits.csv"))
    return Scoring(model, fold, "test", Workdir(workdir), stamp)


def sample(test: Scoring, count: int) -> np.ndarray:
    """A seeded sample of the rows."""
    return np.random.RandomState(0).permutation(test.rows)[:count]


def localizer(test: Scoring, count: int) -> tuple[Localizer, Variables, np.ndarray]:
    model = test.model
    return model.require_localizer().localizer, model.folds[0].localizer, test.block(sample(test, count))[0]


def fused_parts(test: Scoring) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each part, its first `FEATURES` fused features and its labels."""
    if not (head := test.model.folds[0].head):
        raise InputError(
            f"{test.workdir.root} has no fused features. Repeat its run with --config.whale.enabled."
        )
    parts = {part: test.on(part) for part in ("train", "validation", "test")}
    return {
        part: (fuse(head.fusion, own.features())[:, :FEATURES], own.labels) for part, own in parts.items()
    }
