"""Paper B's experiments on one split: each step taken out, the controls, other classifiers, repeats."""

import dataclasses
import functools
from typing import Any

import numpy as np

from jaxlesion.pipeline import calibrating
from jaxlesion.pipeline.comparison import measured, spread
from jaxlesion.pipeline.model import WHALE
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.pipeline.selecting import Selecting, outputs
from jaxlesion.pipeline.workdir import Arrays
from jaxlesion.runtime.progress import bar
from jaxlesion.selection.subsets import Search


def _searches(selecting: Selecting) -> dict[str, Arrays]:
    search = selecting.search
    each: dict[str, Search] = {WHALE: search}
    if selecting.config.whale.controls:
        each["random_search"] = dataclasses.replace(search, method="random")
        if search.gate:
            each["whale_no_gate"] = dataclasses.replace(search, gate=False)
    return {name: selecting.searches(name, own) for name, own in each.items()}


def summary(selecting: Selecting) -> dict[str, Any]:
    """How fusion filled its slots, and what each search reached on the validation rows."""
    first, *retried, unpaired = selecting.fusion.filled.tolist()
    searches = {
        name: {
            "kept": int(found["mask"].sum()),
            "fitness": float(found["fitness"][0]),
            "error": float(found["error"][0]),
            "history": {"fitness": found["history"][0].tolist(), "kept": found["kept"][0].tolist()},
        }
        for name, found in _searches(selecting).items()
    }
    slots = {"paired": first, "retried": retried, "unpaired": unpaired}
    return {"features": len(selecting.head.mask), "slots": slots, "searches": searches}


def steps(selecting: Selecting, scoring: Scoring) -> dict[str, np.ndarray]:
    """The outputs of a softmax on each network alone, on all of them, and on the controls' subsets."""
    training, features = selecting.scoring.on("train").features(), scoring.features()
    names = [f"{name}_softmax" for name in selecting.scoring.model.extractors]
    owner = np.repeat(np.arange(len(names)), [block.shape[1] for block in features])
    joined = {name: owner == number for number, name in enumerate(names)}
    if len(names) > 1:
        joined["concatenation"] = owner >= 0
    mask = selecting.head.mask
    fused = {"fusion": np.ones_like(mask)}
    if selecting.config.whale.controls:
        fused["random_subset"] = np.random.RandomState(selecting.seed).permutation(mask)
        fused |= {name: found["mask"][0] for name, found in _searches(selecting).items() if name != WHALE}
    on_joined = selecting.classifiers("joined", np.stack(list(joined.values())), np.hstack(training))
    on_fused = selecting.classifiers("fused", np.stack(list(fused.values())))
    results = [*outputs(on_joined, np.hstack(features)), *outputs(on_fused, selecting.fused(scoring.part)[0])]
    return dict(zip([*joined, *fused], results, strict=True))


def classifiers(selecting: Selecting) -> tuple[dict[str, np.ndarray], dict[str, float]]:
    """Each other classifier's test decision scores on the kept features, and its seconds to fit and score."""
    # scikit-learn is slow to import, which a run with paper A alone is spared.
    from jaxlesion.selection.classifiers import CLASSIFIERS, classify

    mask, balanced = selecting.head.mask, selecting.search.balanced

    def run(name: str) -> Arrays:
        (rows, labels), (test, _) = selecting.fused("train"), selecting.fused("test")
        with bar(f"classifier {name}", 1, unit="fit") as progress:
            scores, seconds = classify(
                name, selecting.seed, (rows[:, mask], labels), test[:, mask], balanced=balanced
            )
            progress.update()
        return {"scores": scores, "seconds": seconds}

    stamp = {"kept": np.flatnonzero(mask).tolist(), "balanced": balanced, "seed": selecting.seed}
    found = {
        f"{WHALE}_{name}": selecting.cached(f"classifier-{name}", stamp, functools.partial(run, name))
        for name in CLASSIFIERS
    }
    timed = {WHALE: selecting.classifiers(WHALE, mask[None]), **found}
    seconds = {name: float(own["seconds"]) for name, own in timed.items()}
    return {name: own["scores"] for name, own in found.items()}, seconds


def repeats(selecting: Selecting, test: Scoring, count: int) -> dict[str, Any]:
    """The spread of the test measures, the fitness and the features kept, over searches with other keys."""
    found = selecting.repeats(count)
    fitted = selecting.classifiers("repeats", found["mask"])

    def each(scoring: Scoring) -> dict[str, np.ndarray]:
        return {str(n): own for n, own in enumerate(outputs(fitted, selecting.fused(scoring.part)[0]))}

    probabilities = calibrating.probabilities(selecting.config, test, each, whale=True)
    results = measured(test, probabilities, test.model.decision.rule, resamples=0).values()
    searches = [
        result | {"kept": int(mask.sum()), "fitness": float(fitness)}
        for result, mask, fitness in zip(results, found["mask"], found["fitness"], strict=True)
    ]
    return {"searches": count, "spread": spread(searches) | spread(searches, ("kept", "fitness"))}
