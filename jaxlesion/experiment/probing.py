"""A member's head, fitted by the linear probe to the features that the member starts with."""

import dataclasses
from collections.abc import Callable

import numpy as np

from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.experiment.dataset import Fold
from jaxlesion.experiment.store.cache import Parts, Store, over_blocks
from jaxlesion.experiment.store.keys import Key
from jaxlesion.methods import probe
from jaxlesion.model import scorer
from jaxlesion.runtime import mesh
from jaxlesion.runtime.tensors import Arrays

# Raise this with any change to the features or to the fit.
_VERSION = 1


@dataclasses.dataclass(frozen=True, eq=False)
class Probing:
    """For one split. `known` has features by member and row, and all splits of a run share it."""

    fold: Fold
    store: Store
    known: dict[str, dict[int, np.ndarray]]

    def head(
        self,
        name: str,
        key: Key,
        backbone: Backbone,
        variables: Variables,
        pixels: Callable[[np.ndarray], np.ndarray],
        *,
        shared: bool,
    ) -> Variables:
        """For equal classes. `key` is the member's, and `pixels` maps the catalog's rows to what it sees.

        `shared` says that every split starts from these variables, and sees these pixels.
        """
        rows = self.fold.rows("train")
        known = self.known.setdefault(name, {}) if shared else {}
        on_device = mesh.replicated(variables, local=True)

        def one_block(block: np.ndarray) -> Arrays:
            if new := [row for row in block.tolist() if row not in known]:
                features = scorer.features(backbone, on_device, pixels(np.array(new)))
                known.update(zip(new, features, strict=True))
            return {"features": np.stack([known[row] for row in block.tolist()])}

        def fit(parts: Parts) -> Arrays:
            found = over_blocks(f"features of {name}", one_block, rows, scorer.BLOCK_IMAGES)(parts)
            labels, folds = self.fold.catalog.labels[rows], self.fold.folds(rows, probe.FOLDS)
            return probe.fit(found["features"], labels, folds)

        fitted = self.store.cached(f"head-{name}", key, {}, _VERSION, fit)
        return {"kernel": fitted["weights"], "bias": fitted["bias"]}
