"""The training stage: which members a config asks for, what they start from, and their training."""

import dataclasses
import functools
import hashlib
import os
from collections.abc import Callable
from pathlib import Path

import numpy as np

from jaxlesion.backbones import catalog, weights
from jaxlesion.backbones.backbone import Variables
from jaxlesion.config.schema import Augment, Config, Recipe, member_names
from jaxlesion.errors import InputError
from jaxlesion.experiment import starting
from jaxlesion.experiment.dataset import Fold
from jaxlesion.experiment.probing import Probing
from jaxlesion.experiment.store.keys import Key, section
from jaxlesion.experiment.store.trained import Trained
from jaxlesion.experiment.store.workdir import Workdir
from jaxlesion.methods import UNAUGMENTED
from jaxlesion.model.parts import Member, find_backbone
from jaxlesion.runtime import plugins
from jaxlesion.runtime.cluster import on_process_0
from jaxlesion.runtime.tensors import fingerprint
from jaxlesion.training.classification import check
from jaxlesion.training.feeding import Examples
from jaxlesion.training.finetuning import finetune
from jaxlesion.training.sampling import class_prior


@dataclasses.dataclass(frozen=True)
class Planned:
    """A member to train. `name` is its network's, numbered from the second use."""

    name: str
    member: Member
    recipe: Recipe
    key: Key
    augment: Augment
    cropped: bool = False
    unaugmented: bool = False

    def place(self, workdir: Workdir, fold: int) -> Trained:
        return Trained(workdir, fold, self.name, self.key)


def plan(config: Config) -> list[Planned]:
    """With crops, each is named `<name>_crop`. Any controls follow: on whole images, and unaugmented."""
    planned = _plan(config)
    if not (config.augment.control and config.augment.enabled):
        return planned
    plain = _plan(dataclasses.replace(config, augment=Augment(enabled=False)))[: len(config.members)]
    return planned + [
        dataclasses.replace(own, name=own.name + UNAUGMENTED, unaugmented=True) for own in plain
    ]


def _plan(config: Config) -> list[Planned]:
    planned = []
    for name, network in member_names(config.members).items():
        recipe = config.train[name]
        backbone = find_backbone(network, download=recipe.weights in weights.PRETRAINED)
        member = Member(network, backbone.sized(recipe.size or config.data.size))
        check(member.backbone, recipe)
        planned.append(Planned(name, member, recipe, _key(config, member, recipe), config.augment))
    if not config.localize.crop:
        return planned
    crops = localizer_key(config) | section("localize", config.localize, "margin", "contour_steps", "detail")

    def cropped(own: Planned) -> Planned:
        located_at = {"localize.size": None if own.member.size == config.data.size else config.data.size}
        return dataclasses.replace(
            own, name=f"{own.name}_crop", key=own.key | crops | located_at, cropped=True
        )

    return [*map(cropped, planned), *planned * config.localize.control]


def with_masks(planned: Planned, fingerprint: str) -> Planned:
    """Crops depend on the masks that the localizer learnt from, and so does what is trained on them."""
    return (
        dataclasses.replace(planned, key=planned.key | {"masks.fingerprint": fingerprint})
        if planned.cropped
        else planned
    )


def stem_weights(config: Config) -> str:
    """`train.weights` for the localizer's network."""
    network = config.localize.network
    return config.train[network].weights if catalog.find(network, download=False).weights else "random"


def localizer_key(config: Config) -> Key:
    settings = section("localize", config.localize, "network", "stages", "context", "steps", "masks")
    if inherited := starting.localizer(config):
        settings["localize.inherited.fingerprint"] = fingerprint(inherited)
    return {"seed": config.seed, "localize.weights": _identity(stem_weights(config))} | settings


def fit(
    config: Config,
    planned: Planned,
    start: Variables | None,
    pixels: Callable[[int], Callable[[np.ndarray], np.ndarray]],
    fold: Fold,
    place: Trained,
    probing: Probing,
) -> None:
    """`pixels(size)` maps the catalog's rows to what the member sees, at that size."""
    from jaxlesion.reporting.tensorboard import write_curves  # Slow to import.

    def examples(part: str, size: int = planned.member.size) -> Examples:
        rows, read = fold.rows(part), pixels(size)
        return Examples(lambda positions: read(rows[positions]), fold.catalog.labels[rows])

    backbone, seed, workdir = (
        planned.member.backbone,
        fold.seed(config.seed, planned.name.removesuffix(UNAUGMENTED)),
        place.workdir,
    )
    prior = class_prior(examples("train").labels, len(fold.catalog.classes), planned.recipe.balance)
    variables = starting.with_head(
        backbone, start or weights.random(backbone, seed), planned.recipe.weights, fold.catalog.classes, prior
    )
    history: dict = {}
    teacher = planned.recipe.teacher and starting.teacher(planned.recipe.teacher, fold.catalog.classes, prior)
    place.begin()
    if planned.recipe.probes:
        # Random weights and crops differ from split to split.
        shared = bool(start) and not planned.cropped
        head = probing.head(
            planned.name, planned.key, backbone, variables, pixels(backbone.size), shared=shared
        )
        head["bias"] = head["bias"] + np.log(prior, dtype=np.float32)
        variables = {**variables, "params": {**variables["params"], "head": head}}
    if planned.recipe.epochs:
        variables, history = finetune(
            seed,
            backbone,
            variables,
            planned.recipe,
            planned.augment,
            examples("train"),
            examples("validation"),
            name=planned.name,
            checkpoints=workdir.checkpoints(place.folder / "checkpoints"),
            sources=functools.partial(examples, "train"),
            teacher=teacher or None,
            watch=functools.partial(
                on_process_0(write_curves), workdir.root / "tensorboard" / f"fold{fold.number}" / planned.name
            ),
        )
    place.finish(variables, history)


def _key(config: Config, member: Member, recipe: Recipe) -> Key:
    train, augment = section("train", recipe), section("augment", config.augment)
    del train["train.checkpoint_steps"], train["train.size"], train["train.bits"], augment["augment.control"]
    if not augment.pop("augment.enabled"):
        augment = dict.fromkeys(augment, 0.0)
    sources = list(map(plugins.fingerprint, (member.network, recipe.loss, recipe.optimizer)))
    if recipe.weights in weights.PRETRAINED and isinstance(member.backbone.weights, str | os.PathLike):
        sources.append(_identity(os.fspath(member.backbone.weights)))
    return {
        "seed": config.seed,
        "data.size": member.size,
        **train,
        **augment,
        "train.probe_below": recipe.probes,
        "train.weights": _identity(recipe.weights),
        "train.teacher": recipe.teacher and starting.teacher_identity(recipe.teacher),
        "train.loss": plugins.defined_name(plugins.for_json(recipe.loss)),
        "train.optimizer": plugins.defined_name(plugins.for_json(recipe.optimizer)),
        "source.fingerprint": sources if any(sources) else None,
    }


def _identity(start: str) -> str:
    if start in (*weights.PRETRAINED, "random"):
        return start
    if model := starting.model_at(start):
        return f"model {fingerprint({network: own for network, (_, own) in model.firsts.items()})[:16]}"
    path = Path(start).expanduser()
    if not path.is_file():
        raise InputError(
            f"There is no file {start} of weights. config.train.weights is imagenet, random, a file or "
            "a model."
        )
    return f"sha256 {hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"
