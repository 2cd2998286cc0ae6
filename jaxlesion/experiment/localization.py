"""The localization stage: fits the localizer on a split's training rows, and measures it against masks."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from jaxlesion.backbones import catalog, weights
from jaxlesion.backbones.backbone import Variables
from jaxlesion.config.schema import Config
from jaxlesion.data.masks import read_mask, resized, to_mask
from jaxlesion.data.parallel import map_threads
from jaxlesion.evaluation.intervals import means
from jaxlesion.experiment import starting
from jaxlesion.experiment.dataset import Fold
from jaxlesion.experiment.store.cache import Parts, Store, over_blocks
from jaxlesion.experiment.store.keys import Key
from jaxlesion.experiment.training import localizer_key, stem_weights
from jaxlesion.localization import training
from jaxlesion.localization.localizer import Lesions
from jaxlesion.localization.overlap import overlap
from jaxlesion.model.localization import Localization, crops
from jaxlesion.model.scorer import BLOCK_IMAGES
from jaxlesion.runtime.progress import say
from jaxlesion.runtime.tensors import Arrays, fingerprint

OVERLAPS = ("dice", "jaccard", "thresholded_jaccard")
# So few masks show less of a data set than the targets derived from all of its images do.
FEWEST_MASKS = 10
# About 100 passes, so that a small set does not take as long as a large one.
_MOST_STEPS_AN_IMAGE = 12
_KEPT_MASK_BYTES = 1 << 30
# Raise these with any change to how the localizer is fitted, and to what a pass over the images gives.
_FIT_VERSION, _PASS_VERSION = 1, 2


def plan(config: Config) -> Localization | None:
    if not config.localize.enabled:
        return None
    backbone = catalog.find(config.localize.network, download=stem_weights(config) in weights.PRETRAINED)
    backbone.require_maps("The localizer", config.localize.stages)
    return Localization(
        backbone, *(getattr(config.localize, f.name) for f in dataclasses.fields(Localization)[1:])
    )


@dataclasses.dataclass(frozen=True, eq=False)
class Localizing:
    """`start` gives what the stem starts from, or None for random weights."""

    config: Config
    localization: Localization
    start: Callable[[], Variables | None]
    fold: Fold
    store: Store

    @property
    def taught(self) -> np.ndarray:
        """The training rows whose masks are learnt from."""
        rows = self.fold.masks.among(self.fold.rows("train"))
        return rows if self.config.localize.masks and len(rows) >= FEWEST_MASKS else rows[:0]

    @functools.cached_property
    def inherited(self) -> Variables | None:
        """A starting model's localizer, where there are no masks to learn from."""
        return None if len(self.taught) else starting.localizer(self.config)

    @functools.cached_property
    def variables(self) -> Variables:
        if self.inherited:
            return self.inherited
        masks = {"masks": self.fold.masks.fingerprint(self.taught)}
        return self.store.cached(
            "localizer", localizer_key(self.config) | self._size, masks, _FIT_VERSION, self._fit
        )

    def cropped_pixels(self, size: int) -> Callable[[np.ndarray], np.ndarray]:
        """From training or validation rows to their crops."""
        rows = np.concatenate([self.fold.rows("train"), self.fold.rows("validation")])
        boxes = np.zeros((len(self.fold.parts), 4), np.float32)
        boxes[rows] = self._pass("boxes", {}, rows, lambda _, lesions: {"boxes": lesions.boxes})["boxes"]
        larger = self.fold.images[self.config.data.size * self.localization.detail]
        return lambda rows: crops(larger[rows], boxes[rows], size)

    def overlaps(self, part: str) -> Arrays:
        """For each row: whether it fell back to the whole image, and `OVERLAPS`, or NaN if it has no mask."""
        rows, masks = self.fold.rows(part), self.fold.masks

        def one(row: int, field: np.ndarray) -> tuple[float, ...]:
            if row not in masks.files:
                return (np.nan,) * len(OVERLAPS)
            truth = read_mask(masks.files[row])
            return overlap(to_mask(field, (truth.shape[1], truth.shape[0])), truth)

        def one_block(rows: np.ndarray, lesions: Lesions) -> Arrays:
            columns = np.transpose(map_threads(one, rows, lesions.field))
            return {"fallback": lesions.fallback, **dict(zip(OVERLAPS, columns, strict=True))}

        return self._pass(part, {"masks": masks.fingerprint(rows)}, rows, one_block)

    def metrics(self, parts: Sequence[str]) -> dict[str, Any]:
        each = {part: self._metrics(part) for part in parts if len(self.fold.rows(part))}
        return {"training_masks": len(self.taught), "inherited": bool(self.inherited), **each}

    def _metrics(self, part: str) -> dict[str, Any]:
        arrays, rows = self.overlaps(part), self.fold.rows(part)
        known = ~np.isnan(arrays[OVERLAPS[0]])
        counts = {"images": len(rows), "masks": int(known.sum()), "fallbacks": int(arrays["fallback"].sum())}
        if not known.any():
            return counts
        catalog, values = self.fold.catalog, {name: arrays[name][known] for name in OVERLAPS}
        labels, groups = catalog.labels[rows[known]], catalog.groups(rows)[known]
        return counts | means(values, labels, groups, catalog.classes, self.config.evaluate.resamples)

    def _fit(self, parts: Parts) -> Variables:
        size, backbone, taught = self.config.data.size, self.localization.backbone, self.taught
        rows, images = taught if len(taught) else self.fold.rows("train"), self.fold.images[size]
        say(f"The localizer learns from {len(rows):,} {'masks' if len(taught) else 'images, without masks'}.")

        @functools.lru_cache(_KEPT_MASK_BYTES // (4 * size**2))
        def mask(row: int) -> np.ndarray:
            return resized(read_mask(self.fold.masks.files[row]), (size, size))

        seed = self.fold.seed(self.config.seed, "localizer")
        return training.fit(
            seed,
            self.localization.localizer,
            backbone.own(self.start() or weights.random(backbone, seed), self.localization.stages),
            lambda positions: images[rows[positions]],
            len(rows),
            (lambda positions: np.stack(list(map(mask, rows[positions])))) if len(taught) else None,
            steps=min(self.config.localize.steps, _MOST_STEPS_AN_IMAGE * len(rows)),
            checkpoints=parts.checkpoints(),
        )

    def _pass(
        self, name: str, key: Key, rows: np.ndarray, one_block: Callable[[np.ndarray, Lesions], Arrays]
    ) -> Arrays:
        images, variables = self.fold.images[self.config.data.size], self.variables

        def at(rows: np.ndarray) -> Arrays:
            return one_block(rows, self.localization.locate(variables, images[rows]))

        compute = over_blocks(f"locate, {name}", at, rows, BLOCK_IMAGES)
        inputs = {"localization": self.localization.settings, "localizer": fingerprint(variables)}
        return self.store.cached(f"located-{name}", key | self._size, inputs, _PASS_VERSION, compute)

    @property
    def _size(self) -> Key:
        return {"size": self.config.data.size}
