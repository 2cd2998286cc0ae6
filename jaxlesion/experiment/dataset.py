"""The stages that lead from a config to split, decoded images."""

import dataclasses
import hashlib
import zlib
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from jaxlesion.config.schema import Config
from jaxlesion.data import generated
from jaxlesion.data.cache.prepared import Images
from jaxlesion.data.catalog import Catalog, survey
from jaxlesion.data.downloads import download
from jaxlesion.data.downloads.remotes import REMOTES
from jaxlesion.data.intake.metadata import METADATA
from jaxlesion.data.intake.options import Options
from jaxlesion.data.masks import Masks
from jaxlesion.data.splits import make_splits
from jaxlesion.experiment.store.keys import Key, section
from jaxlesion.runtime.buckets import fetched
from jaxlesion.runtime.files import cache_dir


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

    def whole_pixels(self, size: int) -> Callable[[np.ndarray], np.ndarray]:
        return self.images[size].__getitem__

    def one_a_lesion(self, part: str) -> np.ndarray:
        """Of each lesion's rows, the one whose file has the least hash, which is as good as a random one."""
        rows = self.rows(part)
        rows = rows[np.argsort([self.catalog.digests[row] for row in rows], kind="stable")]
        return np.sort(self.catalog.rows["lesion"].iloc[rows].drop_duplicates().index.to_numpy(int))

    def metadata(self, rows: np.ndarray) -> pd.DataFrame:
        return self.catalog.metadata.reindex(index=self.catalog.rows["image"].iloc[rows], columns=METADATA)

    @property
    def lesion_sizes(self) -> np.ndarray:
        """For each row, how many images its lesion has."""
        return self.catalog.rows.groupby("lesion")["image"].transform("size").to_numpy()

    def seed(self, seed: int, name: str) -> int:
        """A seed follows a name, so adding or reordering members and stages changes no other."""
        return zlib.crc32(f"{seed}/{self.number}/{name}".encode())

    def groups(self, rows: np.ndarray) -> np.ndarray:
        """Named after its lesions, a group gets the resamples that `score` draws for the same images."""
        return self.catalog.rows.iloc[rows].groupby("group")["lesion"].transform("min").to_numpy()


def needs_download(config: Config) -> bool:
    return not config.data.dir and config.data.name in REMOTES


def open_catalog(config: Config) -> tuple[Catalog, list[str]]:
    """With the problems that bar training on it."""
    data = config.data
    if needs_download(config):
        folder = download.fetch(data.name)
    elif data.dir:
        folder = fetched(data.dir)
    else:
        folder = cache_dir("datasets") / f"generated-{data.generated_lesions}-{data.size}px"
        generated.draw_dataset(folder, lesions=data.generated_lesions, size=data.size, seed=0)
    options = {
        field.name: vars(data)[field.name]
        for field in dataclasses.fields(Options)
        if field.name in vars(data)
    }
    catalog, problems = survey(folder, Options(config.columns.named, config.split.given, **options))
    return dataclasses.replace(catalog, terms=data.licence), problems


def split(config: Config, catalog: Catalog) -> pd.DataFrame:
    return make_splits(catalog, **{key: value for key, value in vars(config.split).items() if key != "given"})


def split_key(config: Config, catalog: Catalog, splits: pd.DataFrame) -> Key:
    return {
        "data.fingerprint": catalog.fingerprint,
        **section("split", config.split, "seed", "by", "shares", "fixed_test", "repeats", "folds"),
        "split.fingerprint": hashlib.sha256(",".join(splits["part"]).encode()).hexdigest(),
    }


def training_masks(config: Config, masks: Masks, splits: pd.DataFrame) -> str:
    """A fingerprint of the masks that any split's localizer may learn from."""
    trains = (splits["part"] == "train").to_numpy().reshape(splits["fold"].nunique(), -1).any(0)
    return masks.fingerprint(np.flatnonzero(trains & config.localize.masks))


def folds(catalog: Catalog, images: Mapping[int, Images], masks: Masks, splits: pd.DataFrame) -> list[Fold]:
    parts = splits["part"].to_numpy(str).reshape(-1, len(catalog.rows))
    return [Fold(number, catalog, images, masks, row) for number, row in enumerate(parts)]
