"""The pipeline: catalog, split, prepare, train, score, measure. A repeated run does only what is missing."""

import dataclasses
import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from jaxlesion.data.prepared import prepare
from jaxlesion.data.splits import make_splits
from jaxlesion.evaluation.decision import Decision
from jaxlesion.pipeline import dataset, members, results
from jaxlesion.pipeline.model import Model, Shifting
from jaxlesion.pipeline.scoring import Scoring
from jaxlesion.pipeline.workdir import MODEL_FILE, Workdir
from jaxlesion.reporting.submission import write_csv
from jaxlesion.runtime.files import write_json
from jaxlesion.runtime.progress import say
from jaxlesion.training.sampling import class_prior


def run(config: ConfigDict, root: Path) -> dict[str, Any]:
    """Returns what `metrics.json` holds. All input is checked before anything in `root` is written."""
    workdir, planned = Workdir(root), members.plan(config)
    if dataset.needs_download(config.data):
        # Weights that cannot be had should show before gigabytes of images arrive.
        for member in planned:
            if not members.is_trained(member, workdir, 0):
                members.pretrained(member)
    catalog = dataset.open_catalog(config.data)
    splits = make_splits(catalog, **config.split)
    stamp = dataset.split_stamp(config, catalog, splits)
    workdir.check(stamp)
    numbers = range(splits["fold"].nunique())
    # Every split is asked, since any of them may hold a member that was trained in another way.
    pending = {m.name: m for m in planned for n in numbers if not members.is_trained(m, workdir, n)}
    starts = {name: members.pretrained(member) for name, member in pending.items()}
    folds = dataset.folds(catalog, prepare(catalog, config.data.size), splits)
    say(f"{catalog.name}: {len(catalog.rows):,} images of {len(catalog.classes)} classes. Workdir: {root}")

    with workdir.claimed(stamp):
        write_csv(root / "splits.csv", splits)
        if not (root / "metrics.json").exists():
            write_json(root / "config.json", config.to_dict())
        outcomes = []
        for fold in folds:
            if len(folds) > 1:
                say(f"Split {fold.number + 1} of {len(folds)}")
            for member in planned:
                if not members.is_trained(member, workdir, fold.number):
                    members.fit(member, starts[member.name], fold, workdir, config.train.checkpoint_steps)
            model = _assemble(config, planned, workdir, [fold])
            scored = stamp | {
                "size": model.size,
                "members": list(model.networks),
                "weights": _fingerprint(model),
            }
            outcomes.append(results.measure(config, Scoring(model, fold, "test", workdir, scored)))
        # Written together and last, so that a stopped run leaves the earlier config beside its own results.
        _assemble(config, planned, workdir, folds).save(root / MODEL_FILE)
        write_json(root / "config.json", config.to_dict())
        return results.publish(config, workdir, catalog, outcomes)


def _assemble(
    config: ConfigDict, planned: Sequence[members.Member], workdir: Workdir, folds: Sequence[dataset.Fold]
) -> Model:
    catalog = folds[0].catalog

    def prior(balance: float) -> tuple[float, ...]:
        each = [
            class_prior(catalog.labels[fold.rows("train")], len(catalog.classes), balance) for fold in folds
        ]
        return tuple(np.mean(each, 0).tolist())

    settings = {"seed": config.seed, **config.shifting}
    return Model(
        classes=catalog.classes,
        columns=catalog.columns,
        size=config.data.size,
        licence=catalog.licence,
        networks={member.name: member.network for member in planned},
        shifting=Shifting(**{field.name: settings[field.name] for field in dataclasses.fields(Shifting)}),
        decision=Decision(prior(config.train.balance), prior(0.0), config.evaluate.rule),
        folds=tuple(
            {m.name: members.trained_variables(m, workdir, fold.number) for m in planned} for fold in folds
        ),
    )


def _fingerprint(model: Model) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(model.folds):
        digest.update(leaf.tobytes())
    return digest.hexdigest()
