"""The localization stage: fits the localizer on a split's training rows, and measures it against masks."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlesion.data.masks import read_mask, resized, to_mask
from jaxlesion.data.parallel import map_threads
from jaxlesion.evaluation.intervals import means
from jaxlesion.localization import training
from jaxlesion.localization.localizer import Lesions
from jaxlesion.localization.overlap import overlap
from jaxlesion.models import weights
from jaxlesion.models.network import Variables
from jaxlesion.pipeline import members
from jaxlesion.pipeline.dataset import Fold
from jaxlesion.pipeline.lesions import Localization, crops, decoded_sizes
from jaxlesion.pipeline.scorer import BLOCK_IMAGES
from jaxlesion.pipeline.store import Parts, Store, over_blocks
from jaxlesion.pipeline.workdir import Arrays, Stamp, Workdir
from jaxlesion.runtime.progress import say

OVERLAPS = ("dice", "jaccard", "thresholded_jaccard")
# So few masks show less of a data set than the targets derived from all of its images do.
FEWEST_MASKS = 10
# About 100 passes, so that a small set does not take as long as a large one.
_MOST_STEPS_AN_IMAGE = 12
_KEPT_MASK_BYTES = 1 << 30
# Raise these with any change to how the localizer is fitted, and to what a pass over the images gives.
_FIT_VERSION, _PASS_VERSION = 1, 2


def localization(config: ConfigDict) -> Localization:
    return Localization(**{f.name: config.localize[f.name] for f in dataclasses.fields(Localization)})


@dataclasses.dataclass(frozen=True, eq=False)
class Localizing:
    """`start` is what the stem starts from, or None for random weights. `stamp` identifies the images."""

    config: ConfigDict
    localization: Localization
    start: Variables | None
    fold: Fold
    workdir: Workdir
    stamp: Stamp

    @property
    def taught(self) -> np.ndarray:
        """The training rows whose masks are learnt from."""
        rows = self.fold.masks.among(self.fold.rows("train"))
        return rows if self.config.localize.masks and len(rows) >= FEWEST_MASKS else rows[:0]

    @functools.cached_property
    def variables(self) -> Variables:
        stamp = members.localizer_stamp(self.config) | {"masks": self.fold.masks.fingerprint(self.taught)}
        return self._cached("localizer", stamp, _FIT_VERSION, self._fit)

    def cropped_pixels(self) -> Callable[[np.ndarray], np.ndarray]:
        """From training or validation rows to their crops."""
        rows, size = (
            np.concatenate([self.fold.rows("train"), self.fold.rows("validation")]),
            self.config.data.size,
        )
        boxes = np.zeros((len(self.fold.parts), 4), np.float32)
        boxes[rows] = self._pass("boxes", {}, rows, lambda _, lesions: {"boxes": lesions.boxes})["boxes"]
        larger = self.fold.images[decoded_sizes(size, self.localization)[-1]]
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

    def measure(self, part: str) -> dict[str, Any]:
        arrays, rows = self.overlaps(part), self.fold.rows(part)
        known = ~np.isnan(arrays[OVERLAPS[0]])
        counts = {"images": len(rows), "masks": int(known.sum()), "fallbacks": int(arrays["fallback"].sum())}
        if not known.any():
            return counts
        catalog, values = self.fold.catalog, {name: arrays[name][known] for name in OVERLAPS}
        labels, groups = catalog.labels[rows[known]], self.fold.groups(part)[known]
        return counts | means(values, labels, groups, catalog.classes, self.config.evaluate.resamples)

    def _fit(self, parts: Parts) -> Variables:
        size, network, taught = self.config.data.size, self.localization.network, self.taught
        rows, images = taught if len(taught) else self.fold.rows("train"), self.fold.images[size]
        say(f"The localizer learns from {len(rows):,} {'masks' if len(taught) else 'images, without masks'}.")

        @functools.lru_cache(_KEPT_MASK_BYTES // (4 * size**2))
        def mask(row: int) -> np.ndarray:
            return resized(read_mask(self.fold.masks.files[row]), (size, size))

        seed = members.seed_for(self.config.seed, self.fold.number, "localizer")
        return training.fit(
            seed,
            self.localization.localizer,
            self.localization.stem.own(self.start or weights.random(network, seed)),
            lambda positions: images[rows[positions]],
            len(rows),
            (lambda positions: np.stack(list(map(mask, rows[positions])))) if len(taught) else None,
            steps=min(self.config.localize.steps, _MOST_STEPS_AN_IMAGE * len(rows)),
            resumed=parts.read("state"),
            save=functools.partial(parts.save, "state"),
        )

    def _pass(
        self, name: str, stamp: Stamp, rows: np.ndarray, one_block: Callable[[np.ndarray, Lesions], Arrays]
    ) -> Arrays:
        images, variables = self.fold.images[self.config.data.size], self.variables

        def at(rows: np.ndarray) -> Arrays:
            return one_block(rows, self.localization.locate(variables, images[rows]))

        compute = over_blocks(f"locate, {name}", at, rows, BLOCK_IMAGES)
        return self._cached(
            f"located-{name}", stamp | self.localization.stamp(variables), _PASS_VERSION, compute
        )

    def _cached(self, name: str, settings: Stamp, version: int, compute: Callable[[Parts], Arrays]) -> Arrays:
        inputs = self.stamp | {"size": self.config.data.size}
        return Store(self.workdir).cached(
            f"fold{self.fold.number}-{name}", settings, inputs, version, compute
        )
