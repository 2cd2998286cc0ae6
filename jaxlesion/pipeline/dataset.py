"""The stages that lead from a config to split, decoded images."""

import dataclasses
import hashlib
from collections.abc import Mapping
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from jaxlesion.data import download, generated
from jaxlesion.data.catalog import Catalog, survey
from jaxlesion.data.intake.details import DETAILS
from jaxlesion.data.intake.options import Options
from jaxlesion.data.masks import Masks
from jaxlesion.data.prepared import Images
from jaxlesion.data.remotes import REMOTES
from jaxlesion.data.splits import make_splits
from jaxlesion.pipeline.config import reading_options
from jaxlesion.runtime.buckets import fetched
from jaxlesion.runtime.files import cache_dir

if TYPE_CHECKING:  # `inspect` does not wait for JAX.
    from jaxlesion.pipeline.workdir import Stamp


@dataclasses.dataclass(frozen=True)
class Fold:
    """One split of the images. `images` is by size, and `parts` names each catalog row's part."""

    number: int
    catalog: Catalog
    images: Mapping[int, Images]
    masks: Masks
    parts: np.ndarray

    def rows(self, part: str) -> np.ndarray:
        return np.flatnonzero(self.parts == part)

    def one_a_lesion(self, part: str) -> np.ndarray:
        """Of each lesion's rows, the one whose file has the least hash, which is as good as a random one."""
        rows = self.rows(part)
        rows = rows[np.argsort([self.catalog.digests[row] for row in rows], kind="stable")]
        return np.sort(self.catalog.rows["lesion"].iloc[rows].drop_duplicates().index.to_numpy(int))

    def details(self, rows: np.ndarray) -> pd.DataFrame:
        return self.catalog.details.reindex(index=self.catalog.rows["image"].iloc[rows], columns=DETAILS)

    @property
    def lesion_sizes(self) -> np.ndarray:
        """For each row, how many images its lesion has."""
        return self.catalog.rows.groupby("lesion")["image"].transform("size").to_numpy()

    def groups(self, part: str) -> np.ndarray:
        """Named after its lesions, a group gets the resamples that `score` draws for the same images."""
        return self.catalog.rows.iloc[self.rows(part)].groupby("group")["lesion"].transform("min").to_numpy()


def needs_download(data: ConfigDict) -> bool:
    return not data.dir and data.name in REMOTES


def open_catalog(config: ConfigDict) -> tuple[Catalog, list[str]]:
    """With the problems that bar training on it."""
    data = config.data
    if needs_download(data):
        folder = download.fetch(data.name)
    elif data.dir:
        folder = fetched(data.dir)
    else:
        folder = cache_dir("datasets") / f"generated-{data.generated_lesions}-{data.size}px"
        generated.draw_dataset(folder, lesions=data.generated_lesions, size=data.size, seed=0)
    catalog, problems = survey(folder, Options(**reading_options(config)))
    return dataclasses.replace(catalog, terms=data.licence), problems


def split(config: ConfigDict, catalog: Catalog) -> pd.DataFrame:
    return make_splits(catalog, **{key: value for key, value in config.split.items() if key != "given"})


def split_stamp(config: ConfigDict, catalog: Catalog, splits: pd.DataFrame) -> "Stamp":
    return {
        "data.fingerprint": catalog.fingerprint,
        **{f"split.{key}": value for key, value in config.split.items() if key != "given"},
        "split.fingerprint": hashlib.sha256(",".join(splits["part"]).encode()).hexdigest(),
    }


def training_masks(config: ConfigDict, masks: Masks, splits: pd.DataFrame) -> str:
    """A fingerprint of the masks that any split's localizer may learn from."""
    trains = (splits["part"] == "train").to_numpy().reshape(splits["fold"].nunique(), -1).any(0)
    return masks.fingerprint(np.flatnonzero(trains & config.localize.masks))


def folds(catalog: Catalog, images: Mapping[int, Images], masks: Masks, splits: pd.DataFrame) -> list[Fold]:
    parts = splits["part"].to_numpy(str).reshape(-1, len(catalog.rows))
    return [Fold(number, catalog, images, masks, row) for number, row in enumerate(parts)]
