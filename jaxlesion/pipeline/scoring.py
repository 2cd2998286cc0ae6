"""The scoring stage: a model's outputs on one part of a split, kept in the workdir."""

import dataclasses
import hashlib
from collections.abc import Callable

import numpy as np

from jaxlesion.data.signatures import signatures
from jaxlesion.pipeline.dataset import Fold
from jaxlesion.pipeline.model import WHALE, Block, Model, block_size
from jaxlesion.pipeline.shifts import NO_SHIFT, unshifted
from jaxlesion.pipeline.store import Parts, Store, over_blocks
from jaxlesion.pipeline.workdir import Arrays, Stamp, Workdir
from jaxlesion.posterior.ood import contrast
from jaxlesion.shifting.ensemble import Scorer, table_scorer

# Raise this with any change to what a pass over the images gives, decoding included.
_VERSION = 2


@dataclasses.dataclass(frozen=True)
class Scoring:
    """`model` has one split. `stamp` identifies the images and the split.

    With `tabled`, every member scores the whole lattice, and each way of shifting is read from that.
    """

    model: Model
    fold: Fold
    part: str
    workdir: Workdir
    stamp: Stamp
    tabled: bool = False

    @property
    def rows(self) -> np.ndarray:
        return (self.fold.one_a_lesion if self.part == "calibration" else self.fold.rows)(self.part)

    @property
    def labels(self) -> np.ndarray:
        return self.fold.catalog.labels[self.rows]

    def on(self, part: str) -> "Scoring":
        return dataclasses.replace(self, part=part)

    def using(self, mode: str) -> "Scoring":
        """With a shift mode, or `WHALE`."""
        model = self.model.using(method=WHALE) if mode == WHALE else self.model.using(mode)
        return dataclasses.replace(self, model=model)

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

    def lattice(self) -> Scorer:
        return self.table("lattice", self.model.shifting.offsets)

    def shifted(self) -> Arrays:
        """`Model.pool`, as `predict` calls it."""
        model = self.model.using(method="shifting")
        if self.part != "test":
            # Other parts are scored before there is a posterior, and that pass is to serve afterwards too.
            model = dataclasses.replace(model, folds=(dataclasses.replace(model.folds[0], posteriors={}),))
        if model.shifting.mode == "none":
            return model.pool(self.table("unshifted", NO_SHIFT), len(self.rows))
        if self.tabled and self.part != "validation":
            return model.pool(self.lattice(), len(self.rows))

        def one_block(block: Block) -> Arrays:
            return model.pool(model.scorer(block), len(block[0]))

        stamp = {
            "shifting": dataclasses.asdict(model.shifting),
            "class_weights": [model.decision.weights.tolist(), model.posterior.weights("accuracy").tolist()],
        }
        return self._pass(f"shifted-{model.shifting.mode}", stamp, one_block, model.block_size)

    def outputs(self) -> Arrays:
        """Those of the model's own method."""
        (fitted,) = self.model.folds
        if fitted.head and fitted.method == WHALE:
            return unshifted(fitted.head.outputs(self.features()))
        return self.shifted()

    def looks(self) -> Arrays:
        """The `textures`, `contrast` and `signatures` by which the model knows its own images."""

        def one_block(block: Block) -> Arrays:
            (textures,), pixels = self.model.textures(block), block[0]
            return {"textures": textures, "contrast": contrast(pixels), "signatures": signatures(pixels)}

        return self._pass("looks", {}, one_block, block_size(1))

    def features(self) -> list[np.ndarray]:
        """`[N, D]` from each of the model's extractors."""
        names = self.model.extractors

        def one_block(block: Block) -> Arrays:
            return dict(zip(names, self.model.features(block)[0], strict=True))

        arrays = self._pass("features", {"extractors": names}, one_block, block_size(1))
        return [arrays[name] for name in names]

    def cached(self, name: str, settings: Stamp, compute: Callable[[], Arrays]) -> Arrays:
        """What `compute` makes of this model and these images."""
        return self._cached(name, settings, lambda _: compute())

    def _cached(self, name: str, settings: Stamp, compute: Callable[[Parts], Arrays]) -> Arrays:
        model, (fitted,) = self.model, self.model.folds
        own = {"size": model.size, "members": list(model.networks), "weights": fitted.members_fingerprint}
        if model.cropped:
            name, own = f"crop-{name}", own | model.require_localizer().stamp(fitted.localizer)
        name = f"fold{self.fold.number}-{name}"
        return Store(self.workdir).cached(name, settings, self.stamp | own, _VERSION, compute)

    def _pass(self, name: str, settings: Stamp, one_block: Callable[[Block], Arrays], step: int) -> Arrays:
        title = f"score {self.part}, {name}"
        compute = over_blocks(title, lambda rows: one_block(self.block(rows)), self.rows, step)
        return self._cached(f"{self.part}-{name}", settings, compute)
