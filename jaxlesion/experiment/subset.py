"""A model's members on one part of a split. What they compute is kept in the workdir."""

import dataclasses
import functools
import hashlib
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from jaxlesion.config.schema import Config
from jaxlesion.data.hashes import perceptual_hashes
from jaxlesion.experiment.dataset import Fold, is_pooled
from jaxlesion.experiment.store.cache import Parts, Store, over_blocks
from jaxlesion.experiment.store.keys import Key
from jaxlesion.methods import SHIFTING, UNAUGMENTED
from jaxlesion.methods.head import Outputs, Rows
from jaxlesion.methods.shift_ensemble import NO_SHIFT, ShiftEnsemble
from jaxlesion.model.members import Applied
from jaxlesion.model.model import Model, block_size
from jaxlesion.model.prediction import Prediction
from jaxlesion.model.scorer import head_softmax
from jaxlesion.runtime import plugins
from jaxlesion.runtime.tensors import Arrays, fingerprint
from jaxlesion.shifting import margins
from jaxlesion.shifting.ensemble import Scorer, at_once, table_scorer

# Raise this with any change to what a pass over the images gives, decoding included.
_VERSION = 3
HELD_OUT = ("validation", "calibration")


@dataclasses.dataclass(frozen=True, eq=False)
class Subset(Rows):
    """`model` has one split. Calibration takes one image of each lesion."""

    config: Config
    model: Model
    fold: Fold
    part: str
    store: Store

    def on(self, part: str) -> Subset:
        return dataclasses.replace(self, part=part)

    def of(self, model: Model) -> Subset:
        return dataclasses.replace(self, model=model)

    @functools.cached_property
    def rows(self) -> np.ndarray:
        """The catalog's."""
        rows = self.fold.rows(self.part)
        return self.fold.catalog.one_a_lesion(rows) if self.part == "calibration" else rows

    @property
    def labels(self) -> np.ndarray:
        return self.fold.catalog.labels[self.rows]

    @property
    def groups(self) -> np.ndarray:
        return self.fold.catalog.groups(self.rows)

    @property
    def prior(self) -> np.ndarray:
        return np.array(self.model.decision.prior)

    @property
    def prevalence(self) -> np.ndarray:
        return np.array(self.model.decision.prevalence)

    @property
    def networks(self) -> dict[str, str]:
        return self.model.networks

    @property
    def metadata(self) -> pd.DataFrame:
        return self.fold.catalog.metadata_of(self.rows)

    def folds(self, count: int) -> np.ndarray:
        return self.fold.folds(self.rows, count)

    def seed(self, name: str) -> int:
        return self.fold.seed(self.config.seed, name)

    def outputs(self) -> Outputs:
        """Those of the model's own method, before calibration."""
        return self.model.outputs(lambda _: self, self.metadata if self.model.takes_metadata else None)

    def prediction(self) -> Prediction:
        return self.model.prediction(self.model.answers(lambda _: self), self.ood_inputs()["hashes"])

    def applied(self, rows: np.ndarray) -> Applied:
        """On some of the catalog's rows, with nothing kept."""
        return Applied(
            self.model, {size: self.fold.images[size][rows] for size in self.model.sizes}, self.model.folds
        )

    def features(self, name: str) -> np.ndarray:
        return self._pass(f"features-{name}", {}, lambda own: {"features": own.features(name)})["features"]

    def pooled(self, ensemble: ShiftEnsemble) -> Outputs:
        model = self.model.with_head(SHIFTING, ensemble)
        if self.part != "test":
            # Other parts are scored before there is a posterior, and that pass is to serve afterwards too.
            model = model.with_folds(posteriors={})
        if ensemble.mode == "none":
            return ensemble.pool(self.unshifted(), len(self.rows), *model.class_weights)
        if self.config.shifting.table and self.part != "validation":
            return ensemble.pool(
                self.table("lattice", ensemble.offsets), len(self.rows), *model.class_weights
            )
        if self.part != "test" and self.fits_margins:
            return ensemble.pool(self.on_shares(), len(self.rows), *model.class_weights)
        settings = {
            "shifting": ensemble.save(),
            "class_weights": [own.tolist() for own in model.class_weights],
        }
        name, step = f"shifted-{ensemble.mode}", model.block_size
        return Outputs(
            **self.of(model)._pass(name, settings, lambda own: own.pooled(ensemble)._asdict(), step)
        )

    def unshifted(self) -> Scorer:
        """From the features, which other methods need too."""
        members = self.model.folds[0].weights.members
        scores = [head_softmax(members[name], self.features(name)) for name in self.networks]
        return table_scorer(np.stack(scores, 1)[:, :, None], NO_SHIFT)

    def table(self, name: str, offsets: np.ndarray) -> Scorer:
        """Every member on every one of `offsets`. It outlives changes to pooling and to the decision rule."""
        members = range(len(self.model.members))

        def one_block(own: Applied) -> Arrays:
            score, rows = own.scorer(share=True), np.arange(len(own.block[self.model.size]))
            return {"table": np.stack([score(member, rows, offsets) for member in members], 1)}

        settings = {"offsets": hashlib.sha256(offsets.tobytes()).hexdigest()}
        table = self._pass(name, settings, one_block, block_size(len(offsets) * len(members)))["table"]
        return table_scorer(table, offsets)

    @property
    def fits_margins(self) -> bool:
        """Whether adaptive shifting learns from the held-out rows when to stop."""
        shifting, split, ensemble = self.config.shifting, self.config.split, self.model.ensemble
        return (
            (shifting.mode, shifting.pooling, shifting.fit_margins) == ("adaptive", "mean", True)
            and (split.repeats, split.folds) == (1, 0)  # An average of splits has no held-out rows.
            and not is_pooled(self.config, self.fold.catalog)
            and len(ensemble.offsets) <= margins.MOST_OFFSETS
            and sum(len(self.on(part).rows) for part in HELD_OUT) >= margins.FEWEST_IMAGES
        )

    def on_shares(self) -> Scorer:
        """Each member on its own share of the lattice."""
        shares = self.model.ensemble.shares()

        def one_block(own: Applied) -> Arrays:
            score, rows = own.scorer(), np.arange(len(own.block[self.model.size]))
            return {str(member): score(member, rows, share) for member, share in enumerate(shares)}

        tables = self._pass("shares", {"shares": [share.tolist() for share in shares]}, one_block)
        return at_once(lambda member, *_: tables[str(member)], len(self.rows), shares)

    def ood_inputs(self) -> Arrays:
        """With the images' perceptual `hashes`."""
        return self._pass(
            "ood",
            {},
            lambda own: own.ood_inputs() | {"hashes": perceptual_hashes(own.block[self.model.size])},
        )

    def cached(self, name: str, settings: Mapping[str, Any], compute: Callable[[], Arrays]) -> Arrays:
        # A user's method may keep results here, and they depend on its source.
        sources = list(filter(None, map(plugins.fingerprint, self.config.methods))) or None
        return self._cached(name, {**settings, "methods.fingerprint": sources}, lambda _: compute())

    def _cached(self, name: str, settings: Key, compute: Callable[[Parts], Arrays]) -> Arrays:
        model, weights = self.model, self.model.folds[0].weights
        members = [(name, own.size, own.backbone.fingerprint) for name, own in model.members.items()]
        inputs = {"size": model.size, "members": members, "weights": weights.fingerprint}
        if model.crop_detail:
            name = f"crop-{name}"
            inputs |= {
                "localization": model.require_localizer().settings,
                "localizer": fingerprint(weights.localizer),
            }
        if all(own.endswith(UNAUGMENTED) for own in model.members):
            name += UNAUGMENTED
        return self.store.cached(name, settings, inputs, _VERSION, compute)

    def _pass(
        self, name: str, settings: Key, one_block: Callable[[Applied], Arrays], step: int = block_size(1)
    ) -> Arrays:
        compute = over_blocks(
            f"score {self.part}, {name}", lambda rows: one_block(self.applied(rows)), self.rows, step
        )
        return self._cached(f"{self.part}-{name}", settings, compute)
