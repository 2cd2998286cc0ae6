"""The scoring stage: a model's outputs on one part of a split, kept in the workdir."""

import dataclasses
import hashlib
from collections.abc import Callable

import numpy as np

from jaxlesion.pipeline.dataset import Fold, over_blocks
from jaxlesion.pipeline.model import Block, Model, block_size
from jaxlesion.pipeline.workdir import Arrays, Stamp, Workdir
from jaxlesion.shifting.ensemble import Scorer, table_scorer


@dataclasses.dataclass(frozen=True)
class Scoring:
    """`model` has one split. `stamp` identifies the images and the split."""

    model: Model
    fold: Fold
    part: str
    workdir: Workdir
    stamp: Stamp

    @property
    def rows(self) -> np.ndarray:
        return self.fold.rows(self.part)

    @property
    def labels(self) -> np.ndarray:
        return self.fold.catalog.labels[self.rows]

    def on(self, part: str) -> "Scoring":
        return dataclasses.replace(self, part=part)

    def block(self, rows: np.ndarray) -> Block:
        return tuple(self.fold.images[size][rows] for size in self.model.sizes)

    def table(self, name: str, offsets: np.ndarray) -> Scorer:
        """Every member on every one of `offsets`. It outlives changes to pooling and to the decision rule."""
        members = range(len(self.model.networks))

        def one_block(block: Block) -> Arrays:
            score, rows = self.model.scorer(block, whole_lattices=True), np.arange(len(block[0]))
            return {"table": np.stack([score(member, rows, offsets) for member in members], 1)}

        stamp = {"offsets": hashlib.sha256(offsets.tobytes()).hexdigest()}
        table = self._pass(name, stamp, one_block, block_size(len(offsets) * len(members)))["table"]
        return table_scorer(table, offsets)

    def pooled(self) -> tuple[np.ndarray, np.ndarray]:
        """`Model.pool`, as `predict` calls it."""

        def one_block(block: Block) -> Arrays:
            pooled, shifts = self.model.pool(self.model.scorer(block), len(block[0]))
            return {"pooled": pooled, "shifts": shifts}

        stamp = {
            "shifting": dataclasses.asdict(self.model.shifting),
            "decision": dataclasses.asdict(self.model.decision),
        }
        arrays = self._pass("shifted", stamp, one_block, self.model.block_size)
        return arrays["pooled"], arrays["shifts"]

    def features(self) -> list[np.ndarray]:
        """`[N, D]` from each of the model's extractors."""
        names = self.model.extractors

        def one_block(block: Block) -> Arrays:
            return dict(zip(names, self.model.features(block)[0], strict=True))

        arrays = self._pass("features", {"extractors": names}, one_block, block_size(1))
        return [arrays[name] for name in names]

    def cached(self, name: str, stamp: Stamp, compute: Callable[[], Arrays]) -> Arrays:
        model, (fitted,) = self.model, self.model.folds
        own = {"size": model.size, "members": list(model.networks), "weights": fitted.members_fingerprint}
        if model.cropped:
            name, own = f"crop-{name}", own | model.require_localizer().stamp(fitted.localizer)
        return self.workdir.cached(f"fold{self.fold.number}-{name}", self.stamp | own | stamp, compute)

    def _pass(self, name: str, stamp: Stamp, one_block: Callable[[Block], Arrays], step: int) -> Arrays:
        def at(rows: np.ndarray) -> Arrays:
            return one_block(self.block(rows))

        title = f"score {self.part}, {name}"
        return self.cached(f"{self.part}-{name}", stamp, lambda: over_blocks(title, at, self.rows, step))
