"""A model as one safetensors file: its arrays by split, and the rest as JSON in the file's metadata."""

import dataclasses
import os
from pathlib import Path
from typing import Any

from jaxlesion.errors import DamagedError, InputError
from jaxlesion.pipeline.head import Head
from jaxlesion.pipeline.lesions import Localization
from jaxlesion.pipeline.model import Fitted, Model
from jaxlesion.pipeline.shifts import Shifting
from jaxlesion.pipeline.tensors import CHECKSUM, load_tree, save_tree
from jaxlesion.pipeline.workdir import MODEL_FILE, require_known_format
from jaxlesion.posterior.conformal import fewest_lesions
from jaxlesion.posterior.decision import Decision
from jaxlesion.posterior.odds import Odds
from jaxlesion.posterior.ood import Familiar
from jaxlesion.posterior.probabilities import Posterior
from jaxlesion.runtime.buckets import fetched, is_remote
from jaxlesion.selection.fusion import Fusion
from jaxlesion.selection.softmax import Softmax

FORMAT = 2


def describe(model: Model) -> dict[str, Any]:
    """All of a model but its arrays, for JSON."""
    fields = dataclasses.asdict(dataclasses.replace(model, folds=()))
    del fields["folds"], fields["informed"]
    return {
        "format": FORMAT,
        **fields,
        "methods": [fold.method for fold in model.folds],
        "calibrations": [{m: dataclasses.asdict(c) for m, c in f.posteriors.items()} for f in model.folds],
        "odds": [fold.odds and fold.odds.logs for fold in model.folds],
    }


def save(model: Model, path: Path) -> None:
    save_tree(path, {str(number): _tree(fold) for number, fold in enumerate(model.folds)}, describe(model))


def load(path: str | os.PathLike[str]) -> Model:
    """Opens the model of a workdir or an export, or a copy of its `model.safetensors`."""
    address = str(path).rstrip("/").removesuffix(f"/{MODEL_FILE}")
    file = fetched(f"{address}/{MODEL_FILE}" if is_remote(path) else Path(path))
    file = file / MODEL_FILE if file.is_dir() else file
    if not file.is_file():
        raise InputError(
            f"There is no model at {file}. Name the workdir of a run that has finished training."
        )
    tree, fields = load_tree(file)
    if not isinstance(fields.get("format"), int):
        raise InputError(f"{file} is not a jaxlesion model. Name a workdir, or its {MODEL_FILE}.")
    require_known_format(fields["format"], FORMAT, file)
    try:
        if fields["format"] == 1:
            fields = _from_format_1(fields)
        elif CHECKSUM not in fields:
            raise KeyError(CHECKSUM)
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
            decision=Decision(**decision | {name: tuple(decision[name]) for name in ("prior", "prevalence")}),
            folds=tuple(
                _fitted(tree[str(n)], method, fields["calibrations"][n], fields["odds"][n])
                for n, method in enumerate(fields["methods"])
            ),
            named=fields["named"],
        )
    except (KeyError, TypeError, IndexError) as error:
        raise DamagedError(file, f"{type(error).__name__}: {error}") from error


def _from_format_1(fields: dict[str, Any]) -> dict[str, Any]:
    """The same probabilities. A threshold without a guarantee is dropped."""
    shares = {name: fields["decision"][name] for name in ("prior", "prevalence")}

    def upgraded(calibration: dict[str, Any]) -> dict[str, Any]:
        own = Posterior(**shares, **calibration)
        sure = own.positive is not None and own.lesions[own.positive] >= fewest_lesions(own.sensitivity)
        return dataclasses.asdict(own.screening(own.positive_threshold if sure else None))

    calibrations = [{mode: upgraded(own) for mode, own in fold.items()} for fold in fields["calibrations"]]
    return fields | {"calibrations": calibrations}


def _tree(fold: Fitted) -> dict[str, Any]:
    tree: dict[str, Any] = {"members": fold.members, "localizer": fold.localizer}
    if fold.familiar:
        tree |= {"familiar": fold.familiar._asdict(), "trained": fold.trained}
    if head := fold.head:
        tree["head"] = {
            "fusion": head.fusion._asdict(),
            "mask": head.mask,
            "classifier": head.classifier._asdict(),
        }
    return tree


def _fitted(tree: dict[str, Any], method: str, calibrations: dict[str, Any], odds: dict | None) -> Fitted:
    if head := tree.get("head"):
        head = Head(Fusion(**head["fusion"]), head["mask"], Softmax(**head["classifier"]))
    return Fitted(
        members=tree["members"],
        localizer=tree.get("localizer", {}),
        head=head,
        method=method,
        posteriors={mode: Posterior(**fields) for mode, fields in calibrations.items()},
        familiar=Familiar(**tree["familiar"]),
        trained=tree["trained"],
        odds=Odds(odds) if odds else None,
    )
