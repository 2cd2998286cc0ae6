"""What a run will do with its data."""

import dataclasses

import pandas as pd
from ml_collections import ConfigDict

from jaxlesion.data.catalog import Catalog
from jaxlesion.data.intake.classes import class_key
from jaxlesion.data.masks import Masks, match_masks
from jaxlesion.errors import InputError
from jaxlesion.pipeline import dataset

_USUAL_POSITIVES = ("mel", "melanoma", "malignant")


def positive_class(config: ConfigDict, catalog: Catalog) -> int | None:
    """The index of the class that is screened for."""
    index, given = {class_key(name): k for k, name in enumerate(catalog.classes)}, config.confidence.positive
    if given and class_key(given) not in index:
        raise InputError(
            f"config.confidence.positive is {given!r}. Name one of {', '.join(catalog.classes)}."
        )
    return next((index[name] for name in (class_key(given), *_USUAL_POSITIVES) if name in index), None)


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    catalog: Catalog
    splits: pd.DataFrame
    masks: Masks


def plan(config: ConfigDict) -> Plan:
    """Raises if a run cannot start."""
    catalog = dataset.open_catalog(config)
    positive_class(config, catalog)
    splits = dataset.split(config, catalog)
    return Plan(
        catalog, splits, match_masks(catalog.masks, catalog.files) if config.localize.enabled else Masks()
    )
