"""The arrays behind the report's curves and pictures."""

import dataclasses

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlesion.data.masks import read_mask, resized
from jaxlesion.localization import localizer
from jaxlesion.models.explain import activation_maps
from jaxlesion.models.network import Network
from jaxlesion.models.zoo import ARCHITECTURES
from jaxlesion.pipeline.prediction import Prediction
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.pipeline.workdir import Arrays

_MISTAKES, _LOCATED = 8, 3


def gather(config: ConfigDict, test: Scoring, predicted: Prediction) -> Arrays:
    """Pictures are made for the first split alone, and kept in the workdir."""
    found: Arrays = {"labels": test.labels, "probabilities": predicted.probabilities}
    if not (config.report.enabled and config.report.images) or test.fold.number:
        return found
    model, decided = test.model, predicted.probabilities.argmax(1)
    names = test.fold.catalog.rows["image"].to_numpy(str)
    sureness = predicted.probabilities[np.arange(len(decided)), decided]
    wrong = np.flatnonzero(decided != test.labels)
    wrong = wrong[np.argsort(-sureness[wrong], kind="stable")][:_MISTAKES]
    if len(wrong):
        rows, stamp = test.rows[wrong], {"rows": wrong.tolist(), "decided": decided[wrong].tolist()}
        found["mistakes"] = test.cached("mistakes", stamp, lambda: _explained(test, rows, decided[wrong])) | {
            "image": names[rows],
            "truth": test.labels[wrong],
            "decided": decided[wrong],
            "probability": sureness[wrong],
        }
    if model.shifting.mode != "none":
        # The closest call, since the lattice of an easy image has one colour.
        closest = int(np.diff(np.sort(predicted.probabilities)[:, -2:]).argmin())
        row, stamp = test.rows[closest], {"row": closest, "shifting": dataclasses.asdict(model.shifting)}
        lattice = test.cached("one-lattice", stamp, lambda: _lattice(test, row))
        found["lattice"] = lattice | {
            "decided": (
                lattice["outputs"] * model.using(method="shifting").posterior.weights("accuracy")
            ).argmax(-1),
            "members": list(model.networks),
            "image": names[row],
            "truth": test.labels[closest],
        }
    if model.localization:
        rows = test.rows[np.linspace(0, len(test.rows) - 1, _LOCATED).astype(int)]
        stamp = model.localization.stamp(model.folds[0].localizer) | {
            "masks": test.fold.masks.fingerprint(rows)
        }
        found["localization"] = test.cached("steps", stamp, lambda: _steps(test, rows)) | {
            "image": names[rows]
        }
    return found


def _explained(test: Scoring, rows: np.ndarray, decided: np.ndarray) -> Arrays:
    """What the members see, and the mean of their maps for the decided class, each scaled to at most 1."""
    model, padded = test.model, np.arange(_MISTAKES) % len(rows)
    (pixels,), heat = model.inputs(test.block(rows[padded])), []
    for name, network in model.networks.items():
        member = Network(ARCHITECTURES[network], len(model.classes)), model.folds[0].members[name]
        maps = np.stack(
            [
                resized(m, (model.size,) * 2)
                for m in np.asarray(activation_maps(*member, pixels, decided[padded]))
            ]
        )
        heat.append(maps.clip(0) / np.maximum(maps.max((1, 2), keepdims=True), 1e-12))
    return {"pixels": pixels[: len(rows)], "maps": np.mean(heat, 0)[: len(rows)]}


def _lattice(test: Scoring, row: int) -> Arrays:
    model, block = test.model.using("adaptive"), test.block(np.array([row]))
    score, offsets = model.scorer(block), model.shifting.offsets
    outputs = [score(member, np.zeros(1, int), offsets)[0] for member in range(len(model.networks))]
    return {"pixels": model.inputs(block)[0][0], "offsets": offsets, "outputs": np.stack(outputs)}


def _steps(test: Scoring, rows: np.ndarray) -> Arrays:
    own, masks, pixels = test.model.require_localizer().localizer, test.fold.masks.files, test.block(rows)[0]
    steps = localizer.steps(own, test.model.folds[0].localizer, pixels)
    side = (localizer.SIDE,) * 2
    truth = [resized(read_mask(masks[row]), side) if row in masks else np.zeros(side) for row in rows]
    boxes = jax.jit(localizer.decide, static_argnums=0)(own, pixels, steps).boxes
    return {"pixels": pixels, "steps": dict(steps), "boxes": boxes, "truth": np.stack(truth)}
