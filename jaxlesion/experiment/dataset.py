"""The stages that lead from a config to split, decoded images."""

import dataclasses
import functools
import hashlib
import zlib
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pandas as pd

from jaxlesion.config.schema import POOLED_FOLDS, Config
from jaxlesion.data import generated
from jaxlesion.data.cache.prepared import Images
from jaxlesion.data.catalog import Catalog
from jaxlesion.data.downloads import download
from jaxlesion.data.downloads.remotes import REMOTES
from jaxlesion.data.intake.metadata import METADATA
from jaxlesion.data.intake.options import Options
from jaxlesion.data.masks import Masks
from jaxlesion.data.splits import assign_folds, make_splits
from jaxlesion.data.survey import survey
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

    def folds(self, rows: np.ndarray, count: int) -> np.ndarray:
        """For cross-validation within those rows: each one's fold, from 0. Groups stay whole."""
        own = self.catalog.rows.iloc[rows]
        return np.unique(assign_folds(own["group"], own["label"], count), return_inverse=True)[1]

    def whole_pixels(self, size: int) -> Callable[[np.ndarray], np.ndarray]:
        return self.images[size].__getitem__

    def seed(self, seed: int, name: str) -> int:
        """A seed follows a name, so adding or reordering members and stages changes no other."""
        return zlib.crc32(f"{seed}/{self.number}/{name}".encode())


def needs_download(config: Config) -> bool:
    return not config.data.dir and config.data.name in REMOTES


def open_catalog(config: Config, known: Sequence[str] = ()) -> tuple[Catalog, list[str]]:
    """With the problems that bar training on it. `known` are the classes of any finished model."""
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
    named, evaluate = config.columns.named, config.evaluate
    if evaluate.readers:  # Their diagnoses are not to be taken for labels.
        named["ignore"] = [*named.get("ignore", ()), *evaluate.readers]
    kept = [name for name in (*evaluate.subgroups, *evaluate.readers) if name not in METADATA]
    catalog, problems = survey(folder, Options(named, config.split.given, kept=kept, known=known, **options))
    return dataclasses.replace(
        catalog.with_readers(evaluate.readers, data.class_map), terms=data.licence
    ), problems


def is_pooled(config: Config, catalog: Catalog) -> bool:
    """Whether the run is a cross-validation with pooled results. Its last split then tests nothing."""
    split = config.split
    few = catalog.rows["lesion"].nunique() < split.pooled_below
    return few and not catalog.parts and split.repeats == 1 and split.shares[-1] > 0


def split(config: Config, catalog: Catalog) -> pd.DataFrame:
    settings = {key: own for key, own in vars(config.split).items() if key not in ("given", "pooled_below")}
    splits: Callable[..., pd.DataFrame] = functools.partial(make_splits, catalog, **settings)
    if not is_pooled(config, catalog):
        return splits()
    fewest = catalog.rows.groupby("label")["group"].nunique().min()
    count = config.split.folds or min(max(fewest, 2), POOLED_FOLDS)
    validation = config.split.shares[1] * config.needs_validation
    shares = np.array([1 - validation, validation, 0, 0])
    tested = splits(shares=(*shares[:3] / 2, 0.5), folds=count)
    whole = splits(shares=tuple(shares), folds=0)
    return pd.concat([tested, whole.assign(fold=count)], ignore_index=True)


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
