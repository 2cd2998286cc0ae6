"""Another site's labelled folder, in the classes of finished models and without the images they know."""

import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from jaxlesion.config.checks import checked
from jaxlesion.config.loading import load_config
from jaxlesion.config.schema import SECTIONS, SITE_SETTINGS, Config
from jaxlesion.data.catalog import Catalog
from jaxlesion.data.intake.class_map import matching, renaming
from jaxlesion.data.intake.classes import in_order
from jaxlesion.data.reading import Reading
from jaxlesion.errors import InputError
from jaxlesion.experiment import dataset
from jaxlesion.experiment.planning import positive_classes
from jaxlesion.model.merging import Merged
from jaxlesion.model.model import Model
from jaxlesion.model.parts import Block, stack
from jaxlesion.runtime.progress import say

type Settings = ConfigDict | str | os.PathLike[str] | None


@dataclasses.dataclass(frozen=True, eq=False)
class Site:
    """The catalog's labels are `classes`, or else their own names if the `models` lack them."""

    config: Config
    catalog: Catalog
    models: Sequence[Merged]

    @property
    def classes(self) -> tuple[str, ...]:
        return self.models[0].classes

    def blocks(self, model: Model) -> Iterator[Block]:
        reading = Reading(self.catalog.files)
        yield from (stack(own) for _, own in reading.blocks(model.decode, model.block_size, "predict"))
        reading.require_all()

    def usable(self, trained_on: np.ndarray) -> tuple[np.ndarray, Catalog]:
        """The rows that can judge the models, and the catalog of those alone."""
        rows = self.catalog.rows
        new = ~rows["group"].isin(rows["group"][trained_on]).to_numpy()
        known = rows["label"].isin(self.classes).to_numpy()
        if not (new & known).any():
            raise InputError(
                f"The model was fitted on all {known.sum():,} images, or on their lesions or patients, so "
                "they say nothing of how well it does. Give it others."
            )
        catalog = self.catalog.where(
            new, "images that the model was fitted on, with their lesions and patients"
        )
        catalog = catalog.where(known[new], "images of classes that the model lacks")
        for note in catalog.notes[len(self.catalog.notes) :]:
            say(note)
        return np.flatnonzero(new & known), catalog


def open_site(models: Sequence[Model], folder: str | os.PathLike[str], settings: Settings) -> Site:
    config = checked(settings if isinstance(settings, ConfigDict) else load_config(settings))
    used = {
        section: {key: own for key, own in values.items() if f"{section}.{key}".startswith(SITE_SETTINGS)}
        for section, values in config.settings.items()
        if section in SECTIONS
    }
    config = dataclasses.replace(config, settings={section: own for section, own in used.items() if own})
    data = dataclasses.replace(config.data, dir=os.fspath(folder))
    split = dataclasses.replace(config.split, given=False)
    theirs = list(dict.fromkeys(name for model in models for name in model.classes))
    catalog, problems = dataset.open_catalog(dataclasses.replace(config, data=data, split=split), theirs)
    if problems:
        raise InputError(problems[0])

    names = renaming(config.data.class_map, theirs, strict=False)
    first = [names[own] for own in models[0].classes]
    classes = models[0].classes if tuple(first) == models[0].classes else in_order(first)
    names = {own: matching(new, classes) or new for own, new in names.items()}
    if len(classes) < 2 or any({names[own] for own in model.classes} != set(classes) for model in models):
        each = "; and ".join(", ".join(in_order(map(names.__getitem__, own.classes))) for own in models)
        raise InputError(
            f"The models' classes are {each}. They must be the same two or more: see --config.data.class_map."
        )
    catalog = catalog.relabelled({own: matching(own, classes) or own for own in catalog.classes})
    if not set(catalog.classes) & set(classes):
        raise InputError(
            f"{folder} has the classes {', '.join(catalog.classes)}, and the model has {', '.join(classes)}. "
            'Say which are the same, as in --config.data.class_map="MEL|BCC|AKIEC=malignant; *=benign".'
        )
    for remark in catalog.remarks:
        say(remark)
    positives = positive_classes(config.confidence.positive, classes)
    if not config.confidence.positive and classes == models[0].classes:
        positives = models[0].posterior.positives or positives
    return Site(config, catalog, [Merged(model, names, classes, positives) for model in models])


def output_folder(output: str | os.PathLike[str], folder: str | os.PathLike[str]) -> Path:
    place = Path(output).expanduser()
    if place.resolve().is_relative_to(Path(folder).expanduser().resolve()):
        raise InputError(
            f"{output} is inside the data folder, where its tables would pass for labels. Name another."
        )
    if (place / "workdir.json").exists():
        raise InputError(f"{output} is a run's workdir, whose results would be replaced. Name another.")
    return place
