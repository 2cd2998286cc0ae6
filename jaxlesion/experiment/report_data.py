"""The arrays behind the report's curves and pictures."""

import jax
import numpy as np

from jaxlesion.backbones.classifier import Classifier
from jaxlesion.backbones.explain import activation_maps
from jaxlesion.data.masks import read_mask, resized
from jaxlesion.experiment.subset import Subset
from jaxlesion.localization import localizer
from jaxlesion.methods import SHIFTING
from jaxlesion.model.prediction import Prediction
from jaxlesion.runtime.tensors import Arrays, fingerprint

_MISTAKES, _LOCATED = 8, 3


def gather(test: Subset, predicted: Prediction) -> Arrays:
    """Pictures are made for the first split alone, and kept in the workdir."""
    found: Arrays = {"labels": test.labels, "probabilities": predicted.probabilities}
    model, report = test.model, test.config.report
    if report.enabled and report.images and not test.fold.number:
        found["mistakes"] = _mistakes(test, predicted.probabilities)
        if SHIFTING in model.folds[0].heads and model.ensemble.mode != "none":
            found["lattice"] = _lattice(test, predicted.probabilities)
        if model.localization:
            found["localization"] = _localization(test)
    return {name: own for name, own in found.items() if len(own)}


def _names(test: Subset, rows: np.ndarray) -> np.ndarray:
    return test.fold.catalog.rows["image"].to_numpy(str)[rows]


def _mistakes(test: Subset, probabilities: np.ndarray) -> Arrays:
    """The surest ones, and the mean map for the decided class of the members that give maps."""
    model, decided, sureness = test.model, probabilities.argmax(1), probabilities.max(1)
    wrong = np.flatnonzero(decided != test.labels)
    wrong = wrong[np.argsort(-sureness[wrong], kind="stable")][:_MISTAKES]
    members = {
        name: own
        for name, own in model.members.items()
        if own.backbone.explains and test.config.train[own.network].epochs
    }
    if not (len(wrong) and members):
        return {}

    def explained() -> Arrays:
        padded, heat = wrong[np.arange(_MISTAKES) % len(wrong)], []
        seen = test.applied(test.rows[padded])
        pixels = seen.inputs(next(iter(members)))
        for name, member in members.items():
            classifier, variables = (
                Classifier(member.backbone, len(model.classes)),
                model.folds[0].weights.members[name],
            )
            coarse = np.asarray(activation_maps(classifier, variables, seen.inputs(name), decided[padded]))
            maps = np.stack([resized(own, pixels.shape[1:3]) for own in coarse])
            heat.append(maps.clip(0) / np.maximum(maps.max((1, 2), keepdims=True), 1e-12))
        return {"pixels": pixels[: len(wrong)], "maps": np.mean(heat, 0)[: len(wrong)]}

    return test.cached(
        "mistakes", {"rows": wrong.tolist(), "decided": decided[wrong].tolist()}, explained
    ) | {
        "image": _names(test, test.rows[wrong]),
        "truth": test.labels[wrong],
        "decided": decided[wrong],
        "probability": sureness[wrong],
    }


def _lattice(test: Subset, probabilities: np.ndarray) -> Arrays:
    """Of the closest call, since the lattice of an easy image has one colour."""
    model, closest = test.model.using(method=SHIFTING), int(np.diff(np.sort(probabilities)[:, -2:]).argmin())

    def scored() -> Arrays:
        seen, offsets = test.applied(test.rows[[closest]]), model.ensemble.offsets
        score = seen.scorer()
        outputs = [score(member, np.zeros(1, int), offsets)[0] for member in range(len(model.members))]
        return {
            "pixels": seen.inputs(next(iter(model.members)))[0],
            "offsets": offsets,
            "outputs": np.stack(outputs),
        }

    found = test.cached("one-lattice", {"row": closest, "shifting": model.ensemble.save()}, scored)
    return found | {
        "decided": (found["outputs"] * model.posterior.weights("accuracy")).argmax(-1),
        "members": list(model.members),
        "image": _names(test, test.rows[closest]),
        "truth": test.labels[closest],
    }


def _localization(test: Subset) -> Arrays:
    own, variables, masks = (
        test.model.require_localizer(),
        test.model.folds[0].weights.localizer,
        test.fold.masks,
    )
    rows, side = test.rows[np.linspace(0, len(test.rows) - 1, _LOCATED).astype(int)], (localizer.SIDE,) * 2

    def located() -> Arrays:
        pixels = test.fold.images[test.model.size][rows]
        steps = localizer.steps(own.localizer, variables, pixels)
        truth = [
            resized(read_mask(masks.files[row]), side) if row in masks.files else np.zeros(side)
            for row in rows
        ]
        boxes = jax.jit(localizer.decide, static_argnums=0)(own.localizer, pixels, steps).boxes
        return {"pixels": pixels, "steps": dict(steps), "boxes": boxes, "truth": np.stack(truth)}

    settings = {
        "localization": own.settings,
        "localizer": fingerprint(variables),
        "masks": masks.fingerprint(rows),
    }
    return test.cached("steps", settings, located) | {"image": _names(test, rows)}
