"""Paper B's experiments on one split: each step taken out, the controls, other classifiers, repeats."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, cast

import numpy as np

from jaxlesion.evaluation.intervals import evaluate
from jaxlesion.experiment import calibration
from jaxlesion.experiment.comparison import compared, spread
from jaxlesion.experiment.subset import Subset
from jaxlesion.methods import WHALE
from jaxlesion.methods.whale import Steps, WhaleHead, scores_of
from jaxlesion.posterior.probabilities import RULES
from jaxlesion.runtime.progress import bar
from jaxlesion.runtime.tensors import Arrays

# Repeated searches are stored this many at a time, so that a stopped run loses little.
_SEARCHES_STORED = 10


@dataclasses.dataclass(frozen=True, eq=False)
class WhaleAblation:
    """`test` has a model with the whale method's head."""

    test: Subset

    def summary(self) -> dict[str, Any]:
        """How fusion filled its slots, and what each search reached on the validation rows."""
        first, *retried, unpaired = self._steps.fusion.filled.tolist()
        searches = {
            name: {
                "kept": int(found["mask"].sum()),
                "fitness": float(found["fitness"][0]),
                "error": float(found["error"][0]),
                "history": {"fitness": found["history"][0].tolist(), "kept": found["kept"][0].tolist()},
            }
            for name, found in self._searches.items()
        }
        slots = {"paired": first, "retried": retried, "unpaired": unpaired}
        return {
            "features": len(self._mask),
            "slots": slots,
            "l2": self._steps.classifiers(WHALE, self._mask[None])["l2"].item(),
            "searches": searches,
        }

    def variants(self, subset: Subset) -> dict[str, np.ndarray]:
        """The outputs of a softmax on each network alone, on all of them, and on the controls' subsets."""
        steps, features = self._steps, self._steps.features(subset)
        names = [f"{name}_softmax" for name in steps.extractors]
        owner = np.repeat(np.arange(len(names)), [block.shape[1] for block in features])
        joined = {name: owner == number for number, name in enumerate(names)}
        if len(names) > 1:
            joined["concatenation"] = owner >= 0
        fused = {"fusion": np.ones_like(self._mask)}
        if steps.config.whale.controls:
            fused["random_subset"] = np.random.RandomState(steps.seed).permutation(self._mask)
            fused |= {name: found["mask"][0] for name, found in self._searches.items() if name != WHALE}
        tables: dict[str, tuple[dict[str, np.ndarray], Callable]] = {
            "joined": (joined, lambda rows: np.hstack(steps.features(rows))),
            "absolute": (
                {"absolute_values": owner >= 0},
                lambda rows: np.abs(np.hstack(steps.features(rows))),
            ),
            "fused": (fused, steps.fused),
        }
        results: dict[str, np.ndarray] = {}
        for name, (masks, table) in tables.items():
            fitted = steps.classifiers(name, np.stack(list(masks.values())), table)
            results.update(zip(masks, scores_of(fitted, table(subset)), strict=True))
        return results

    def classifiers(self, own: np.ndarray) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """The results and scores of the paper's other classifiers, beside our `own` probabilities."""
        # scikit-learn is slow to import, which most runs are spared.
        from jaxlesion.selection.classifiers import CLASSIFIERS, classify

        test, steps, mask, rule = self.test, self._steps, self._mask, self.test.model.decision.rule

        def run(name: str) -> Arrays:
            training, rows = (
                (steps.fused(steps.train)[:, mask], steps.train.labels),
                steps.fused(test)[:, mask],
            )
            with bar(f"classifier {name}", 1, unit="fit") as progress:
                scores, seconds = classify(name, steps.seed, training, rows, balanced=steps.balanced)
                progress.update()
            return {"scores": scores, "seconds": seconds}

        settings = {
            "kept": np.flatnonzero(mask).tolist(),
            "balanced": steps.balanced,
            "seed": steps.seed,
        }
        found = {
            f"{WHALE}_{name}": steps.cached(f"classifier-{name}", settings, functools.partial(run, name))
            for name in CLASSIFIERS
        }
        timed = {WHALE: steps.classifiers(WHALE, mask[None]), **found}
        others = {name: each["scores"] for name, each in found.items()}
        scores, resamples = (
            {WHALE: test.model.posterior.scores(own, rule)} | others,
            test.config.evaluate.resamples,
        )
        results = evaluate(
            test.labels, scores, test.groups, test.model.classes, against=WHALE, resamples=resamples
        )
        for name, result in results.items():
            result.update(
                decision=RULES[rule] if name == WHALE else "largest score",
                seconds=float(timed[name]["seconds"]),
            )
        return results, others

    def repeats(self) -> dict[str, Any]:
        """The spread of the test metrics, the fitness and the features kept. Search 0 is the model's."""
        steps, count, parts = self._steps, self.test.config.whale.repeats, [self._searches[WHALE]]
        for start in range(1, count, _SEARCHES_STORED):
            numbers = range(start, min(start + _SEARCHES_STORED, count))
            parts.append(steps.searches(f"repeats-from-{start}", steps.search, numbers))
        masks, fitnesses = (np.concatenate([part[name] for part in parts]) for name in ("mask", "fitness"))
        fitted = steps.classifiers("repeats", masks)

        def each(subset: Subset) -> dict[str, np.ndarray]:
            return {str(n): own for n, own in enumerate(scores_of(fitted, steps.fused(subset)))}

        results = compared(self.test, calibration.probabilities(self.test, each, WHALE), resamples=0)
        searches = [
            result | {"kept": int(mask.sum()), "fitness": float(fitness)}
            for result, mask, fitness in zip(results.values(), masks, fitnesses, strict=True)
        ]
        return {"searches": count, "spread": spread(searches) | spread(searches, ("kept", "fitness"))}

    @functools.cached_property
    def _steps(self) -> Steps:
        return Steps(self.test.on("train"), self.test.on("validation"), self.test.config)

    @property
    def _mask(self) -> np.ndarray:
        return cast(WhaleHead, self.test.model.folds[0].heads[WHALE]).mask

    @functools.cached_property
    def _searches(self) -> dict[str, Arrays]:
        each = {WHALE: (search := self._steps.search)}
        if self.test.config.whale.controls:
            each["random_search"] = dataclasses.replace(search, method="random")
            if search.gate:
                each["whale_no_gate"] = dataclasses.replace(search, gate=False)
        return {name: self._steps.searches(name, own) for name, own in each.items()}
