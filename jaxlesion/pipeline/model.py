"""The fitted model: everything from pixels to a decision."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np
from PIL import Image

from jaxlesion.data.images import Picture, decode, opened, upright_size
from jaxlesion.data.masks import to_mask
from jaxlesion.errors import InputError
from jaxlesion.evaluation.decision import Decision
from jaxlesion.models.network import Network, Variables
from jaxlesion.models.zoo import ARCHITECTURES
from jaxlesion.pipeline.head import Head
from jaxlesion.pipeline.lesions import Localization, crops, decoded_sizes
from jaxlesion.pipeline.scorer import BLOCK_IMAGES, network_features, network_scorer
from jaxlesion.pipeline.settings import METHODS, SHIFT_MODES
from jaxlesion.pipeline.tensors import fingerprint
from jaxlesion.shifting.adaptive import adaptive_shares
from jaxlesion.shifting.ensemble import Scorer, pooled_shares
from jaxlesion.shifting.offsets import lattice, partition

NO_SHIFT = np.zeros((1, 2), np.int32)
# About this many views are scored between two updates of a progress bar.
_BLOCK_VIEWS = 8192

# The same images at each of a model's `sizes`, uint8 `[n, size, size, 3]`.
Block = tuple[np.ndarray, ...]


@dataclasses.dataclass(frozen=True)
class Shifting:
    """The config's `shifting` section, and the seed of the partition."""

    mode: str
    shape: str
    rho: float
    stride: int
    pooling: str
    confidence: float
    seed: int

    @property
    def offsets(self) -> np.ndarray:
        return lattice(self.rho, self.stride, self.shape)

    def shares(self, members: int, draw: int = 0) -> list[np.ndarray]:
        """Each member's offsets. The model itself uses draw 0."""
        offsets = self.offsets
        return [offsets[share] for share in partition(self.seed, len(offsets), members, draw)]


@dataclasses.dataclass(frozen=True, eq=False)
class Fitted:
    """What was fitted on one split, and which of `METHODS` was chosen there."""

    members: dict[str, Variables]
    localizer: Variables = dataclasses.field(default_factory=dict)
    head: Head | None = None
    method: str = "shifting"

    @functools.cached_property
    def members_fingerprint(self) -> str:
        return fingerprint(self.members)


@dataclasses.dataclass(frozen=True)
class Prediction:
    """For N images: the decided class, `[N, K]` probabilities and decision scores, and the shifts used."""

    labels: tuple[str, ...]
    probabilities: np.ndarray
    scores: np.ndarray
    shifts: np.ndarray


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

    def predict(self, images: Any, *, shifts: str | None = None, method: str | None = None) -> Prediction:
        """Classifies one image or several, each a path, a PIL image or a uint8 array.

        `method` is "shifting" or "whale", and `shifts` is "adaptive", "all" or "none". Both default to what
        the run used, except that naming `shifts` asks for the shift ensemble.
        """
        model = self.using(shifts, method)
        return model.predict_blocks(
            stack(list(map(self.decode, b))) for b in _blocks(images, model.block_size)
        )

    def segment(self, images: Any) -> list[np.ndarray]:
        """A bool `[H, W]` mask at each image's own size. It is all True where no lesion was found."""
        self.require_localizer()
        masks = []
        for block in _blocks(images, BLOCK_IMAGES):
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
        if method == "whale" and not self.folds[0].head:
            raise InputError("This model has no whale method. Repeat its run with --config.whale.enabled.")
        if method == "whale" and shifts not in (None, "none"):
            raise InputError(f"The whale method uses no shifts. Ask for it or for {shifts} shifts, not both.")
        if not (shifts or method):
            return self
        return dataclasses.replace(
            self,
            shifting=dataclasses.replace(self.shifting, mode=shifts or self.shifting.mode),
            folds=tuple(dataclasses.replace(f, method=method or "shifting") for f in self._on_device),
        )

    def decode(self, image: Picture) -> Block:
        return tuple(decode(image, size) for size in self.sizes)

    def predict_blocks(self, blocks: Iterable[Block]) -> Prediction:
        """`predict` for decoded images, at most `block_size` at a time."""
        results = [self._outputs(block) for block in blocks]
        pooled = np.concatenate([np.empty((0, len(self.classes))), *(pooled for pooled, _ in results)])
        scores = self.decision.scores(pooled)
        return Prediction(
            tuple(self.classes[index] for index in scores.argmax(1)),
            self.decision.probabilities(pooled),
            scores,
            np.concatenate([np.empty(0, int), *(used for _, used in results)]),
        )

    def pool(self, score: Scorer, images: int) -> tuple[np.ndarray, np.ndarray]:
        """The shift ensemble's pooled softmax outputs `[N, K]`, and the shifts used `[N]`."""
        mode, members, pooling = self.shifting.mode, len(self.networks), self.shifting.pooling
        if mode == "none":
            return pooled_shares(score, images, [NO_SHIFT] * members, pooling), np.zeros(images, int)
        shares = self.shifting.shares(members)
        if mode == "all":
            return pooled_shares(score, images, shares, pooling), np.full(images, sum(map(len, shares)))
        return adaptive_shares(
            score, images, shares, pooling, self.decision.weights, self.shifting.confidence
        )

    def scorer(self, block: Block, *, whole_lattices: bool = False) -> Scorer:
        members = [
            (Network(ARCHITECTURES[network], len(self.classes)), [f.members[name] for f in self._on_device])
            for name, network in self.networks.items()
        ]
        return network_scorer(
            members, self._inputs(block), share=whole_lattices or self.shifting.mode == "all"
        )

    def features(self, block: Block) -> list[list[np.ndarray]]:
        """For each split and each of the `extractors`, `[n, D]`."""
        inputs = self._inputs(block)
        return [
            [
                network_features(
                    ARCHITECTURES[self.networks[name]], fold.members[name], inputs[n % len(inputs)]
                )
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
    def cropped(self) -> bool:
        return bool(self.localization and self.localization.crop)

    @property
    def sizes(self) -> tuple[int, ...]:
        return decoded_sizes(self.size, self.localization)

    @property
    def block_size(self) -> int:
        return block_size(len(self.shifting.offsets) if self.shifting.mode == "all" else 1)

    def _inputs(self, block: Block) -> list[np.ndarray]:
        """What the members see: the whole images, or for each split its own localizer's crops."""
        if not self.cropped:
            return [block[0]]
        found = [self.require_localizer().locate(fold.localizer, block[0]) for fold in self._on_device]
        return [crops(block[-1], np.asarray(lesions.boxes), self.size) for lesions in found]

    def _outputs(self, block: Block) -> tuple[np.ndarray, np.ndarray]:
        """The splits' mean outputs, each by its own method, and the shifts used."""
        count = len(block[0])
        outputs, shifts = [], np.zeros(count, int)
        if model := self._by_method.get("shifting"):
            pooled, shifts = model.pool(model.scorer(block), count)
            outputs += [pooled] * len(model.folds)
        if model := self._by_method.get("whale"):
            pairs = zip(model.folds, model.features(block), strict=True)
            outputs += [fold.head.outputs(features) for fold, features in pairs if fold.head]
        return np.mean(outputs, 0), shifts

    @functools.cached_property
    def _by_method(self) -> dict[str, "Model"]:
        chosen = {method: tuple(f for f in self._on_device if f.method == method) for method in METHODS}
        return {method: dataclasses.replace(self, folds=folds) for method, folds in chosen.items() if folds}

    @functools.cached_property
    def _on_device(self) -> list[Fitted]:
        return [
            dataclasses.replace(f, members=jax.device_put(f.members), localizer=jax.device_put(f.localizer))
            for f in self.folds
        ]


def block_size(views: int) -> int:
    """How many images to score together, if each takes this many views."""
    return min(max(_BLOCK_VIEWS // views, 1), BLOCK_IMAGES)


def stack(images: list[Block]) -> Block:
    return tuple(map(np.stack, zip(*images, strict=True)))


def _blocks(images: Any, step: int) -> Iterator[list[Picture]]:
    one_array = isinstance(images, np.ndarray) and images.ndim < 4
    images = [images] if one_array or isinstance(images, str | os.PathLike | Image.Image) else list(images)
    return (images[start : start + step] for start in range(0, len(images), step))
