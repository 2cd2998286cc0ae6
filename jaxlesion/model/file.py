"""A model as one safetensors file: its arrays by split, and the rest as JSON in the file's metadata.

The file never runs code that it names. A user's backbone or method has to be passed again.
"""

import dataclasses
import os
import uuid
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import jax
import numpy as np
import safetensors
from flax import traverse_util

from jaxlesion import methods
from jaxlesion.backbones import catalog
from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.errors import DamagedError, InputError
from jaxlesion.methods.head import Head
from jaxlesion.model import migration, pretrained
from jaxlesion.model.localization import Localization
from jaxlesion.model.model import Model
from jaxlesion.model.parts import Fitted, Member, Weights, find_backbone
from jaxlesion.posterior.decision import Decision
from jaxlesion.posterior.metadata import LikelihoodRatios
from jaxlesion.posterior.ood import Detector
from jaxlesion.posterior.probabilities import Posterior
from jaxlesion.runtime import plugins
from jaxlesion.runtime.buckets import fetched, is_remote
from jaxlesion.runtime.files import require_known_format
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.runtime.tensors import CHECKSUM, Arrays, load_tree, save_tree

FORMAT = 5
MODEL_FILE = "model.safetensors"
# Devices differ by far less than this share of the largest feature, and other code by far more.
_SAME_FEATURES = 1e-3


def describe(model: Model) -> dict[str, Any]:
    """All of a model but its arrays, for JSON."""
    members = {name: _described(member.network, member.backbone) for name, member in model.members.items()}
    own = model.localization
    return {
        "format": FORMAT,
        **{name: getattr(model, name) for name in ("classes", "columns", "size", "licence", "named")},
        "members": members,
        "localization": own and own.settings | {"backbone": _described(own.network, own.backbone)},
        "decision": dataclasses.asdict(model.decision),
        "splits": [
            {
                "method": fold.method,
                "heads": {name: _part(head.save(), arrays=False) for name, head in fold.heads.items()},
                "posteriors": {mode: dataclasses.asdict(own) for mode, own in fold.posteriors.items()},
                "metadata": fold.metadata and fold.metadata.logs,
            }
            for fold in model.folds
        ],
    }


def save(model: Model, path: Path) -> None:
    tree: Arrays = {
        str(number): {
            "members": fold.weights.members,
            "localizer": fold.weights.localizer,
            "heads": {name: _part(head.save(), arrays=True) for name, head in fold.heads.items()},
            "ood": fold.ood._asdict() if fold.ood else {},
            "trained": fold.trained,
        }
        for number, fold in enumerate(model.folds)
    }
    tree["features"] = {
        name: _trial_features(member.backbone, model.folds[0].weights.members[name])
        for name, member in model.members.items()
        if plugins.is_reference(member.network)
    }
    save_tree(path, tree, describe(model), pack=True)


def load(
    path: str | os.PathLike[str] = pretrained.NAME,
    *,
    backbones: Sequence[str | Backbone] = (),
    methods: Sequence[str | type[Head]] = (),
) -> Model:
    """Opens the model of a workdir or an export, or a copy of its `model.safetensors`. By default, our own.

    `backbones` and `methods` are those of your own that it was fitted with, as objects or `FILE.py:NAME`.
    """
    file, tree, fields = read(path)
    given = [find_backbone(own) if isinstance(own, str) else _unstored(own) for own in _several(backbones)]
    heads = _head_classes(_several(methods))
    try:
        folds = [_fitted(tree[str(n)], own, heads) for n, own in enumerate(fields["splits"])]
        members = {
            name: _users_member(file, own, given, folds[0].weights.members[name], tree["features"][name])
            if plugins.is_reference(own["network"])
            else Member(own["network"], _restored(own))
            for name, own in fields["members"].items()
        }
        decision, localization = fields["decision"], fields["localization"]
        return Model(
            classes=tuple(fields["classes"]),
            columns=tuple(fields["columns"]),
            size=fields["size"],
            licence=fields["licence"],
            members=members,
            localization=localization
            and Localization(**localization | {"backbone": _restored(localization["backbone"])}),
            decision=Decision(**decision | {name: tuple(decision[name]) for name in ("prior", "prevalence")}),
            folds=tuple(folds),
            named=fields["named"],
        )
    except (KeyError, TypeError, IndexError) as error:
        raise DamagedError(file, f"{type(error).__name__}: {error}") from error


def is_model(path: Path) -> bool:
    """Whether a file is ours, and not just weights."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            return '"splits"' in (file.metadata() or {}).get("jaxlesion", "")
    except OSError, safetensors.SafetensorError:
        return False


def read(path: str | os.PathLike[str]) -> tuple[Path, Arrays, dict[str, Any]]:
    """The file, its arrays and its JSON, in today's format."""
    address = str(path).rstrip("/").removesuffix(f"/{MODEL_FILE}")
    file = fetched(f"{address}/{MODEL_FILE}") if is_remote(path) else pretrained.resolved(path)
    file = file / MODEL_FILE if file.is_dir() else file
    if not file.is_file():
        raise InputError(
            f"There is no model at {file}. Name the workdir of a run that has finished training."
        )
    tree, fields = load_tree(file)
    if not isinstance(fields.get("format"), int):
        raise InputError(f"{file} is not a jaxlesion model. Name a workdir, or its {MODEL_FILE}.")
    require_known_format(fields["format"], FORMAT, file)
    if fields["format"] > 1 and CHECKSUM not in fields:
        raise DamagedError(file, "it has no checksum")
    try:
        if fields["format"] == 1:
            tree, fields = migration.from_format_1(tree, fields)
    except (KeyError, TypeError, IndexError) as error:
        raise DamagedError(file, f"{type(error).__name__}: {error}") from error
    return file, tree, fields


def _several(given: Any) -> list:
    return list(given) if isinstance(given, list | tuple) else [given]


def _described(network: str, backbone: Backbone) -> dict[str, Any]:
    return {"network": network, "size": backbone.size, "mean": backbone.mean, "std": backbone.std}


def _restored(entry: Mapping[str, Any]) -> Backbone:
    backbone = catalog.built(entry["network"])
    return dataclasses.replace(
        backbone, **{name: entry[name] for name in ("size", "mean", "std") if name in entry}
    )


def _unstored(backbone: Backbone) -> Backbone:
    """An object's source is not known, so no program that was traced for another may serve it."""
    return dataclasses.replace(backbone, fingerprint=uuid.uuid4().hex)


def _trial_features(backbone: Backbone, variables: Variables) -> np.ndarray:
    """Of one fixed image. They tell whether a backbone still computes what it did in training."""
    y, x, channel = np.indices((backbone.size, backbone.size, 3))
    image = (7 * x + 3 * y + x * y // 16 + 80 * channel) % 256
    return np.asarray(float32_jit(backbone.features)(variables, image[None].astype(np.uint8)))


def _users_member(
    file: Path, entry: Mapping[str, Any], given: Sequence[Backbone], variables: Variables, wanted: np.ndarray
) -> Member:
    for backbone in (own.sized(entry["size"]) for own in given):
        try:
            error = np.abs(_trial_features(backbone, variables) - wanted).max()
        except Exception:  # Other code fails on these variables in its own ways.
            continue
        if error <= _SAME_FEATURES * np.abs(wanted).max():
            return Member(entry["network"], backbone)
    mend = (
        "None of those given computes the same features. Restore its source as it was, or train again"
        if given
        else f"A model never runs code that it names: give --backbone={entry['network']}, or load(backbones=)"
    )
    raise InputError(f"{file} was trained with your own backbone {entry['network']}. {mend}.")


def _head_classes(given: Sequence[str | type[Head]]) -> dict[str, type[Head]]:
    own = {plugins.defined_name(m) if isinstance(m, str) else m.__name__: m for m in given}
    return {name: methods.find(m) if isinstance(m, str) else m for name, m in own.items()} | methods.METHODS


def _part(saved: Mapping[str, Any], *, arrays: bool) -> dict[str, Any]:
    """Its arrays, or else the rest."""
    flat = traverse_util.flatten_dict(dict(saved))
    return traverse_util.unflatten_dict(
        {
            key: own
            for key, own in flat.items()
            if isinstance(own, np.ndarray | np.generic | jax.Array) == arrays
        }
    )


def _fitted(tree: Arrays, entry: Mapping[str, Any], classes: Mapping[str, type[Head]]) -> Fitted:
    heads = {}
    for name, values in entry["heads"].items():
        flat = traverse_util.flatten_dict(values) | traverse_util.flatten_dict(
            tree.get("heads", {}).get(name, {})
        )
        saved = traverse_util.unflatten_dict(flat)
        heads[name] = classes[name].restore(saved) if name in classes else _NotGiven(name, saved)
    return Fitted(
        weights=Weights(tree["members"], tree.get("localizer", {})),
        heads=heads,
        method=entry["method"],
        posteriors={mode: Posterior(**fields) for mode, fields in entry["posteriors"].items()},
        ood=Detector(**tree["ood"]),
        trained=tree["trained"],
        metadata=LikelihoodRatios(entry["metadata"]) if entry["metadata"] else None,
    )


@dataclasses.dataclass(frozen=True, eq=False)
class _NotGiven(Head):
    """Holds the place of a user's method, so that the model's other methods work without it."""

    name: str
    saved: dict[str, Any]

    @classmethod
    def fit(cls, *_: Any, **__: Any) -> Self:
        raise TypeError("only a model file makes this head")

    def scores(self, members: Any) -> Any:
        raise InputError(
            f"{self.name} is your own method, and a model never runs code that it names: "
            f"give --method=FILE.py:{self.name}, or load(methods=)."
        )

    def save(self) -> dict[str, Any]:
        return self.saved
