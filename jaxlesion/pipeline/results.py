"""The last stage: measures each split, and writes `predictions/`, `sweep.csv` and `metrics.json`."""

import dataclasses
from collections.abc import Sequence
from importlib import metadata
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from ml_collections import ConfigDict

from jaxlesion.data.catalog import Catalog
from jaxlesion.data.splits import PARTS, leak
from jaxlesion.evaluation.intervals import evaluate
from jaxlesion.pipeline import comparison
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.pipeline.workdir import FORMAT, Workdir, read_json
from jaxlesion.reporting.submission import write_csv, write_submission
from jaxlesion.runtime.files import write_json


@dataclasses.dataclass(frozen=True)
class Outcome:
    """One split's entry in `metrics.json`; its test images, their scores by method, and their shifts."""

    metrics: dict[str, Any]
    images: list[str]
    scores: dict[str, np.ndarray]
    shifts: np.ndarray


def measure(config: ConfigDict, test: Scoring) -> Outcome:
    fold, model, draws = test.fold, test.model, config.shifting.partitions
    metrics: dict[str, Any] = {
        "fold": fold.number,
        "images": {part: len(fold.rows(part)) for part in PARTS},
        "leak": leak(fold.catalog, fold.parts),
        "training": {
            name: read_json(test.workdir.member(fold.number, name) / "history.json")
            for name in model.networks
        },
    }
    if config.sweep.enabled:
        validation = dataclasses.replace(test, part="validation")
        metrics["sweep"] = comparison.sweep(validation, config.sweep.rhos, config.sweep.strides, draws)
    if not config.evaluate.test:
        return Outcome(metrics, [], {}, np.empty(0, int))
    lattice = test.table("lattice", model.shifting.offsets) if config.shifting.table else None
    scores, shifts = comparison.methods(test, lattice)
    rows = fold.catalog.rows.iloc[test.rows]
    metrics["methods"] = evaluate(
        fold.catalog.labels[test.rows],
        scores,
        # Named after its lesions, a group gets the resamples that `score` draws for the same images.
        rows.groupby("group")["lesion"].transform("min").to_numpy(),
        model.classes,
        against=comparison.CONTROL,
        resamples=config.evaluate.resamples,
    )
    metrics["shifts"] = {
        "lattice": len(model.shifting.offsets),
        "mean": shifts.mean(),
        "most": int(shifts.max()),
    }
    if lattice:
        metrics["partitions"] = comparison.partitions(test, lattice, draws)
    return Outcome(metrics, rows["image"].tolist(), scores, shifts)


def publish(
    config: ConfigDict, workdir: Workdir, catalog: Catalog, outcomes: Sequence[Outcome]
) -> dict[str, Any]:
    """Writes the results, removes those of earlier settings, and returns what `metrics.json` holds."""
    written: list[Path] = []

    def path(name: str) -> Path:
        written.append(Path(name))
        return workdir.root / name

    splits = [outcome.metrics for outcome in outcomes]
    for number, outcome in enumerate(outcomes):
        fold = f"fold{number}/" if len(outcomes) > 1 else ""
        for method, scores in outcome.scores.items():
            file = path(f"predictions/{fold}{method}.csv")
            write_submission(file, outcome.images, scores, catalog.classes, catalog.columns)
    if config.evaluate.test:
        used = [
            pd.DataFrame({"image": o.images, "fold": n, "shifts": o.shifts}) for n, o in enumerate(outcomes)
        ]
        write_csv(path("shifts.csv"), pd.concat(used))
    if config.sweep.enabled:
        write_csv(
            path("sweep.csv"), pd.DataFrame([{"fold": s["fold"]} | row for s in splits for row in s["sweep"]])
        )
    summary = {name: comparison.spread([s["methods"][name] for s in splits]) for name in outcomes[0].scores}
    metrics: dict[str, Any] = {
        "format": FORMAT,
        **{name: value["mean"] for name, value in summary.get(comparison.FINAL, {}).items()},
        "data": {
            "name": catalog.name,
            "licence": catalog.licence,
            "images": len(catalog.rows),
            "skipped": catalog.skipped,
            "notes": catalog.notes,
            "fingerprint": catalog.fingerprint,
        },
        "protocol": {
            "split_by": config.split.by,
            "rule": config.evaluate.rule,
            "shifts": config.shifting.mode,
            "pooling": config.shifting.pooling,
            "partitions": config.shifting.partitions,
        },
        "summary": summary,
        "splits": splits,
        "files": [name.as_posix() for name in written],
        "versions": {name: metadata.version(name) for name in ("jax", "flax", "optax", "numpy", "pillow")},
    }
    earlier = set(read_json(workdir.root / "metrics.json").get("files", ())) - set(metrics["files"])
    for file in workdir.root.rglob("*.csv"):
        if file.relative_to(workdir.root).as_posix() in earlier:
            file.unlink()
    write_json(workdir.root / "metrics.json", metrics)
    return metrics
