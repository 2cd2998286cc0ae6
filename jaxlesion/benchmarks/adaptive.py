"""A trained model on its test images, adaptively and on the full lattice, beside the peers' full lattice."""

import dataclasses
import functools

import numpy as np
from scipy import special

from jaxlesion.benchmarks import machine
from jaxlesion.benchmarks.lattice import TOLERANCES, whole_lattice
from jaxlesion.benchmarks.stored import sample
from jaxlesion.benchmarks.timing import OURS, Row, race, rows, timed
from jaxlesion.errors import InputError
from jaxlesion.models.zoo import PUBLISHED
from jaxlesion.pipeline.model import Model
from jaxlesion.pipeline.prediction import Prediction
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.shifting.ensemble import pool


def _predict(model: Model, pixels: np.ndarray, shifts: str) -> Prediction:
    model = model.using(shifts)
    blocks = np.split(pixels, range(model.block_size, len(pixels), model.block_size))
    return model.predict_blocks((block,) for block in blocks)


def run(test: Scoring, count: int, *, compile: bool) -> list[Row]:
    """Times are for one image: our mean over all, and a peer's best, since its work is the same for each."""
    # Paper A's lattice, whichever views the run used.
    paper = dataclasses.replace(test.model.shifting, shape="square", rho=22, stride=1, turns=False)
    model, chosen = dataclasses.replace(test.model, shifting=paper), sample(test, count)
    # One posterior for every mode, so that the modes differ in their views alone.
    only = {"all": test.model.using(method="shifting").posterior}
    model = dataclasses.replace(model, folds=(dataclasses.replace(model.folds[0], posteriors=only),))
    if model.cropped or not set(model.networks.values()) <= set(PUBLISHED):
        raise InputError(f"--model must be a run on whole images, with members of {', '.join(PUBLISHED)}.")
    (pixels,), truth = test.block(chosen), test.fold.catalog.rows["label"].to_numpy()[chosen]
    means, predicted = {}, {}
    costs: dict[str, Row] = {}
    for shifts in ("adaptive", "all"):
        cold, _ = timed(functools.partial(_predict, model, pixels[:1], shifts))
        taken, predicted[shifts] = timed(functools.partial(_predict, model, pixels, shifts))
        means[shifts] = taken / len(pixels)
        costs[shifts] = {"cold_seconds": cold, "peak_megabytes": machine.peak_megabytes()}
    adaptive, full = predicted.values()

    from jaxlesion.benchmarks.lattice_peers import fastest

    shares, (fitted,) = model.shifting.shares(), model.folds
    members = [
        fastest(n, fitted.members[name], model.size, compile=compile) for name, n in model.networks.items()
    ]
    contenders = {
        name: functools.partial(whole_lattice, members, shares, pixels[0], name) for name in members[0]
    }
    seconds, logits = race("the peers' lattice", contenders, 5)
    posterior = model.using("all").posterior
    scores = {OURS: full.probabilities[0]} | {
        name: posterior.probabilities(pool([special.softmax(values, 1)[None]], model.shifting.pooling))[0]
        for name, values in logits.items()
    }
    same, melanoma = np.equal(adaptive.scores.argmax(1), full.scores.argmax(1)), truth == "MEL"
    figures = {
        "approximate": True,
        "images": len(pixels),
        "agreement": same.mean(),
        "melanomas": int(melanoma.sum()),
        "melanoma_agreement": same[melanoma].mean() if melanoma.any() else None,
        "unshifted_agreement": (
            _predict(model, pixels, "none").scores.argmax(1) == full.scores.argmax(1)
        ).mean(),
        "mean_shifts": adaptive.shifts.mean(),
        "mean_probability_error": np.abs(adaptive.probabilities - full.probabilities).max(1).mean(),
    }
    work = f"{' + '.join(model.networks)}, {model.size} px, each of {len(pixels):,} images"
    return [
        row
        for case, shifts, extra in (("adaptive", "adaptive", figures), ("lattice", "all", {}))
        for row in rows(
            case,
            work,
            {OURS: means[shifts], **seconds},
            scores,
            TOLERANCES["float32"],
            **costs[shifts],
            **extra,
        )
    ]
