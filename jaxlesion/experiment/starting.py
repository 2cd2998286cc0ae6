"""What a member starts from or is taught by. The images of a jaxlesion model then never test it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from jaxlesion.backbones import weights
from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.config.schema import Config
from jaxlesion.data.cache.prepared import prepare
from jaxlesion.data.catalog import Catalog
from jaxlesion.data.hashes import among, perceptual_hashes
from jaxlesion.data.intake.class_map import matching
from jaxlesion.errors import InputError
from jaxlesion.methods import SHIFTING
from jaxlesion.model import file, pretrained
from jaxlesion.model.model import Model
from jaxlesion.model.scorer import BLOCK_IMAGES
from jaxlesion.runtime import plugins
from jaxlesion.runtime.buckets import is_remote
from jaxlesion.runtime.progress import say
from jaxlesion.training.distillation import Teacher


@dataclasses.dataclass(frozen=True, eq=False)
class StartingModel:
    """Its first split. `entries` has each member's network, size and variables, and `trained` its hashes.

    `localizes` has the settings that the `localizer`'s variables were fitted for.
    """

    entries: list[tuple[str, int, Variables]]
    classes: list[str]
    prior: np.ndarray
    licence: str
    trained: np.ndarray
    localizer: Variables
    localizes: dict[str, Any]

    @property
    def firsts(self) -> dict[str, tuple[int, Variables]]:
        """The size and the variables of each network's first use."""
        firsts: dict[str, tuple[int, Variables]] = {}
        for network, size, own in self.entries:
            firsts.setdefault(network, (size, own))
        return firsts


def model_at(source: str) -> StartingModel | None:
    """None if `train.weights` is not a workdir, an export or a model's file."""
    if source in (*weights.PRETRAINED, "random"):
        return None
    if is_remote(source):
        return _read(source, 0)
    path = pretrained.resolved(source)
    if not (path.is_dir() or file.is_model(path)):
        return None
    own = path / file.MODEL_FILE if path.is_dir() else path
    return _read(str(path.resolve()), own.stat().st_mtime_ns if own.exists() else 0)


@functools.lru_cache(2)
def _read(source: str, _: int) -> StartingModel:
    _file, tree, fields = file.read(source)
    return StartingModel(
        [
            (own["network"], own["size"], tree["0"]["members"][name])
            for name, own in fields["members"].items()
        ],
        fields["classes"],
        np.array(fields["decision"]["prior"]),
        fields["licence"],
        tree["0"]["trained"],
        tree["0"].get("localizer", {}),
        {**(fields["localization"] or {}), "size": fields["size"]},
    )


def implied_settings(source: str, with_sizes: bool) -> dict[str, str]:
    """As typed: the members of a model. A user's own network is left out, since that would run its code."""
    model = model_at(source)
    firsts = model.firsts if model else {}
    sizes = {name: size for name, (size, _) in firsts.items() if not plugins.is_reference(name)}
    if not sizes:
        return {}
    return {"members": ",".join(sizes), **({"train.size": repr(sizes)} if with_sizes else {})}


def variables(backbone: Backbone, source: str) -> Variables | None:
    """None for random ones. Of a model's members with that network, those of the nearest in size."""
    if not (model := model_at(source)):
        return weights.starting(backbone, source)
    if backbone.name not in model.firsts:
        raise InputError(
            f"config.train.weights is {source}, which has no {backbone.name}. "
            f"Set --config.members={','.join(model.firsts)}."
        )
    alike = [entry for entry in model.entries if entry[0] == backbone.name]
    return min(alike, key=lambda entry: abs(entry[1] - backbone.size))[2]


def with_head(
    backbone: Backbone, start: Variables, source: str, classes: Sequence[str], prior: np.ndarray
) -> Variables:
    """A model's own head if it has all the classes, or else a new one. Either expects them as in `prior`."""
    model = model_at(source)
    if not (model and (columns := _columns(model, classes))):
        return weights.with_new_head(backbone, start, len(classes), np.log(prior))
    head = start["params"]["head"]
    bias = head["bias"][columns] + np.log(prior / model.prior[columns], dtype=np.float32)
    return {
        **start,
        "params": {**start["params"], "head": {"kernel": head["kernel"][:, columns], "bias": bias}},
    }


def _columns(model: StartingModel, classes: Sequence[str]) -> list[int] | None:
    """Where the model has each of the classes, if it has them all."""
    known = [matching(name, model.classes) for name in classes]
    whole = None not in known and len(set(known)) == len(known)
    return [model.classes.index(str(name)) for name in known] if whole else None


def teacher_identity(source: str) -> str:
    """Raises `InputError` unless that model can teach."""
    model = file.load(source)
    if model.crop_detail or SHIFTING not in model.folds[0].heads:
        raise InputError(
            f"config.train.teacher is {source}. A teacher must be a shift ensemble that sees whole images."
        )
    return f"model {model.folds[0].weights.fingerprint[:16]}"


def teacher(source: str, classes: Sequence[str], prior: np.ndarray) -> Teacher:
    model, start = file.load(source), model_at(source)
    if not (start and _columns(start, classes)):
        raise InputError(
            f"config.train.teacher is {source}, whose classes are {', '.join(model.classes)}. It must know "
            f"each of this data's: {', '.join(classes)}."
        )
    backbones, members = [own.backbone for own in model.members.values()], model.folds[0].weights.members
    pairs = zip(backbones, model.members, strict=True)
    return Teacher(backbones, [with_head(own, members[name], source, classes, prior) for own, name in pairs])


def _models(config: Config) -> dict[str, StartingModel]:
    sources = (source for own in config.recipes.values() for source in (own.weights, own.teacher) if source)
    return {source: model for source in sources if (model := model_at(source))}


def localizer(config: Config) -> Variables | None:
    """That of the first starting model which has one with this config's settings, if it may be inherited."""
    wanted = {name: getattr(config.localize, name) for name in ("network", "stages", "context")}
    wanted["size"] = config.data.size
    models = _models(config).values() if config.localize.inherit else ()
    return next((own.localizer for own in models if wanted.items() <= own.localizes.items()), None)


def for_data(config: Config, catalog: Catalog) -> Config:
    """Under `train.probe_below` lesions a starting model is not trained, nor is its head if that serves."""
    recipes = dict(config.train)
    for name, own in config.recipes.items():
        if catalog.rows["lesion"].nunique() < own.probe_below and (model := model_at(own.weights)):
            knows = _columns(model, catalog.classes)
            recipes[name] = dataclasses.replace(own, epochs=0, probe_below=0 if knows else own.probe_below)
            work = "it is only calibrated, since it knows the classes" if knows else "only its head is fitted"
            say(f"These are few lesions to train {name} on, so {work}. --config.train.epochs trains it.")
    return dataclasses.replace(config, train=recipes)


def kept_from_tests(config: Config, catalog: Catalog, splits: pd.DataFrame) -> tuple[Catalog, pd.DataFrame]:
    """Each group with an image that a starting model learnt from is trained on, in every split."""
    if not (models := _models(config)):
        return catalog, splits
    images, rows = prepare(catalog, config.data.size, config.data.prepared), np.arange(len(catalog.rows))
    blocks = np.split(rows, range(BLOCK_IMAGES, len(rows), BLOCK_IMAGES))
    hashes = np.concatenate([perceptual_hashes(images[own]) for own in blocks])
    seen = np.any([among(hashes, model.trained) for model in models.values()], 0)
    seen = catalog.rows["group"].isin(catalog.rows["group"][seen]).to_numpy()
    terms = " ".join(dict.fromkeys(model.licence for model in models.values()))
    notes = [f"Training builds on {', '.join(map(pretrained.short_name, models))}. Its data's terms: {terms}"]
    moved = splits.assign(part=splits["part"].mask(np.resize(seen, len(splits)), "train"))
    if seen.any():
        notes.append(
            f"That model learnt from {seen.sum():,} of these images, or from their lesions or patients. "
            "They are used for training alone."
        )
    held_out = [own[own["part"] != "train"][["fold", "part"]].value_counts() for own in (splits, moved)]
    if len(held_out[1]) < len(held_out[0]):
        raise InputError(
            f"{notes[-1]} That leaves too few to hold out. Start from --config.train.weights=imagenet."
        )
    for note in notes:
        say(note)
    if terms != catalog.licence:
        catalog = dataclasses.replace(catalog, terms=f"{catalog.licence} The starting model's data: {terms}")
    return dataclasses.replace(catalog, notes=(*catalog.notes, *notes)), moved


def remembering(config: Config, model: Model) -> Model:
    """With the images of any starting model among those that it was trained on."""
    return model.having_seen(*(own.trained for own in _models(config).values()))
