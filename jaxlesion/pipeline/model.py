"""The fitted model: everything from pixels to a decision, and its file."""

import dataclasses
import functools
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from PIL import Image

from jaxlesion.data.images import decode
from jaxlesion.errors import InputError
from jaxlesion.evaluation.decision import Decision
from jaxlesion.models.network import Network, Variables
from jaxlesion.models.zoo import ARCHITECTURES
from jaxlesion.pipeline.scorer import BLOCK_IMAGES, network_scorer
from jaxlesion.pipeline.settings import SHIFT_MODES
from jaxlesion.pipeline.tensors import load_tree, save_tree
from jaxlesion.pipeline.workdir import MODEL_FILE, require_known_format
from jaxlesion.shifting.adaptive import adaptive_shares
from jaxlesion.shifting.ensemble import Scorer, pooled_shares
from jaxlesion.shifting.offsets import lattice, partition

FORMAT = 1
NO_SHIFT = np.zeros((1, 2), np.int32)
# About this many views are scored between two updates of a progress bar.
_BLOCK_VIEWS = 8192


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


@dataclasses.dataclass(frozen=True)
class Prediction:
    """For N images: the decided class, `[N, K]` probabilities and decision scores, and the shifts used."""

    labels: tuple[str, ...]
    probabilities: np.ndarray
    scores: np.ndarray
    shifts: np.ndarray


@dataclasses.dataclass(frozen=True, eq=False)
class Model:
    """A shift ensemble with its preprocessing and decision rule.

    Attributes:
        classes: the K names, in the order of every array's last axis.
        columns: the classes of an ISIC submission, which may be more.
        size: images are resized to this many pixels square.
        licence: the terms of the training data.
        networks: each member's architecture, by the member's name.
        folds: for each split, each member's variables. A member averages its splits' outputs.
    """

    classes: tuple[str, ...]
    columns: tuple[str, ...]
    size: int
    licence: str
    networks: dict[str, str]
    shifting: Shifting
    decision: Decision
    folds: tuple[dict[str, Variables], ...] = dataclasses.field(repr=False)

    def predict(self, images: Any, *, shifts: str | None = None) -> Prediction:
        """Classifies one image or several, each a path, a PIL image or a uint8 array.

        `shifts` is "adaptive", "all" or "none"; by default, the mode that the run used.
        """
        one_array = isinstance(images, np.ndarray) and images.ndim < 4
        images = (
            [images] if one_array or isinstance(images, str | os.PathLike | Image.Image) else list(images)
        )
        step = self.block_size(shifts)
        blocks = (images[start : start + step] for start in range(0, len(images), step))
        return self.predict_blocks(
            (np.stack([decode(i, self.size) for i in b]) for b in blocks), shifts=shifts
        )

    def predict_blocks(self, blocks: Iterable[np.ndarray], *, shifts: str | None = None) -> Prediction:
        """`predict` for decoded images, uint8 `[n, size, size, 3]` with `n` at most `block_size`."""
        results = [self.pool(self.scorer(pixels), len(pixels), shifts) for pixels in blocks]
        pooled = np.concatenate([np.empty((0, len(self.classes))), *(pooled for pooled, _ in results)])
        scores = self.decision.scores(pooled)
        return Prediction(
            tuple(self.classes[index] for index in scores.argmax(1)),
            self.decision.probabilities(pooled),
            scores,
            np.concatenate([np.empty(0, int), *(used for _, used in results)]),
        )

    def pool(self, score: Scorer, images: int, shifts: str | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The pooled softmax outputs `[N, K]` and the shifts used `[N]`. Every result comes through here."""
        mode, members, pooling = self._mode(shifts), len(self.networks), self.shifting.pooling
        if mode == "none":
            return pooled_shares(score, images, [NO_SHIFT] * members, pooling), np.zeros(images, int)
        shares = self.shifting.shares(members)
        if mode == "all":
            return pooled_shares(score, images, shares, pooling), np.full(images, sum(map(len, shares)))
        return adaptive_shares(
            score, images, shares, pooling, self.decision.weights, self.shifting.confidence
        )

    def scorer(self, pixels: np.ndarray) -> Scorer:
        return network_scorer(self._on_device, pixels)

    def block_size(self, shifts: str | None = None) -> int:
        return block_size(len(self.shifting.offsets) if self._mode(shifts) == "all" else 1)

    def save(self, path: Path) -> None:
        fields = dataclasses.asdict(dataclasses.replace(self, folds=()))
        tree = {str(number): fold for number, fold in enumerate(self.folds)}
        save_tree(path, tree, fields | {"format": FORMAT, "folds": len(self.folds)})

    def _mode(self, shifts: str | None) -> str:
        if shifts not in (None, *SHIFT_MODES):
            raise InputError(f"shifts is {shifts!r}. It must be one of {', '.join(SHIFT_MODES)}.")
        return shifts or self.shifting.mode

    @functools.cached_property
    def _on_device(self) -> list[tuple[Network, Sequence[Variables]]]:
        return [
            (
                Network(ARCHITECTURES[network], len(self.classes)),
                jax.device_put([f[name] for f in self.folds]),
            )
            for name, network in self.networks.items()
        ]


def block_size(views: int) -> int:
    """How many images to score together, if each takes this many views."""
    return min(max(_BLOCK_VIEWS // views, 1), BLOCK_IMAGES)


def load(path: str | os.PathLike[str]) -> Model:
    """Opens the model of a workdir, or a copy of its `model.safetensors`."""
    file = Path(path).expanduser()
    file = file / MODEL_FILE if file.is_dir() else file
    if not file.is_file():
        raise InputError(
            f"There is no model at {file}. Name the workdir of a run that has finished training."
        )
    tree, fields = load_tree(file)
    if not fields:
        raise InputError(f"{file} is not a jaxlesion model. Name a workdir, or its {MODEL_FILE}.")
    require_known_format(fields["format"], FORMAT, file)
    decision = fields["decision"]
    return Model(
        classes=tuple(fields["classes"]),
        columns=tuple(fields["columns"]),
        size=fields["size"],
        licence=fields["licence"],
        networks=fields["networks"],
        shifting=Shifting(**fields["shifting"]),
        decision=Decision(tuple(decision["prior"]), tuple(decision["prevalence"]), decision["rule"]),
        folds=tuple(tree[str(number)] for number in range(fields["folds"])),
    )
