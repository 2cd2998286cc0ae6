"""Real inputs for the benchmarks: a finished run's model, with the images and split that it was fitted on."""

from pathlib import Path

import numpy as np

from jaxlesion.backbones.backbone import Variables
from jaxlesion.config.checks import checked
from jaxlesion.config.loading import load_config
from jaxlesion.data.cache.prepared import prepare
from jaxlesion.data.masks import Masks
from jaxlesion.errors import InputError
from jaxlesion.experiment import dataset
from jaxlesion.experiment.store.cache import Store
from jaxlesion.experiment.store.workdir import Workdir
from jaxlesion.experiment.subset import Subset
from jaxlesion.localization.localizer import Localizer
from jaxlesion.methods import WHALE
from jaxlesion.methods.whale import WhaleHead
from jaxlesion.model.file import load
from jaxlesion.reporting.predictions import read_csv
from jaxlesion.runtime.files import read_json
from jaxlesion.selection.fusion import fuse

# The paper's count.
FEATURES = 1056


def open_run(workdir: Path, data: Path | None) -> Subset:
    """The run's test part. `data` is its data folder, if that has moved."""
    model = load(workdir)
    if not workdir.is_dir() or len(model.folds) > 1:
        raise InputError("--model must be the workdir of a run with one split.")
    config = checked(load_config(workdir / "config.json", {"data.dir": str(data)} if data else {}))
    (catalog, _), key = dataset.open_catalog(config), read_json(workdir / "workdir.json")["split"]
    if catalog.fingerprint != key["data.fingerprint"]:
        raise InputError(f"{workdir} was trained on other data. Name its data folder with --data.")
    images = {size: prepare(catalog, size) for size in model.sizes}
    (fold,) = dataset.folds(catalog, images, Masks(), read_csv(workdir / "splits.csv"))
    return Subset(config, model, fold, "test", Store(Workdir(workdir), key, 0))


def sample(test: Subset, count: int) -> np.ndarray:
    """A seeded sample of the rows."""
    return np.random.RandomState(0).permutation(test.rows)[:count]


def localizer(test: Subset, count: int) -> tuple[Localizer, Variables, np.ndarray]:
    model = test.model
    return (
        model.require_localizer().localizer,
        model.folds[0].weights.localizer,
        test.fold.images[model.size][sample(test, count)],
    )


def fused_parts(test: Subset) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """For each part, its first `FEATURES` fused features and its labels."""
    if not isinstance(head := test.model.folds[0].heads.get(WHALE), WhaleHead):
        raise InputError(
            f"{test.store.workdir.root} has no fused features. Repeat its run with --config.whale.enabled."
        )
    parts = {part: test.on(part) for part in ("train", "validation", "test")}
    return {
        part: (fuse(head.fusion, list(map(own.features, head.extractors)))[:, :FEATURES], own.labels)
        for part, own in parts.items()
    }
