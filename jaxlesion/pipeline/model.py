"""The fitted model: everything from pixels to a decision."""

import dataclasses
import functools
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image

from jaxlesion.data.images import Picture, decode, opened, upright_size
from jaxlesion.data.intake.columns import Named
from jaxlesion.data.intake.details import given_details
from jaxlesion.data.masks import to_mask
from jaxlesion.data.signatures import among, signatures
from jaxlesion.errors import InputError
from jaxlesion.models.network import Variables
from jaxlesion.pipeline.head import Head
from jaxlesion.pipeline.lesions import Localization, crops, decoded_sizes
from jaxlesion.pipeline.prediction import Prediction, joined
from jaxlesion.pipeline.scorer import BLOCK_IMAGES, network_features, network_scorer, network_textures
from jaxlesion.pipeline.settings import METHODS, SHIFT_MODES
from jaxlesion.pipeline.shifts import Shifting, unshifted
from jaxlesion.pipeline.tensors import fingerprint
from jaxlesion.pipeline.workdir import Arrays
from jaxlesion.posterior.calibration import borrowed
from jaxlesion.posterior.conformal import fewest_lesions
from jaxlesion.posterior.decision import Decision
from jaxlesion.posterior.odds import Odds
from jaxlesion.posterior.ood import Familiar, contrast
from jaxlesion.posterior.probabilities import Posterior
from jaxlesion.runtime import mesh
from jaxlesion.shifting.ensemble import Scorer

WHALE = "whale"
# Ends the name of a method or a calibration that takes age, sex and site.
WITH_DETAILS = "_with_details"
# About this many views are scored between two updates of a progress bar.
_BLOCK_VIEWS = 8192

# The same images at each of a model's `sizes`, uint8 `[n, size, size, 3]`.
Block = tuple[np.ndarray, ...]


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """What was fitted on one split, and which of `METHODS` was chosen there.

    `posteriors` is by `Model.modes`. `trained` holds the training images' signatures.
    """

    members: dict[str, Variables]
    localizer: Variables = dataclasses.field(default_factory=dict)
    head: Head | None = None
    method: str = "shifting"
    posteriors: dict[str, Posterior] = dataclasses.field(default_factory=dict)
    familiar: Familiar | None = None
    trained: np.ndarray | None = None
    odds: Odds | None = None

    @functools.cached_property
    def members_fingerprint(self) -> str:
        return fingerprint(self.members)


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """Trained networks with their preprocessing, both papers' methods and the decision rule.

    Attributes:
        classes: the K names, in the order of every array's last axis.
        columns: the classes of an ISIC submission, which may be more.
        size: images are resized to this many pixels square.
        licence: the terms of the training data.
        networks: each member's architecture, by the member's name.
        extractors: the members whose features are fused.
        folds: one for each split. Their outputs are averaged.
        named: the names that the run's config gave to a table's columns.
        informed: whether it is given age, sex and site.
    """

    classes: tuple[str, ...]
    columns: tuple[str, ...]
    size: int
    licence: str
    networks: dict[str, str]
    extractors: tuple[str, ...]
    localization: Localization | None
    shifting: Shifting
    decision: Decision
    folds: tuple[Fitted, ...] = dataclasses.field(repr=False)
    named: Named = dataclasses.field(default_factory=dict, repr=False)
    informed: bool = False

    def predict(
        self, images: Any, *, shifts: str | None = None, method: str | None = None, details: Any = None
    ) -> Prediction:
        """Classifies one image or several, each a path, a PIL image or a uint8 array.

        `method` is "shifting" or "whale", and `shifts` is "adaptive", "all" or "none". Both default to what
        the run used, except that naming `shifts` asks for the shift ensemble. `details` has a row for each
        image, with any of `age`, `sex` and `site`.
        """
        model, images = self.using(shifts, method), _listed(images)
        blocks = (stack(list(map(self.decode, b))) for b in _blocks(images, model.block_size))
        if details is None:
            return model.predict_blocks(blocks)
        table = given_details(details, len(images), self.named)
        return model.with_details().predict_blocks(blocks, lambda rows: table.iloc[rows])

    def segment(self, images: Any) -> list[np.ndarray]:
        """A bool `[H, W]` mask at each image's own size. It is all True where no lesion was found."""
        self.require_localizer()
        masks = []
        for block in _blocks(_listed(images), BLOCK_IMAGES):
            fields = self.fields(np.stack([decode(image, self.size) for image in block]))
            for image, field in zip(block, fields, strict=True):
                with opened(image) as picture:
                    masks.append(to_mask(field, upright_size(picture)))
        return masks

    def using(self, shifts: str | None = None, method: str | None = None) -> "Model":
        """The same model, with another way of shifting or another method."""
        for name, value, choices in (("shifts", shifts, SHIFT_MODES), ("method", method, METHODS)):
            if value not in (None, *choices):
                raise InputError(f"{name} is {value!r}. It must be one of {', '.join(choices)}.")
        if method == WHALE and not self.folds[0].head:
            raise InputError("This model has no whale method. Repeat its run with --config.whale.enabled.")
        if method == WHALE and shifts not in (None, "none"):
            raise InputError(f"The whale method uses no shifts. Ask for it or for {shifts} shifts, not both.")
        if not (shifts or method):
            return self
        return dataclasses.replace(
            self,
            shifting=dataclasses.replace(self.shifting, mode=shifts or self.shifting.mode),
            folds=tuple(dataclasses.replace(f, method=method or "shifting") for f in self._on_device),
        )

    def with_details(self) -> "Model":
        if not all(fold.odds for fold in self.folds):
            raise InputError(
                "This model takes no age, sex or site. Its training data must give some, "
                "and config.evaluate.details must be above 0."
            )
        return dataclasses.replace(self, informed=True)

    def weigh(self, pooled: np.ndarray, details: pd.DataFrame) -> np.ndarray:
        """The pooled outputs `[N, K]`, times what age, sex and site say of each class."""
        each = [fold.odds.evidence(details, len(self.classes)) for fold in self.folds if fold.odds]
        return pooled * np.exp(np.mean(each, 0))

    def decode(self, image: Picture) -> Block:
        return tuple(decode(image, size) for size in self.sizes)

    def predict_blocks(
        self, blocks: Iterable[Block], details: Callable[[slice], pd.DataFrame] | None = None
    ) -> Prediction:
        """`predict` for decoded images, at most `block_size` at a time. `details` gives theirs by place."""
        results, done = [], 0
        for block in blocks:
            outputs, rows = self._outputs(block), slice(done, done := done + len(block[0]))
            if details:
                outputs["pooled"] = self.weigh(outputs["pooled"], details(rows))
            results.append(
                self.conclude(outputs, self.textures(block), contrast(block[0]), signatures(block[0]))
            )
        return joined(results, self.classes)

    def judge(self, outputs: Arrays, textures: Sequence[Any], contrasts: Any) -> dict[str, Any]:
        """All that follows from `pool`, each split's textures and the contrast, in NumPy or JAX."""
        known = [
            (fold.familiar, own) for fold, own in zip(self.folds, textures, strict=True) if fold.familiar
        ]
        far: Any = sum(familiar.distances(own) for familiar, own in known) > len(known)
        unfamiliar = far | known[0][0].is_blank(contrasts)
        answers = self.posterior.answers(outputs["pooled"], unfamiliar, self.decision.rule)
        agreeing = outputs["votes"][np.arange(len(unfamiliar)), answers["label"]]
        return answers | {"disagreement": 1 - agreeing, "shifts": outputs["shifts"]}

    def conclude(
        self, outputs: Arrays, textures: Sequence[np.ndarray], contrasts: np.ndarray, signed: np.ndarray
    ) -> Prediction:
        judged = self.judge(outputs, textures, contrasts)
        ranked = zip(np.argsort(-judged["probabilities"], 1, "stable").tolist(), judged["set"], strict=True)
        return Prediction(
            classes=self.classes,
            labels=tuple(self.classes[index] for index in judged["label"]),
            balanced_labels=tuple(self.classes[index] for index in judged["balanced_label"]),
            probabilities=judged["probabilities"],
            scores=judged["scores"],
            sets=tuple(tuple(self.classes[k] for k in order if kept[k]) for order, kept in ranked),
            over_threshold=judged.get("over_threshold"),
            disagreement=judged["disagreement"],
            shifts=judged["shifts"],
            unfamiliar=judged["unfamiliar"],
            trained_on=np.any([among(signed, f.trained) for f in self.folds if f.trained is not None], 0),
        )

    def pool(self, score: Scorer, images: int) -> Arrays:
        return self.shifting.pool(score, images, self.decision.weights, self.posterior.weights("accuracy"))

    def scorer(self, block: Block, *, whole_lattices: bool = False) -> Scorer:
        members = [
            (network, [f.members[name] for f in self._on_device]) for name, network in self.networks.items()
        ]
        share = whole_lattices or self.shifting.mode == "all"
        return network_scorer(members, len(self.classes), self.inputs(block), share=share)

    def textures(self, block: Block) -> list[np.ndarray]:
        """For each split, what its first member's early layers make of the whole images."""
        name, network = next(iter(self.networks.items()))
        return [network_textures(network, fold.members[name], block[0]) for fold in self._on_device]

    def features(self, block: Block) -> list[list[np.ndarray]]:
        """For each split and each of the `extractors`, `[n, D]`."""
        inputs = self.inputs(block)
        return [
            [
                network_features(self.networks[name], fold.members[name], inputs[n % len(inputs)])
                for name in self.extractors
            ]
            for n, fold in enumerate(self._on_device)
        ]

    def fields(self, pixels: np.ndarray) -> np.ndarray:
        """`[n, h, w]`, positive inside the lesion."""
        localization = self.require_localizer()
        return np.mean([localization.locate(f.localizer, pixels).field for f in self._on_device], 0)

    def require_localizer(self) -> Localization:
        if not self.localization:
            raise InputError("This model has no localizer. Repeat its run with --config.localize.enabled.")
        return self.localization

    @property
    def modes(self) -> list[str]:
        """What each split's outputs come from: a shift mode or `WHALE`, perhaps `WITH_DETAILS`."""
        ending = WITH_DETAILS * self.informed
        return [(WHALE if fold.method == WHALE else self.shifting.mode) + ending for fold in self.folds]

    @functools.cached_property
    def posterior(self) -> Posterior:
        """A shift mode that was not calibrated borrows from the run's own, and an average from its splits."""
        (first, *others), (mode, *_) = self.folds, self.modes
        if not first.posteriors:
            return self.decision.uncalibrated(whale=first.method == WHALE)
        if not others and mode in first.posteriors:
            return first.posteriors[mode]
        pairs = zip(self.folds, self.modes, strict=True)
        return borrowed([f.posteriors.get(own, next(iter(f.posteriors.values()))) for f, own in pairs])

    @property
    def caveat(self) -> str:
        """Where the sets have no guarantee or there is no threshold, and why. Empty if all is guaranteed."""
        posterior, (mode, *others), positive = self.posterior, self.modes, self.posterior.positive
        lacks = "" if positive is None else f", and there is no threshold for {self.classes[positive]}"
        if not sum(posterior.lesions):
            return f"The run had no calibration rows: nothing is calibrated, sets hold all classes{lacks}."
        if others:
            return f"An average of several splits is not calibrated: its sets have no guarantee{lacks}."
        if mode not in self.folds[0].posteriors:
            mode = mode.removesuffix(WITH_DETAILS)
            return (
                f"The shift mode {mode} was not calibrated, so its sets have no guarantee{lacks}. "
                f"Repeat the run with --config.confidence.modes={mode}."
            )
        few = [name for name, sure in zip(self.classes, posterior.guaranteed, strict=True) if not sure]
        caveats = (
            [f"Sets have no guarantee for {', '.join(few)}: too few calibration lesions."] if few else []
        )
        if positive is not None and posterior.positive_threshold is None:
            caveats.append(
                f"There is no threshold for {self.classes[positive]}: to guarantee a sensitivity of "
                f"{100 * posterior.sensitivity:g}% takes {fewest_lesions(posterior.sensitivity)} calibration "
                f"lesions, and it has too few ({posterior.lesions[positive]})."
            )
        return " ".join(caveats)

    @property
    def cropped(self) -> bool:
        return bool(self.localization and self.localization.crop)

    @property
    def sizes(self) -> tuple[int, ...]:
        return decoded_sizes(self.size, self.localization)

    @property
    def block_size(self) -> int:
        return block_size(len(self.shifting.offsets) if self.shifting.mode == "all" else 1)

    def inputs(self, block: Block) -> list[np.ndarray]:
        """What the members see: the whole images, or for each split its own localizer's crops."""
        if not self.cropped:
            return [block[0]]
        found = [self.require_localizer().locate(fold.localizer, block[0]) for fold in self._on_device]
        return [crops(block[-1], np.asarray(lesions.boxes), self.size) for lesions in found]

    def _outputs(self, block: Block) -> Arrays:
        """As `pool`, with the splits' mean outputs, each by its own method."""
        outputs, found = [], {}
        if model := self._by_method.get("shifting"):
            found = self.pool(model.scorer(block), len(block[0]))
            outputs += [found["pooled"]] * len(model.folds)
        if model := self._by_method.get(WHALE):
            pairs = zip(model.folds, model.features(block), strict=True)
            outputs += [fold.head.outputs(features) for fold, features in pairs if fold.head]
        pooled = np.mean(outputs, 0)
        return unshifted(pooled) | found | {"pooled": pooled}

    @functools.cached_property
    def _by_method(self) -> dict[str, "Model"]:
        chosen = {method: tuple(f for f in self._on_device if f.method == method) for method in METHODS}
        return {method: dataclasses.replace(self, folds=folds) for method, folds in chosen.items() if folds}

    @functools.cached_property
    def _on_device(self) -> list[Fitted]:
        place = functools.partial(mesh.replicated, local=True)
        return [
            dataclasses.replace(f, members=place(f.members), localizer=place(f.localizer)) for f in self.folds
        ]


def block_size(views: int) -> int:
    """How many images to score together, if each takes this many views."""
    return min(max(_BLOCK_VIEWS // views, 1), BLOCK_IMAGES)


def stack(images: list[Block]) -> Block:
    return tuple(map(np.stack, zip(*images, strict=True)))


def _listed(images: Any) -> list[Picture]:
    one_array = isinstance(images, np.ndarray) and images.ndim < 4
    return [images] if one_array or isinstance(images, str | os.PathLike | Image.Image) else list(images)


def _blocks(images: list[Picture], step: int) -> Iterator[list[Picture]]:
    return (images[start : start + step] for start in range(0, len(images), step))
