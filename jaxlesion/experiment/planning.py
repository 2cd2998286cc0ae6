"""What a run will do with its data."""

import dataclasses
import re
from collections.abc import Callable, Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.backbones import catalog as backbones
from jaxlesion.config.schema import Config
from jaxlesion.data.catalog import Catalog
from jaxlesion.data.intake.class_map import matching
from jaxlesion.data.intake.classes import class_key
from jaxlesion.data.intake.files import find_images
from jaxlesion.data.masks import Masks, match_masks
from jaxlesion.errors import InputError
from jaxlesion.experiment import dataset
from jaxlesion.runtime import plugins
from jaxlesion.runtime.progress import say
from jaxlesion.shifting.offsets import lattice

_USUAL_POSITIVES = ("mel", "melanoma", "malignant")


def check(config: Config, workdir: str) -> None:
    """What can be told before JAX is imported, or any data is read."""
    for network in filter(lambda name: not plugins.is_reference(name), config.members):
        backbones.check(network)
    if not backbones.is_known(config.localize.network):
        raise InputError(
            f"config.localize.network is {config.localize.network!r}. Name one of ours, or timm's."
        )
    if "shifting" in config.methods:
        _check_lattice(config, "shifting", config.shifting.rho, config.shifting.stride)
    if config.sweep.enabled:
        _check_lattice(config, "sweep", max(config.sweep.rhos), min(config.sweep.strides))
    data = config.data
    if data.name == "custom" and not data.dir:
        raise InputError("Name the folder of your images and labels with --config.data.dir=DIR.")
    if data.dir and Path(data.dir).expanduser().resolve() == Path(workdir).expanduser().resolve():
        raise InputError(f"{workdir} is the data folder. Name another --workdir, which may be inside it.")
    for address in (workdir, data.dir, data.prepared):
        if "://" in address and not address.startswith("gs://"):
            raise InputError(f"{address} is not a folder or a gs:// address, and no other kind is read.")
    if config.submit.dir:
        find_images([Path(config.submit.dir)])


def _check_lattice(config: Config, section: str, rho: float, stride: int) -> None:
    offsets, members = lattice(rho, stride, config.shifting.shape), len(config.members)
    size = min(recipe.size or config.data.size for recipe in config.recipes.values())
    if len(offsets) < members:
        raise InputError(
            f"config.{section}: rho={rho:g} and stride={stride} give {len(offsets)} shifts, and each of "
            f"the {members} members needs one. Raise rho or lower the stride."
        )
    if 2 * offsets.max() >= size:
        raise InputError(
            f"config.{section}: rho={rho:g} shifts by up to {offsets.max()} pixels, which wraps round an "
            f"image of {size}. Lower rho or raise config.data.size."
        )


def positive_classes(given: str, classes: Sequence[str]) -> list[int]:
    """The indices of what is screened for. `given` is `confidence.positive`."""
    if not given:
        index = {class_key(name): k for k, name in enumerate(classes)}
        return [index[name] for name in _USUAL_POSITIVES if name in index][:1]
    names = [given] if matching(given, classes) else re.split("[,|]", given)
    found = {matching(name.strip(), classes) for name in names}
    if None in found or len(found) == len(classes):
        raise InputError(
            f"config.confidence.positive is {given!r}. Name one of {', '.join(classes)}, "
            "or several but not all."
        )
    return [k for k, name in enumerate(classes) if name in found]


@dataclasses.dataclass(frozen=True, eq=False)
class Plan:
    """With `problems`, a run cannot start, and `splits` and `masks` may be empty."""

    catalog: Catalog
    splits: pd.DataFrame
    masks: Masks
    problems: tuple[str, ...]


def draft(config: Config) -> Plan:
    """The plan as far as it can be made. Raises only if the data has no labels to go on."""
    catalog, problems = dataset.open_catalog(config)

    def attempt[Result](step: Callable[[], Result], otherwise: Result) -> Result:
        try:
            return step()
        except InputError as error:
            problems.append(str(error))
            return otherwise

    splits, masks = pd.DataFrame(), Masks()
    if len(catalog.rows):
        attempt(lambda: positive_classes(config.confidence.positive, catalog.classes), list[int]())
        splits = attempt(lambda: dataset.split(config, catalog), splits)
        if config.split.by == "lesion":
            problems += catalog.leaks
        if config.localize.enabled:
            masks = attempt(lambda: match_masks(catalog.masks, catalog.files), masks)
    return Plan(catalog, splits, masks, tuple(dict.fromkeys(problems)))


def plan(config: Config) -> Plan:
    """Raises if a run cannot start, and else says what is left out."""
    drafted = draft(config)
    if drafted.problems:
        raise InputError(drafted.problems[0])
    for remark in drafted.catalog.remarks:
        say(remark)
    return drafted
