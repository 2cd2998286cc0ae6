"""The training stage: each member of the ensemble, on each split."""

import contextlib
import dataclasses
import functools
import hashlib
import shutil
import zlib
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from jaxlesion.errors import DamagedError, InputError
from jaxlesion.models import weights
from jaxlesion.models.network import Variables, residual_branches
from jaxlesion.models.variants import short_name
from jaxlesion.models.zoo import ARCHITECTURES, PUBLISHED
from jaxlesion.pipeline.config import for_network
from jaxlesion.pipeline.dataset import Fold
from jaxlesion.pipeline.tensors import fingerprint, load_tree, save_tree
from jaxlesion.pipeline.workdir import (
    MODEL_FILE,
    WEIGHTS_FILE,
    Stamp,
    Workdir,
    has_work,
    read_json,
    require_same,
)
from jaxlesion.runtime.cluster import led
from jaxlesion.runtime.files import write_json
from jaxlesion.runtime.progress import say
from jaxlesion.training.feeding import Rows
from jaxlesion.training.recipe import Augmentation, Recipe

_NAMED_STARTS = ("imagenet", "random")
_WEIGHTS = "weights.fingerprint"
_HISTORY = {"chosen_epoch", "loss", "validation"}


@dataclasses.dataclass(frozen=True)
class Member:
    """`name` is the network's, numbered from its second use. `weights` says what it starts from."""

    name: str
    network: str
    weights: str
    recipe: Recipe
    stamp: Stamp
    cropped: bool = False


def plan(config: ConfigDict) -> list[Member]:
    """With crops, each is named `<name>_crop`, and the control's twins on whole images follow them."""
    members = []
    for position, network in enumerate(config.members):
        use = config.members[: position + 1].count(network)
        train, augment = for_network(config.train, network), config.augment.to_dict()
        del train["checkpoint_steps"]
        if not augment.pop("enabled"):
            augment = dict.fromkeys(augment, 0.0)
        if train["drop_path"] and not residual_branches(ARCHITECTURES[network]):
            raise InputError(
                f"{network} has no residual branch to drop. Set its config.train.drop_path to 0."
            )
        start = train.pop("weights")
        stamp = {
            "seed": config.seed,
            "data.size": config.data.size,
            "train.weights": _identity(start),
            **{f"train.{key}": value for key, value in train.items() if value or key != "drop_path"},
            **{f"augment.{key}": value for key, value in augment.items()},
        }
        recipe = Recipe(**train, augmentation=Augmentation(**augment))
        name = short_name(network)
        members.append(Member(f"{name}_{use}" if use > 1 else name, network, start, recipe, stamp))
    if not config.localize.crop:
        return members
    crops = localizer_stamp(config) | _localize(config, "margin", "contour_steps", "detail")
    cropped = [
        dataclasses.replace(m, name=f"{m.name}_crop", stamp=m.stamp | crops, cropped=True) for m in members
    ]
    return cropped + members if config.localize.control else cropped


def with_masks(planned: Sequence[Member], fingerprint: str) -> list[Member]:
    """Crops depend on the masks that the localizer learnt from, and so does what is trained on them."""
    masks = {"masks.fingerprint": fingerprint}
    return [dataclasses.replace(m, stamp=m.stamp | masks) if m.cropped else m for m in planned]


def stem_weights(config: ConfigDict) -> str:
    """`train.weights` for the localizer's network. A file that is given for all members is theirs alone."""
    given, network = config.train.to_dict()["weights"], config.localize.network
    if network not in PUBLISHED:
        return "random"
    if isinstance(given, dict):
        return given.get(short_name(network), "imagenet")
    return given if given in _NAMED_STARTS or network in config.members else "imagenet"


def localizer_stamp(config: ConfigDict) -> Stamp:
    stem = {"seed": config.seed, "localize.weights": _identity(stem_weights(config))}
    return stem | _localize(config, "network", "stages", "context", "steps", "masks")


def seed_for(seed: int, fold: int, name: str) -> int:
    """A seed follows a name, so adding or reordering members and stages changes no other."""
    return zlib.crc32(f"{seed}/{fold}/{name}".encode())


def _localize(config: ConfigDict, *keys: str) -> Stamp:
    return {f"localize.{key}": config.localize[key] for key in keys}


def _identity(start: str) -> str:
    if start in _NAMED_STARTS:
        return start
    path = Path(start).expanduser()
    if not path.is_file():
        raise InputError(
            f"config.train.weights is {start!r}. It must be imagenet, random or a file that exists."
        )
    return f"sha256 {hashlib.sha256(path.read_bytes()).hexdigest()[:16]}"


@led
def is_trained(member: Member, workdir: Workdir, fold: int) -> bool:
    """Raises if the workdir holds this member trained, wholly or partly, in another way."""
    folder = workdir.member(fold, member.name)
    if has_work(folder):
        if not (stamp := read_json(folder / "stamp.json")):
            raise InputError(
                f"{folder}/stamp.json is missing or damaged, so it is not known how that member was trained. "
                "Restore it, or delete its folder to train it again."
            )
        require_same(stamp, member.stamp, f"{folder} was trained")
    return (folder / WEIGHTS_FILE).exists()


@led
def pending(planned: Sequence[Member], workdir: Workdir, folds: int) -> list[Member]:
    """The members that some split has yet to train."""
    # Every split is asked, since any of them may hold a member that was trained in another way.
    return [m for m in planned if sum(is_trained(m, workdir, fold) for fold in range(folds)) < folds]


@led
def pretrained(network: str, start: str) -> Variables | None:
    """The variables that `start` names, or None for random weights."""
    if start == "random":
        return None
    return weights.read(network, weights.fetch(network) if start == "imagenet" else Path(start).expanduser())


def fit(
    member: Member,
    start: Variables | None,
    pixels: Callable[[np.ndarray], np.ndarray],
    fold: Fold,
    workdir: Workdir,
    checkpoint_steps: int,
) -> None:
    """`pixels` maps the catalog's rows to what the member sees."""
    # Orbax takes seconds to import, which a run with nothing left to train is spared.
    from jaxlesion.reporting.tensorboard import write_curves
    from jaxlesion.runtime.checkpoints import Checkpoints
    from jaxlesion.training.loop import train

    def rows(part: str) -> Rows:
        chosen = fold.rows(part)
        return Rows(lambda positions: pixels(chosen[positions]), fold.catalog.labels[chosen])

    seed = seed_for(member.stamp["seed"], fold.number, member.name)
    architecture, classes = ARCHITECTURES[member.network], len(fold.catalog.classes)
    if start is None:
        start = weights.random(member.network, seed)
    folder = workdir.member(fold.number, member.name)
    led(write_json)(folder / "stamp.json", member.stamp)
    variables, history = train(
        seed,
        architecture,
        weights.with_new_head(member.network, start, classes),
        member.recipe,
        rows("train"),
        rows("validation"),
        name=member.name,
        checkpoints=Checkpoints(folder / "checkpoints", workdir.keep if workdir.mirror else None),
        checkpoint_steps=checkpoint_steps,
        watch=functools.partial(
            led(write_curves), workdir.root / "tensorboard" / f"fold{fold.number}" / member.name
        ),
    )
    _finish(folder, variables, history, workdir)


@led
def _finish(folder: Path, variables: Variables, history: dict, workdir: Workdir) -> None:
    write_json(folder / "history.json", history)
    _record_weights(folder, variables)
    save_tree(folder / WEIGHTS_FILE, variables)
    shutil.rmtree(folder / "checkpoints")
    workdir.keep()


def _record_weights(folder: Path, variables: Variables) -> None:
    write_json(folder / "stamp.json", read_json(folder / "stamp.json") | {_WEIGHTS: fingerprint(variables)})


@led
def trained_variables(member: Member, workdir: Workdir, fold: int) -> Variables:
    """Damaged weights are restored from the workdir's model, if that holds the same ones."""
    folder, model = workdir.member(fold, member.name), workdir.root / MODEL_FILE
    path, recorded = folder / WEIGHTS_FILE, read_json(folder / "stamp.json").get(_WEIGHTS)
    own = _readable(path)
    if own and fingerprint(own) == recorded:
        return own
    copy = _readable(model).get(str(fold), {}).get("members", {}).get(member.name)
    if copy and fingerprint(copy) == recorded:
        say(f"{path} is damaged, and is restored from {model}.")
        save_tree(path, copy)
        return copy
    # Workdir format 1 has no record, so the two copies can only vouch for each other.
    if own and not recorded and fingerprint(copy or own) == fingerprint(own):
        _record_weights(folder, own)
        return own
    doubt = f", or else {model} is, since they differ" if own and not recorded else ""
    raise InputError(
        f"{path} is damaged{doubt}. Restore the damaged file, or delete it to have it made again."
    )


def _readable(path: Path) -> dict:
    try:
        return load_tree(path)[0]
    except (DamagedError, FileNotFoundError):
        return {}


@led
def histories(names: Sequence[str], workdir: Workdir, fold: int) -> dict[str, dict]:
    """Each member's training curves. Lost ones are taken from the earlier results, or else left out."""
    earlier = {}
    with contextlib.suppress(LookupError, TypeError):
        earlier = read_json(workdir.root / "metrics.json")["splits"][fold]["training"]
    found = {}
    for name in names:
        path = workdir.member(fold, name) / "history.json"
        if (own := read_json(path)).keys() >= _HISTORY:
            found[name] = own
        elif name in earlier:
            write_json(path, found.setdefault(name, earlier[name]))
        else:
            say(f"{path} is missing or damaged, so the results lack that member's training curves.")
    return found
