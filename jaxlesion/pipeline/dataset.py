"""The stages that lead from a config to split, decoded images."""

import dataclasses
import hashlib
from pathlib import Path

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from jaxlesion.data import download, generated
from jaxlesion.data.catalog import Catalog, read_catalog
from jaxlesion.data.prepared import Images
from jaxlesion.pipeline.workdir import Stamp
from jaxlesion.runtime.files import cache_dir


@dataclasses.dataclass(frozen=True)
class Fold:
    """One split of the images. `parts` names each catalog row's part."""

    number: int
    catalog: Catalog
    images: Images
    parts: np.ndarray

    def rows(self, part: str) -> np.ndarray:
        return np.flatnonzero(self.parts == part)


def needs_download(data: ConfigDict) -> bool:
    return not data.dir and data.name != "generated"


def open_catalog(data: ConfigDict) -> Catalog:
    if needs_download(data):
        folder = download.fetch(data.name)
    elif data.dir:
        folder = Path(data.dir)
    else:
        folder = cache_dir("datasets") / f"generated-{data.generated_lesions}-{data.size}px"
        generated.draw_dataset(folder, lesions=data.generated_lesions, size=data.size, seed=0)
    catalog = read_catalog(folder, skip_missing=data.skip_missing)
    return catalog.select(data.classes) if data.classes else catalog


def split_stamp(config: ConfigDict, catalog: Catalog, splits: pd.DataFrame) -> Stamp:
    return {
        "data.fingerprint": catalog.fingerprint,
        **{f"split.{key}": value for key, value in config.split.items()},
        "split.fingerprint": hashlib.sha256(",".join(splits["part"]).encode()).hexdigest(),
    }


def folds(catalog: Catalog, images: Images, splits: pd.DataFrame) -> list[Fold]:
    parts = splits["part"].to_numpy(str).reshape(-1, len(catalog.rows))
    return [Fold(number, catalog, images, row) for number, row in enumerate(parts)]
