"""What a run will do with its data."""

import dataclasses
from collections.abc import Callable
from typing import TypeVar

import pandas as pd
from ml_collections import ConfigDict

from jaxlesion.data.catalog import Catalog
from jaxlesion.data.intake.classes import class_key
from jaxlesion.data.masks import Masks, match_masks
from jaxlesion.errors import InputError
from jaxlesion.pipeline import dataset
from jaxlesion.runtime.progress import say

Result = TypeVar("Result")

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
    """With `problems`, a run cannot start, and `splits` and `masks` may be empty."""

    catalog: Catalog
    splits: pd.DataFrame
    masks: Masks
    problems: tuple[str, ...]


def draft(config: ConfigDict) -> Plan:
    """The plan as far as it can be made. Raises only if the data has no labels to go on."""
    catalog, problems = dataset.open_catalog(config)

    def attempt(step: Callable[[], Result], otherwise: Result) -> Result:
        try:
            return step()
        except InputError as error:
            problems.append(str(error))
            return otherwise

    splits, masks = pd.DataFrame(), Masks()
    if len(catalog.rows):
        attempt(lambda: positive_class(config, catalog), None)
        splits = attempt(lambda: dataset.split(config, catalog), splits)
        if config.split.by == "lesion":
            problems += catalog.leaks
        if config.localize.enabled:
            masks = attempt(lambda: match_masks(catalog.masks, catalog.files), masks)
    return Plan(catalog, splits, masks, tuple(dict.fromkeys(problems)))


def plan(config: ConfigDict) -> Plan:
    """Raises if a run cannot start, and else says what is left out."""
    drafted = draft(config)
    if drafted.problems:
        raise InputError(drafted.problems[0])
    for remark in drafted.catalog.remarks:
        say(remark)
    return drafted
