"""A model as one safetensors file: its arrays by split, and the rest as JSON in the file's metadata."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from jaxlesion.errors import InputError
from jaxlesion.evaluation.decision import Decision
from jaxlesion.pipeline.head import Head
from jaxlesion.pipeline.lesions import Localization
from jaxlesion.pipeline.model import Fitted, Model, Shifting
from jaxlesion.pipeline.tensors import load_tree, save_tree
from jaxlesion.pipeline.workdir import MODEL_FILE, require_known_format
from jaxlesion.selection.fusion import Fusion
from jaxlesion.selection.softmax import Softmax

FORMAT = 1


def save(model: Model, path: Path) -> None:
    fields = dataclasses.asdict(dataclasses.replace(model, folds=()))
    del fields["folds"]
    tree = {str(number): _tree(fold) for number, fold in enumerate(model.folds)}
    methods = [fold.method for fold in model.folds]
    save_tree(path, tree, fields | {"format": FORMAT, "methods": methods})


def load(path: str | os.PathLike[str]) -> Model:
    """Opens the model of a workdir, or a copy of its `model.safetensors`."""
    file = Path(path).expanduser()
    file = file / MODEL_FILE if file.is_dir() else file
    if not file.is_file():
        raise InputError(
            f"There is no model at {file}. Name the workdir of a run that has finished training."
        )
    tree, fields = load_tree(file)
    if not fields:
        raise InputError(f"{file} is not a jaxlesion model. Name a workdir, or its {MODEL_FILE}.")
    require_known_format(fields["format"], FORMAT, file)
    try:
        decision, localization = fields["decision"], fields["localization"]
        return Model(
            classes=tuple(fields["classes"]),
            columns=tuple(fields["columns"]),
            size=fields["size"],
            licence=fields["licence"],
            networks=fields["networks"],
            extractors=tuple(fields["extractors"]),
            localization=Localization(**localization) if localization else None,
            shifting=Shifting(**fields["shifting"]),
            decision=Decision(tuple(decision["prior"]), tuple(decision["prevalence"]), decision["rule"]),
            folds=tuple(_fitted(tree[str(n)], method) for n, method in enumerate(fields["methods"])),
        )
    except KeyError as error:
        raise InputError(f"{file} lacks {error}. Repeat its run, which writes it again.") from error


def _tree(fold: Fitted) -> dict[str, Any]:
    tree: dict[str, Any] = {"members": fold.members, "localizer": fold.localizer}
    if head := fold.head:
        tree["head"] = {
            "fusion": head.fusion._asdict(),
            "mask": head.mask,
            "classifier": head.classifier._asdict(),
        }
    return tree


def _fitted(tree: dict[str, Any], method: str) -> Fitted:
    if head := tree.get("head"):
        head = Head(Fusion(**head["fusion"]), head["mask"], Softmax(**head["classifier"]))
    return Fitted(tree["members"], tree.get("localizer", {}), head, method)
