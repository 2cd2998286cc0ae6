"""The arrays behind the report's curves and pictures."""

from collections.abc import Callable

import jax
import numpy as np

from jaxlesion.data.masks import read_mask, resized
from jaxlesion.experiment.subset import Subset
from jaxlesion.localization import localizer
from jaxlesion.methods import SHIFTING, WHALE
from jaxlesion.model.prediction import Prediction
from jaxlesion.runtime.tensors import Arrays, fingerprint

_MISTAKES, _EXAMPLES, _LOCATED = 8, 8, 3


def gather(test: Subset, predicted: Prediction) -> Arrays:
    """Pictures are made for the first split alone, and kept in the workdir."""
    found: Arrays = {"labels": test.labels, "probabilities": predicted.probabilities}
    model, report = test.model, test.config.report

    def heat_maps(wrong: np.ndarray, decided: np.ndarray) -> Arrays:
        def compute() -> Arrays:
            pixels, maps = test.applied(test.rows[wrong]).heat_maps(decided)
            return {"pixels": pixels, "maps": maps}

        return test.cached("mistakes", {"rows": wrong.tolist(), "decided": decided.tolist()}, compute)

    if report.enabled and report.images and not test.fold.number:
        if model.explaining:
            found["mistakes"] = mistakes(
                _names(test, test.rows), test.labels, predicted.probabilities, heat_maps
            )
        if SHIFTING in model.folds[0].heads and model.ensemble.mode != "none":
            found["lattice"] = _lattice(test, predicted.probabilities)
        if WHALE in model.folds[0].heads:
            found["examples"] = _examples(test, predicted.probabilities)
        if model.localization:
            found["localization"] = _localization(test)
    return {name: own for name, own in found.items() if len(own)}


def _names(test: Subset, rows: np.ndarray) -> np.ndarray:
    return test.fold.catalog.rows["image"].to_numpy(str)[rows]


def mistakes(
    images: np.ndarray,
    labels: np.ndarray,
    probabilities: np.ndarray,
    heat_maps: Callable[[np.ndarray, np.ndarray], Arrays],
) -> Arrays:
    """The surest ones. `heat_maps` gives the `pixels` and `maps` of some rows, for their decided classes."""
    decided, sureness = probabilities.argmax(1), probabilities.max(1)
    wrong = np.flatnonzero(decided != labels)
    wrong = wrong[np.argsort(-sureness[wrong], kind="stable")][:_MISTAKES]
    columns = {"image": images, "truth": labels, "decided": decided, "probability": sureness}
    if not len(wrong):
        return {}
    return heat_maps(wrong, decided[wrong]) | {name: own[wrong] for name, own in columns.items()}


def _examples(test: Subset, probabilities: np.ndarray) -> Arrays:
    chosen = np.unique(test.labels, return_index=True)[1][:_EXAMPLES]
    return {
        "pixels": test.applied(test.rows[chosen]).inputs(next(iter(test.model.members))),
        "image": _names(test, test.rows[chosen]),
        "truth": test.labels[chosen],
        "decided": probabilities[chosen].argmax(1),
        "probability": probabilities[chosen].max(1),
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
        "owners": model.ensemble.owners,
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
