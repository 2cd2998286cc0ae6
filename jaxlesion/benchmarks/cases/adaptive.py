"""A trained model on its test images, adaptively and on the full lattice, beside the baselines."""

import dataclasses
import functools

import numpy as np
from scipy import special

from jaxlesion.benchmarks import machine
from jaxlesion.benchmarks.cases.lattice import TOLERANCES, whole_lattice
from jaxlesion.benchmarks.inputs.stored import sample
from jaxlesion.benchmarks.timing import OURS, Row, race, rows, timed
from jaxlesion.errors import InputError
from jaxlesion.experiment.subset import Subset
from jaxlesion.model.model import Model
from jaxlesion.model.prediction import Prediction
from jaxlesion.shifting.ensemble import pool


def _predict(model: Model, pixels: np.ndarray, shifts: str) -> Prediction:
    model = model.using(shifts)
    blocks = np.split(pixels, range(model.block_size, len(pixels), model.block_size))
    return model.predict_blocks({model.size: block} for block in blocks)


def run(test: Subset, count: int, *, compile: bool) -> list[Row]:
    """Times are for one image: our mean over all, and a baseline's best, whose work never varies."""
    # Paper A's lattice, whichever views the run used.
    paper = dataclasses.replace(
        test.model.ensemble, shape="square", rho=22, stride=1, flips_and_rotations=False, margins=()
    )
    model, chosen = test.model.with_head("shifting", paper), sample(test, count)
    # One posterior for every mode, so that the modes differ in their views alone.
    only = {"all": test.model.using(method="shifting").posterior}
    model = model.with_folds(posteriors=only)
    if model.crop_detail or len(model.sizes) > 1 or "tiny" in model.networks.values():
        raise InputError("--model must be a run on whole images of one size, with no member that is tiny.")
    pixels, truth = test.fold.images[model.size][chosen], test.fold.catalog.rows["label"].to_numpy()[chosen]
    means, predicted = {}, {}
    costs: dict[str, Row] = {}
    for shifts in ("adaptive", "all"):
        cold, _ = timed(functools.partial(_predict, model, pixels[:1], shifts))
        taken, predicted[shifts] = timed(functools.partial(_predict, model, pixels, shifts))
        means[shifts] = taken / len(pixels)
        costs[shifts] = {"cold_seconds": cold, "peak_megabytes": machine.peak_megabytes()}
    adaptive, full = predicted.values()

    from jaxlesion.benchmarks.baselines.inference import fastest

    shares, (fitted,) = model.ensemble.shares(), model.folds
    members = [
        {
            peer: own.lattice
            for peer, own in fastest(n, fitted.weights.members[name], model.size, compile=compile).items()
        }
        for name, n in model.networks.items()
    ]
    contenders = {
        name: functools.partial(whole_lattice, members, shares, pixels[0], name) for name in members[0]
    }
    seconds, logits = race("the baselines' lattice", contenders, 5)
    posterior = model.using("all").posterior
    scores = {OURS: full.probabilities[0]} | {
        name: posterior.probabilities(pool([special.softmax(values, 1)[None]], model.ensemble.pooling))[0]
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
