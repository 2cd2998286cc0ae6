"""Adaptive shifting with a trained model on its own test images, beside the peers' full lattice."""

import functools
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict
from scipy import special

from jaxlesion.benchmarks import peers
from jaxlesion.benchmarks.lattice import whole_lattice
from jaxlesion.benchmarks.timing import OURS, Row, race, rows, timed
from jaxlesion.data.prepared import prepare
from jaxlesion.errors import InputError
from jaxlesion.models.zoo import PUBLISHED
from jaxlesion.pipeline.dataset import open_catalog
from jaxlesion.pipeline.model import Model, Prediction, load
from jaxlesion.pipeline.workdir import read_json
from jaxlesion.reporting.submission import read_csv
from jaxlesion.runtime.progress import bar
from jaxlesion.shifting.ensemble import pool


def _test_images(workdir: Path, data: Path | None, count: int) -> tuple[np.ndarray, np.ndarray]:
    """A seeded sample of the run's test images, and their true classes."""
    settings = ConfigDict(read_json(workdir / "config.json")["data"])
    settings.dir = str(data or settings.dir)
    catalog = open_catalog(settings)
    if catalog.fingerprint != read_json(workdir / "workdir.json")["split"]["data.fingerprint"]:
        raise InputError(f"{workdir} was trained on other data. Name its data folder with --data.")
    test = np.flatnonzero(read_csv(workdir / "splits.csv")["part"] == "test")
    chosen = np.random.RandomState(0).permutation(test)[:count]
    return prepare(catalog, settings.size)[chosen], catalog.rows["label"].to_numpy()[chosen]


def _predict(model: Model, pixels: np.ndarray, shifts: str) -> Prediction:
    step = model.block_size(shifts)
    with bar(f"shifts: {shifts}", len(pixels), unit="image") as progress:

        def block(start: int) -> np.ndarray:
            progress.update(start - progress.n)
            return pixels[start : start + step]

        return model.predict_blocks(map(block, range(0, len(pixels), step)), shifts=shifts)


def run(workdir: Path, data: Path | None, count: int, *, compile: bool) -> list[Row]:
    """Times are for one image: our mean over all, and a peer's best, since its work is the same for each."""
    model = load(workdir)
    if not workdir.is_dir() or len(model.folds) > 1 or not set(model.networks.values()) <= set(PUBLISHED):
        raise InputError(
            f"--model must be the workdir of a run with one split and members of {', '.join(PUBLISHED)}."
        )
    pixels, truth = _test_images(workdir, data, count)
    shares = model.shifting.shares(len(model.networks))
    members = [
        peers.lattice_peers(network, model.folds[0][name], model.size, compile=compile)
        for name, network in model.networks.items()
    ]
    contenders = {
        name: functools.partial(whole_lattice, members, shares, pixels[0], name) for name in members[0]
    }
    seconds, logits = race("full lattice", contenders, 5)
    model.predict_blocks([pixels[:1]], shifts="none")  # Compiles.
    taken, adaptive = timed(lambda: _predict(model, pixels, "adaptive"))
    full = _predict(model, pixels, "all")

    scores = {
        name: model.decision.scores(pool([special.softmax(values, 1)[None]], model.shifting.pooling))[0]
        for name, values in logits.items()
    }
    same, melanoma = np.equal(adaptive.labels, full.labels), truth == "MEL"
    figures = {
        "approximate": True,
        "images": len(pixels),
        "agreement": same.mean(),
        "melanomas": int(melanoma.sum()),
        "melanoma_agreement": same[melanoma].mean() if melanoma.any() else None,
        "unshifted_agreement": np.equal(_predict(model, pixels, "none").labels, full.labels).mean(),
        "mean_shifts": adaptive.shifts.mean(),
        "mean_probability_error": np.abs(adaptive.probabilities - full.probabilities).max(1).mean(),
    }
    work = f"{' + '.join(model.networks)}, {model.size} px"
    timings = rows("adaptive", work, {OURS: taken / len(pixels), **seconds}, {OURS: full.scores[0], **scores})
    return [row | figures for row in timings]
