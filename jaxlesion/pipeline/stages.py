"""The pipeline: split, prepare, localize, train, select, calibrate, measure, report.

A repeat does only what is missing.
"""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from jaxlesion.data.prepared import prepare
from jaxlesion.models.network import Variables
from jaxlesion.pipeline import (
    calibrating,
    dataset,
    fitting,
    localizing,
    members,
    planning,
    publishing,
    results,
)
from jaxlesion.pipeline.lesions import decoded_sizes
from jaxlesion.pipeline.workdir import Stamp, Workdir
from jaxlesion.runtime import cluster, stopping
from jaxlesion.runtime.progress import say


def run(config: ConfigDict, workdir: Workdir, only: int | None = None) -> dict[str, Any] | None:
    """Returns what `metrics.json` holds, or None if `only` one split is to be worked on.

    All input is checked before anything in the workdir is written.
    """
    cluster.require_agreement(
        "settings", {**config.to_dict(), "data": {**config.data, "dir": ""}, "submit": {}}
    )
    planned = members.plan(config)
    localization = localizing.localization(config) if config.localize.enabled else None
    start = functools.cache(members.pretrained)
    stem = start(config.localize.network, members.stem_weights(config)) if localization else None
    if dataset.needs_download(config.data):
        # Weights that cannot be had should show before gigabytes of images arrive.
        for member in members.pending(planned, workdir, 1):
            start(member.network, member.weights)
    plan = planning.plan(config)
    catalog, splits, masks = plan.catalog, plan.splits, plan.masks
    stamp = dataset.split_stamp(config, catalog, splits)
    workdir.check(stamp)
    cluster.require_agreement(
        "images, labels or masks", (stamp, masks.fingerprint(np.array(sorted(masks.files))))
    )
    planned = members.with_masks(planned, dataset.training_masks(config, masks, splits))
    pending = members.pending(planned, workdir, splits["fold"].nunique())
    starts = {member.name: start(member.network, member.weights) for member in pending}
    sizes = decoded_sizes(config.data.size, localization)
    folds = dataset.folds(
        catalog, {s: prepare(catalog, s, config.data.prepared) for s in sizes}, masks, splits
    )
    say(f"{catalog.name}: {len(catalog.rows):,} images of {len(catalog.classes)} classes. Workdir: {workdir}")

    chosen = folds if only is None else [folds[only]]
    with workdir.claimed(stamp, [fold.number for fold in chosen], whole=only is None):
        publishing.begin(config, workdir, splits)
        models, outcomes = [], []
        for fold in chosen:
            if len(folds) > 1:
                say(f"Split {fold.number} of 0 to {len(folds) - 1}")
            located = (
                localizing.Localizing(config, localization, stem, fold, workdir, stamp)
                if localization
                else None
            )
            _train(config, planned, starts, located, fold, workdir)
            fit, uncropped = _fit(config, planned, located, fold, workdir, stamp)
            models.append(fit.test.model)
            outcomes.append(results.measure(config, fit, located, uncropped))
        if only is not None:
            return None
        # Together and last, so that a stopped run leaves the earlier config beside its own results.
        with stopping.deferred():
            return publishing.publish(config, workdir, catalog, fitting.combine(models), outcomes)


def _train(
    config: ConfigDict,
    planned: Sequence[members.Member],
    starts: Mapping[str, Variables | None],
    located: localizing.Localizing | None,
    fold: dataset.Fold,
    workdir: Workdir,
) -> None:
    if located and len(fold.rows("validation")):
        # First, so that a mask that cannot be read shows before the long work.
        located.overlaps("validation")
    for member in planned:
        if not members.is_trained(member, workdir, fold.number):
            whole = fold.images[config.data.size].__getitem__
            pixels = located.cropped_pixels() if located and member.cropped else whole
            members.fit(member, starts[member.name], pixels, fold, workdir, config.train.checkpoint_steps)


def _fit(
    config: ConfigDict,
    planned: Sequence[members.Member],
    located: localizing.Localizing | None,
    fold: dataset.Fold,
    workdir: Workdir,
    stamp: Stamp,
) -> tuple[fitting.Fit, fitting.Fit | None]:
    """The split's model, and the one on whole images if the config asks for that control."""
    own = [member for member in planned if member.cropped == config.localize.crop]
    twins = [member for member in planned if member not in own]
    fit = fitting.fit(config, own, located, fold, workdir, stamp, final=config.evaluate.final)
    fit = dataclasses.replace(fit, test=calibrating.calibrated(config, fit.test))
    return fit, fitting.fit(config, twins, None, fold, workdir, stamp, final="shifting") if twins else None
