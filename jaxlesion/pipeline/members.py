"""The training stage: each member of the ensemble, on each split."""

import dataclasses
import hashlib
import shutil
import zlib
from pathlib import Path

import jax
from ml_collections import ConfigDict

from jaxlesion.errors import InputError
from jaxlesion.models import weights
from jaxlesion.models.network import Variables
from jaxlesion.models.zoo import ARCHITECTURES
from jaxlesion.pipeline.config import for_network
from jaxlesion.pipeline.dataset import Fold
from jaxlesion.pipeline.tensors import load_tree, save_tree
from jaxlesion.pipeline.workdir import WEIGHTS_FILE, Stamp, Workdir, has_work, read_json, require_same
from jaxlesion.runtime.files import write_json
from jaxlesion.training.recipe import Augmentation, Recipe


@dataclasses.dataclass(frozen=True)
class Member:
    """`name` is the network's, numbered from its second use. `weights` says what it starts from."""

    name: str
    network: str
    weights: str
    recipe: Recipe
    stamp: Stamp


def plan(config: ConfigDict) -> list[Member]:
    members = []
    for position, network in enumerate(config.members):
        use = config.members[: position + 1].count(network)
        train, augment = for_network(config.train, network), config.augment.to_dict()
        del train["checkpoint_steps"]
        if not augment.pop("enabled"):
            augment = dict.fromkeys(augment, 0.0)
        start = train.pop("weights")
        stamp = {
            "seed": config.seed,
            "data.size": config.data.size,
            "train.weights": start if start in ("imagenet", "random") else f"sha256 {_digest(start)}",
            **{f"train.{key}": value for key, value in train.items()},
            **{f"augment.{key}": value for key, value in augment.items()},
        }
        recipe = Recipe(**train, augmentation=Augmentation(**augment))
        members.append(Member(f"{network}_{use}" if use > 1 else network, network, start, recipe, stamp))
    return members


def _digest(name: str) -> str:
    path = Path(name).expanduser()
    if not path.is_file():
        raise InputError(
            f"config.train.weights is {name!r}. It must be imagenet, random or a file that exists."
        )
    return hashlib.sha256(path.read_bytes()).hexdigest()[:16]


def is_trained(member: Member, workdir: Workdir, fold: int) -> bool:
    """Raises if the workdir holds this member trained, wholly or partly, in another way."""
    folder = workdir.member(fold, member.name)
    if has_work(folder):
        require_same(read_json(folder / "stamp.json"), member.stamp, f"{folder} was trained")
    return (folder / WEIGHTS_FILE).exists()


def pretrained(member: Member) -> Variables | None:
    """What the member starts from, or None for random weights. Raises if it cannot be trained."""
    if member.recipe.batch_size % jax.device_count():
        raise InputError(
            f"config.train.batch_size is {member.recipe.batch_size}. "
            f"It must be a multiple of the {jax.device_count()} devices."
        )
    if member.weights == "random":
        return None
    path = (
        weights.fetch(member.network) if member.weights == "imagenet" else Path(member.weights).expanduser()
    )
    return weights.read(member.network, path)


def fit(member: Member, start: Variables | None, fold: Fold, workdir: Workdir, checkpoint_steps: int) -> None:
    # Orbax takes seconds to import, which a run with nothing left to train is spared.
    from jaxlesion.training.loop import Rows, train

    def rows(part: str) -> Rows:
        chosen = fold.rows(part)
        return Rows(lambda positions: fold.images[chosen[positions]], fold.catalog.labels[chosen])

    # The seed follows the name, so adding or reordering members changes no other member.
    seed = zlib.crc32(f"{member.stamp['seed']}/{fold.number}/{member.name}".encode())
    architecture, classes = ARCHITECTURES[member.network], len(fold.catalog.classes)
    if start is None:
        start = weights.random(member.network, seed)
    folder = workdir.member(fold.number, member.name)
    write_json(folder / "stamp.json", member.stamp)
    variables, history = train(
        seed,
        architecture,
        weights.with_new_head(member.network, start, classes),
        member.recipe,
        rows("train"),
        rows("validation"),
        name=member.name,
        folder=folder / "checkpoints",
        checkpoint_steps=checkpoint_steps,
    )
    write_json(folder / "history.json", history)
    save_tree(folder / WEIGHTS_FILE, variables)
    shutil.rmtree(folder / "checkpoints")


def trained_variables(member: Member, workdir: Workdir, fold: int) -> Variables:
    return load_tree(workdir.member(fold, member.name) / WEIGHTS_FILE)[0]
