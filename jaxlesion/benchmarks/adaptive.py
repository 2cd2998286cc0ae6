"""Adaptive shifting with a trained model on its own test images, beside the peers' full lattice."""

import dataclasses
import functools

import numpy as np
from scipy import special

from jaxlesion.benchmarks import peers
from jaxlesion.benchmarks.lattice import whole_lattice
from jaxlesion.benchmarks.stored import sample
from jaxlesion.benchmarks.timing import OURS, Row, race, rows, timed
from jaxlesion.errors import InputError
from jaxlesion.pipeline.dataset import over_blocks
from jaxlesion.pipeline.model import Model, Prediction
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.pipeline.workdir import Arrays
from jaxlesion.shifting.ensemble import pool


def _predict(model: Model, pixels: np.ndarray, shifts: str) -> Prediction:
    model = model.using(shifts)

    def one_block(rows: np.ndarray) -> Arrays:
        return dataclasses.asdict(model.predict_blocks([(pixels[rows],)]))

    return Prediction(**over_blocks(f"shifts: {shifts}", one_block, np.arange(len(pixels)), model.block_size))


def run(test: Scoring, count: int, *, compile: bool) -> list[Row]:
    """Times are for one image: our mean over all, and a peer's best, since its work is the same for each."""
    model, chosen = test.model, sample(test, count)
    if model.cropped or not set(model.networks.values()) <= set(peers.NETWORKS):
        raise InputError(
            f"--model must be a run on whole images, with members of {', '.join(peers.NETWORKS)}."
        )
    (pixels,), truth = test.block(chosen), test.fold.catalog.rows["label"].to_numpy()[chosen]
    shares = model.shifting.shares(len(model.networks))
    members = [
        peers.lattice_peers(network, model.folds[0].members[name], model.size, compile=compile)
        for name, network in model.networks.items()
    ]
    contenders = {
        name: functools.partial(whole_lattice, members, shares, pixels[0], name) for name in members[0]
    }
    seconds, logits = race("full lattice", contenders, 5)
    _predict(model, pixels[:1], "none")  # Compiles.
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
