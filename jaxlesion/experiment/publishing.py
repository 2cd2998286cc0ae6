"""The last stage: writes the model, `predictions/`, the other tables, the report and `metrics.json`."""

import dataclasses
import json
import platform
from collections.abc import Callable, Mapping, Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import jax
import pandas as pd

from jaxlesion import __version__
from jaxlesion.config.schema import Config
from jaxlesion.data.catalog import Catalog
from jaxlesion.data.splits import PARTS
from jaxlesion.errors import DamagedError
from jaxlesion.experiment import comparison
from jaxlesion.experiment.dataset import is_pooled
from jaxlesion.experiment.effects import effects
from jaxlesion.experiment.evaluation import Outcome
from jaxlesion.experiment.results import Metrics
from jaxlesion.experiment.store.workdir import FORMAT, SUBMISSION_FILE, Workdir
from jaxlesion.methods import SHIFTING
from jaxlesion.model.file import MODEL_FILE, save
from jaxlesion.model.model import Model
from jaxlesion.posterior.probabilities import RULES
from jaxlesion.reporting.submission import write_csv, write_submission
from jaxlesion.runtime import plugins
from jaxlesion.runtime.cluster import on_process_0
from jaxlesion.runtime.files import read_json, write_json
from jaxlesion.runtime.outputs import Outputs, digest
from jaxlesion.runtime.tensors import load_tree

_PACKAGES = ("jax", "jaxlib", "flax", "optax", "numpy", "pillow")
# Settings that change no result.
_PLACES = {"data": ("dir", "prepared"), "train": ("checkpoint_steps",), "submit": ("dir",)}


@on_process_0
def begin(config: Config, workdir: Workdir, splits: pd.DataFrame) -> None:
    """Raises now, and not after the training, if results that the run would replace have been changed."""
    outputs = _cleared(config, workdir)
    with outputs.writing() as stage:
        write_csv(stage(workdir.root / "splits.csv"), splits)
        if not (workdir.root / "metrics.json").exists():
            write_json(stage(workdir.root / "config.json"), config.settings)
    workdir.keep()


@on_process_0
def publish(
    config: Config, workdir: Workdir, catalog: Catalog, model: Model, outcomes: Sequence[Outcome], splits: int
) -> Metrics:
    """`metrics.json` is written last, and lists the other files."""
    outputs, root, written = _cleared(config, workdir), workdir.root, {}
    metrics = gather_metrics(config, catalog, model, outcomes, _protocol(config, catalog, model, splits))
    earlier = read_json(root / "metrics.json")
    with outputs.writing() as stage:

        def path(name: str) -> Path:
            written[name] = stage(root / name)
            return written[name]

        save(model, path(MODEL_FILE))
        write_json(path("config.json"), config.settings)
        write_results(path, config, catalog.columns, outcomes, metrics)
        ours, targets = outputs.files(), [root / name for name in written]
        theirs = [file for file in targets if file not in ours and outputs.obstacle(file)]
        workdir.outputs.check(theirs)
        same_model = outputs.recorded(root / MODEL_FILE)[:1] == [digest(written[MODEL_FILE])]
        if theirs or (earlier and not (same_model and _same(earlier, metrics))):
            workdir.set_aside(ours + theirs)
        # A submission holds as long as its model does.
        kept = ["splits.csv", "metrics.json", *[SUBMISSION_FILE] * same_model]
        for file in set(ours) - {*targets, *(root / name for name in kept)}:
            outputs.remove(file)
    with outputs.writing() as stage:
        write_json(stage(root / "metrics.json"), metrics.for_json() | {"files": list(written)})
    return metrics


def _cleared(config: Config, workdir: Workdir) -> Outputs:
    """Outputs that may replace the workdir's results, once those that differ from the record are safe."""
    outputs, model = workdir.outputs, workdir.root / MODEL_FILE
    names = ["splits.csv", "config.json", "metrics.json", "cases.csv", MODEL_FILE]
    names += [SUBMISSION_FILE] * bool(config.submit.dir) + ["report.html"] * config.report.enabled
    files = dict.fromkeys([*outputs.files(), *(workdir.root / name for name in names)])
    changed = [file for file in files if outputs.obstacle(file)]
    outputs.check(file for file in changed if file != model or not _is_damaged(model))
    if changed:
        workdir.set_aside(list(files))
    return dataclasses.replace(outputs, force=True)


def _is_damaged(model: Path) -> bool:
    try:
        load_tree(model)
    except DamagedError:
        return True
    return False


def write_results(
    path: Callable[[str], Path],
    config: Config,
    columns: Sequence[str],
    outcomes: Sequence[Outcome],
    metrics: Metrics,
) -> None:
    """The tables and the report. `columns` are those of the ISIC format."""
    for number, outcome in enumerate(outcomes):
        fold = f"fold{number}/" if len(outcomes) > 1 else ""
        for method, scores in outcome.scores.items():
            file = path(f"predictions/{fold}{method}.csv")
            write_submission(file, outcome.images, scores, outcome.metrics.calibration["classes"], columns)
    for name in outcomes[0].tables:
        rows = [
            pd.DataFrame({"image": o.images, "fold": n, **o.tables[name]}) for n, o in enumerate(outcomes)
        ]
        write_csv(path(name), pd.concat(rows))
    if cells := [{"fold": own.fold, **row} for own in metrics.splits for row in own.sweep or ()]:
        write_csv(path("sweep.csv"), pd.DataFrame(cells))
    if config.report.enabled:
        from jaxlesion.reporting.page import write_report  # matplotlib is slow to import.

        write_report(path, metrics, [outcome.report_data for outcome in outcomes])


def _protocol(config: Config, catalog: Catalog, model: Model, splits: int) -> dict[str, Any]:
    pooled = is_pooled(config, catalog)
    recipes = {name: vars(recipe) for name, recipe in config.recipes.items()}
    return {
        "design": "cross-validation" if pooled else "hold-out",
        "splits": splits - pooled,
        "split_by": config.split.by,
        "given_parts": [part for part in PARTS if part in catalog.parts.values()],
        "seed": config.seed,
        "split_seed": config.split.seed,
        "partitions": config.shifting.partitions,
        "recipes": plugins.for_json({n: _without(own, _PLACES["train"]) for n, own in recipes.items()}),
    }


def _without(settings: Mapping[str, Any], names: Sequence[str]) -> dict[str, Any]:
    return {name: value for name, value in settings.items() if name not in names}


def gather_metrics(
    config: Config, catalog: Catalog, model: Model, outcomes: Sequence[Outcome], protocol: Mapping[str, Any]
) -> Metrics:
    """`protocol` has what the model itself does not tell."""
    splits, settings = [outcome.metrics for outcome in outcomes], dict(config.settings)
    settings |= {name: _without(settings[name], own) for name, own in _PLACES.items() if name in settings}
    shifts = SHIFTING in model.folds[0].heads
    pooling = model.ensemble.pooling if shifts else config.shifting.pooling
    summary = {
        name: comparison.spread([own.classified[name] for own in splits]) for name in splits[0].classified
    }
    return Metrics(
        format=FORMAT,
        **{name: value["mean"] for name, value in summary.get(comparison.FINAL, {}).items()},
        decision=RULES[model.decision.rule],
        data={
            "name": catalog.name,
            "licence": catalog.licence,
            "images": len(catalog.rows),
            "lesions": catalog.rows["lesion"].nunique(),
            "patients": catalog.patients,
            "classes": catalog.rows["label"].value_counts()[list(catalog.classes)].to_dict(),
            "ungrouped": len(catalog.ungrouped),
            "near_duplicates": len(catalog.duplicates),
            "skipped": catalog.skipped,
            "notes": catalog.notes,
            "fingerprint": catalog.fingerprint,
        },
        protocol={
            **protocol,
            "members": tuple(model.networks.values()),
            "size": model.size,
            "member_sizes": [member.size for member in model.members.values()],
            "rule": model.decision.rule,
            "crops": bool(model.crop_detail),
            "shifts": model.ensemble.mode if shifts else "none",
            "views": len(model.ensemble.offsets) if shifts else 1,
            "flips_and_rotations": bool(shifts and model.ensemble.flips_and_rotations),
            "pooling": pooling,
        },
        settings=settings,
        summary=summary,
        effects=effects(catalog, outcomes, list(model.members), pooling, config.evaluate.resamples) or None,
        splits=splits,
        versions={"jaxlesion": __version__, "python": platform.python_version()}
        | {name: metadata.version(name) for name in _PACKAGES},
        devices={
            "kind": jax.devices()[0].device_kind,
            "count": jax.device_count(),
            "processes": jax.process_count(),
        },
    )


def _same(earlier: dict[str, Any], metrics: Metrics) -> bool:
    """The data's notes name its folder, which may have moved."""
    now = json.loads(json.dumps(metrics.for_json()))
    return all(earlier.get(key) == now[key] for key in ("settings", "splits"))
