"""The scoring stage: a model's outputs on one part of a split, kept in the workdir."""

import dataclasses
import hashlib
from collections.abc import Callable, Iterator

import numpy as np

from jaxlesion.pipeline.dataset import Fold
from jaxlesion.pipeline.model import Model, block_size
from jaxlesion.pipeline.workdir import Stamp, Workdir
from jaxlesion.runtime.progress import bar
from jaxlesion.shifting.ensemble import Scorer, table_scorer


@dataclasses.dataclass(frozen=True)
class Scoring:
    """`stamp` identifies the images and the trained members."""

    model: Model
    fold: Fold
    part: str
    workdir: Workdir
    stamp: Stamp

    @property
    def rows(self) -> np.ndarray:
        return self.fold.rows(self.part)

    def table(self, name: str, offsets: np.ndarray) -> Scorer:
        """Every member on every one of `offsets`. It outlives changes to pooling and to the decision rule."""
        members = range(len(self.model.networks))

        def one_block(score: Scorer, images: int) -> dict[str, np.ndarray]:
            return {"table": np.stack([score(member, np.arange(images), offsets) for member in members], 1)}

        stamp = {"offsets": hashlib.sha256(offsets.tobytes()).hexdigest()}
        table = self._cached(name, stamp, one_block, block_size(len(offsets) * len(members)))["table"]
        return table_scorer(table, offsets)

    def pooled(self) -> tuple[np.ndarray, np.ndarray]:
        """`Model.pool`, as `predict` calls it."""

        def one_block(score: Scorer, images: int) -> dict[str, np.ndarray]:
            return dict(zip(("pooled", "shifts"), self.model.pool(score, images), strict=True))

        stamp = {
            "shifting": dataclasses.asdict(self.model.shifting),
            "decision": dataclasses.asdict(self.model.decision),
        }
        arrays = self._cached("shifted", stamp, one_block, self.model.block_size())
        return arrays["pooled"], arrays["shifts"]

    def _cached(self, name: str, stamp: Stamp, one_block: Callable[[Scorer, int], dict], step: int) -> dict:
        def compute() -> dict[str, np.ndarray]:
            blocks = [
                one_block(self.model.scorer(pixels), len(pixels)) for pixels in self._blocks(name, step)
            ]
            return {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}

        return self.workdir.cached(f"fold{self.fold.number}-{self.part}-{name}", self.stamp | stamp, compute)

    def _blocks(self, name: str, step: int) -> Iterator[np.ndarray]:
        rows = self.rows
        with bar(f"score {self.part}, {name}", len(rows), unit="image") as progress:
            for start in range(0, len(rows), step):
                pixels = self.fold.images[rows[start : start + step]]
                yield pixels
                progress.update(len(pixels))
