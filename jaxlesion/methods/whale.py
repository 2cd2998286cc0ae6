"""Paper B's method: fuses the members' features, searches for a subset, and fits its classifier."""

import dataclasses
import functools
import hashlib
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import jax
import numpy as np

from jaxlesion.config.schema import Config
from jaxlesion.methods.head import Head, Members, Rows
from jaxlesion.runtime import mesh
from jaxlesion.runtime.progress import bar
from jaxlesion.runtime.tensors import Arrays
from jaxlesion.selection.fusion import Fusion, fit_fusion, fuse
from jaxlesion.selection.softmax import PENALTIES, Softmax, probabilities, tuned_softmax
from jaxlesion.selection.subsets import Search, select

# More rows than this would sharpen no correlation, and fusion holds several copies of them.
_FUSION_ROWS = 20_000
# Raise this with any change to what the gate keeps.
_GATE_VERSION = 2


@dataclasses.dataclass(frozen=True, eq=False)
class WhaleHead(Head):
    """The features of the `extractors` are fused, and `mask` is the subset that the search kept."""

    extractors: list[str]
    fusion: Fusion
    mask: np.ndarray
    classifier: Softmax

    @classmethod
    def fit(cls, train: Rows, validation: Rows, config: Config) -> Self:
        steps = Steps(train, validation, config)
        masks = steps.searches("whale", steps.search)["mask"]
        fitted = steps.classifiers("whale", masks)
        return cls(steps.extractors, steps.fusion, masks[0], Softmax(fitted["weights"][0], fitted["bias"][0]))

    def scores(self, members: Members) -> Any:
        return probabilities(self.classifier, fuse(self.fusion, list(map(members.features, self.extractors))))

    def validation_scores(self, train: Rows, validation: Rows, config: Config) -> np.ndarray:
        """Each row's come from a search that never saw its lesion."""
        steps = Steps(train, validation, config)
        folds = validation.folds(config.whale.cross_folds)
        numbers = range(folds.max() + 1)
        counted = folds != np.array(numbers)[:, None]
        masks = steps.searches("cross", steps.search, numbers, counted)["mask"]
        each = scores_of(steps.classifiers("cross", masks, counted=counted), steps.fused(validation))
        return each[folds, np.arange(len(folds))]

    def save(self) -> dict[str, Any]:
        return super().save() | {"fusion": self.fusion._asdict(), "classifier": self.classifier._asdict()}

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        return cls(
            saved["extractors"], Fusion(**saved["fusion"]), saved["mask"], Softmax(**saved["classifier"])
        )


@dataclasses.dataclass(frozen=True, eq=False)
class Steps:
    """The method's steps, each kept in the workdir. They fit on `train`, and search on `validation`."""

    train: Rows
    validation: Rows
    config: Config

    @property
    def extractors(self) -> list[str]:
        wanted = self.config.whale.extractors or self.config.members
        return [name for name, network in self.train.networks.items() if network in wanted]

    @property
    def balanced(self) -> bool:
        return self.config.evaluate.rule == "balanced_accuracy"

    @functools.cached_property
    def search(self) -> Search:
        """With the penalty that suits all of the fused features."""
        whale = self.config.whale
        l2 = whale.l2 or self.classifiers("all", np.ones((1, len(self.fusion.bias)), bool))["l2"].item()
        return Search(
            whale.whales, whale.iterations, whale.switch, whale.gate, self.balanced, l2, whale.smoothing
        )

    @property
    def seed(self) -> int:
        return self.train.seed("whale")

    @functools.cached_property
    def fusion(self) -> Fusion:
        def fit() -> Arrays:
            whale, features = self.config.whale, self.features(self.train)
            if len(features[0]) > _FUSION_ROWS:
                rows = np.random.RandomState(self.seed).permutation(len(features[0]))[:_FUSION_ROWS]
                features = [own[rows] for own in features]
            return fit_fusion(features, threshold=whale.correlation, retries=whale.retries)._asdict()

        return Fusion(**self.cached("fusion", {}, fit))

    def features(self, members: Members) -> list[np.ndarray]:
        return list(map(members.features, self.extractors))

    def fused(self, members: Members) -> np.ndarray:
        return fuse(self.fusion, self.features(members))

    def searches(
        self, name: str, search: Search, numbers: range = range(1), counted: np.ndarray | None = None
    ) -> Arrays:
        """What `select` gives. A search's number gives its key, whatever its settings."""

        def run() -> Arrays:
            keys = jax.vmap(functools.partial(jax.random.fold_in, jax.random.key(self.seed)))(
                np.array(numbers)
            )
            train, validation = ((self.fused(rows), rows.labels) for rows in (self.train, self.validation))
            with bar(f"search, {name}", len(numbers), unit="search") as progress:
                sharding = mesh.shardings()[0] if jax.device_count() > 1 else None
                found = select(
                    keys, train, validation, len(self.train.prior), search, counted, sharding=sharding
                )
                progress.update(len(numbers))
            return found._asdict()

        settings = {"search": dataclasses.asdict(search), "seed": self.seed, "numbers": list(numbers)}
        return self.cached(
            f"search-{name}", settings | {"counted": _digest(counted), "gate": _GATE_VERSION}, run
        )

    def classifiers(
        self,
        name: str,
        masks: np.ndarray,
        features: Callable[[Members], np.ndarray] | None = None,
        counted: np.ndarray | None = None,
    ) -> Arrays:
        """`weights`, `bias` and `l2` for each of `masks` over the `features`, by default the fused."""
        train, penalties = self.train, (self.config.whale.l2,) if self.config.whale.l2 else PENALTIES

        def fit() -> Arrays:
            parts = [((features or self.fused)(rows), rows.labels) for rows in (train, self.validation)]
            start = time.perf_counter()
            fitted, l2 = tuned_softmax(
                parts[0],
                parts[1],
                len(train.prior),
                masks,
                balanced=self.balanced,
                penalties=penalties,
                counted=counted,
            )
            return fitted._asdict() | {"l2": l2, "seconds": time.perf_counter() - start}

        settings = {
            "masks": _digest(masks),
            "counted": _digest(counted),
            "l2": penalties,
            "balanced": self.balanced,
        }
        fitted = self.cached(f"softmax-{name}", settings, fit)
        change = np.log(train.prior / (1.0 if self.balanced else train.prevalence))
        return fitted | {"bias": fitted["bias"] + change.astype(np.float32)}

    def cached(self, name: str, settings: Mapping[str, Any], compute: Callable[[], Arrays]) -> Arrays:
        whale = self.config.whale
        fusion = {"extractors": self.extractors, "fusion": (whale.correlation, whale.retries)}
        return self.train.cached(name, {**fusion, **settings}, compute)


def _digest(flags: np.ndarray | None) -> str | None:
    return None if flags is None else hashlib.sha256(flags.tobytes()).hexdigest()


def scores_of(classifiers: Arrays, features: np.ndarray) -> np.ndarray:
    """`[P, N, K]`."""
    return np.asarray(
        probabilities(Softmax(classifiers["weights"], classifiers["bias"]), features), np.float64
    )
