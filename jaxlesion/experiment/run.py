"""A whole run. A repeat does only what is missing."""

import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from ml_collections import ConfigDict

from jaxlesion import methods
from jaxlesion.config.checks import checked
from jaxlesion.config.loading import load_config
from jaxlesion.config.schema import Config, Whale
from jaxlesion.data.cache.prepared import prepare
from jaxlesion.errors import InputError
from jaxlesion.experiment import (
    calibration,
    cross_validation,
    dataset,
    fitting,
    localization,
    planning,
    publishing,
    starting,
    training,
)
from jaxlesion.experiment.evaluation import evaluate
from jaxlesion.experiment.localization import Localizing
from jaxlesion.experiment.predictions import write_predictions
from jaxlesion.experiment.probing import Probing
from jaxlesion.experiment.results import Result
from jaxlesion.experiment.store.cache import Store
from jaxlesion.experiment.store.workdir import SUBMISSION_FILE, Workdir, opened
from jaxlesion.experiment.training import Planned
from jaxlesion.model.model import Model
from jaxlesion.model.parts import decoded_sizes
from jaxlesion.runtime import cluster, stopping
from jaxlesion.runtime.progress import say
from jaxlesion.training.augment import source_size
from jaxlesion.training.progressive import epoch_sizes


def run(
    config: ConfigDict | str | os.PathLike[str], workdir: str | os.PathLike[str], *, force: bool = False
) -> Result:
    """Trains, calibrates and evaluates, as the command does, and resumes what `workdir` holds.

    Args:
        config: from `jaxlesion.defaults` or `load_config`; or a config file, or a packaged name.
        workdir: a folder or a `gs://` address.
        force: also replace results that someone has changed, after setting a copy aside.

    Raises:
        InputError: for bad data, settings or weights.
    """
    settings = checked(config if isinstance(config, ConfigDict) else load_config(config))
    planning.check(settings, os.fspath(workdir))
    with opened(os.fspath(workdir), force=force) as own:
        result = run_splits(settings, own)
        assert result
        submit(settings, result.model, own)
        return result


def run_splits(config: Config, workdir: Workdir, only: int | None = None) -> Result | None:
    """None if `only` one split is to be worked on. All input is checked before the workdir is written."""
    cluster.require_agreement(
        "settings", {**config.settings, "data": {**config.settings["data"], "dir": ""}, "submit": {}}
    )
    members, settings = training.plan(config), localization.plan(config)
    for name in config.fitted_methods:
        methods.find(name)
    start = functools.cache(cluster.on_process_0(starting.variables))
    stem = functools.partial(start, settings and settings.backbone, training.stem_weights(config))
    if settings and not starting.localizer(config):
        stem()

    def fetch_weights(folds: int) -> None:
        for own in members:
            # Every split is asked, since any of them may hold a member that was trained in another way.
            if sum(own.place(workdir, fold).exists() for fold in range(folds)) < folds:
                start(own.member.backbone, own.recipe.weights)

    if dataset.needs_download(config):
        fetch_weights(1)  # What cannot be had should show before gigabytes of images arrive.
    plan = planning.plan(config)
    (catalog, splits), masks = starting.kept_from_tests(config, plan.catalog, plan.splits), plan.masks
    pooled = dataset.is_pooled(config, catalog)
    if only is not None and only > (last := splits["fold"].max()):
        raise InputError(f"--fold is {only}, and this data's splits are numbered 0 to {last}.")
    key = dataset.split_key(config, catalog, splits)
    workdir.check(key)
    cluster.require_agreement(
        "images, labels or masks", (key, masks.fingerprint(np.array(sorted(masks.files))))
    )
    taught = dataset.training_masks(config, masks, splits)
    config = starting.for_data(config, catalog)
    members = [training.with_masks(own, taught) for own in training.plan(config)]
    fetch_weights(splits["fold"].nunique())
    sizes = {
        size
        for own in members
        for size in decoded_sizes(config.data.size, [own.member], config.localize.detail * own.cropped)
    }
    sizes |= {
        source_size(size, own.augment)
        for own in members
        if not own.cropped
        for size in epoch_sizes(own.member.backbone, own.recipe)
    }
    images = {size: prepare(catalog, size, config.data.prepared) for size in sorted(sizes)}
    folds = dataset.folds(catalog, images, masks, splits)
    say(f"{catalog.name}: {len(catalog.rows):,} images of {len(catalog.classes)} classes. Workdir: {workdir}")

    chosen = folds if only is None else [folds[only]]
    with workdir.claimed(key, [fold.number for fold in chosen], whole=only is None):
        publishing.begin(config, workdir, splits)
        each, outcomes = [], []
        features: dict = {}
        for fold in chosen:
            if len(folds) > 1:
                say(f"Split {fold.number} of 0 to {len(folds) - 1}")
            store = Store(workdir, key, fold.number)
            wanted = config.localize.crop or not pooled or fold is folds[-1]
            located = Localizing(config, settings, stem, fold, store) if settings and wanted else None
            fitted = _fit_split(config, members, start, located, Probing(fold, store, features))
            if not pooled:
                fitted = fitted.calibrated()
                outcomes.append(evaluate(fitted))
            each.append(fitted)
        if only is not None:
            return None
        if pooled:
            *tested, kept = each
            each = [kept.calibrated(calibration.HeldOut([own.test for own in tested]))]
            outcomes = [cross_validation.pooled([own.test for own in tested], each[0])]
        model = starting.remembering(config, fitting.combine([own.test.model for own in each]))
        # Together and last, so that a stopped run leaves the earlier config beside its own results.
        with stopping.deferred():
            metrics = publishing.publish(config, workdir, catalog, model, outcomes, len(folds))
    return Result(model, metrics, str(workdir))


@cluster.on_process_0
def submit(config: Config, model: Model, workdir: Workdir) -> None:
    """Classifies the images of `submit.dir`, if it is set."""
    if config.submit.dir:
        try:
            write_predictions(
                lambda: model,
                [Path(config.submit.dir)],
                workdir.root / SUBMISSION_FILE,
                "isic",
                workdir.outputs,
            )
        finally:
            workdir.keep()


def _fit_split(
    config: Config,
    members: Sequence[Planned],
    start: Callable,
    located: Localizing | None,
    probing: Probing,
) -> fitting.Split:
    fold, store = probing.fold, probing.store
    if located and len(fold.rows("validation")):
        # First, so that a mask that cannot be read shows before the long work.
        located.overlaps("validation")
    places = {own.name: own.place(store.workdir, fold.number) for own in members}
    for own in members:
        if not places[own.name].exists():
            pixels = located.cropped_pixels if located and own.cropped else fold.whole_pixels
            variables = start(own.member.backbone, own.recipe.weights)
            training.fit(config, own, variables, pixels, fold, places[own.name], probing)
    final = members[: len(config.members)]
    controls = [own for own in members if own.cropped != config.localize.crop]
    test, validation = fitting.choose(fitting.fit(config, final, located, fold, store))
    uncropped = fitting.fit(config, controls, None, fold, store) if controls else None
    unaugmented = None
    if plain := [own for own in members if own.unaugmented]:
        only_shifting = dataclasses.replace(config, methods=(methods.SHIFTING,), whale=Whale())
        unaugmented = fitting.fit(only_shifting, plain, located, fold, store)
    histories = {
        own.name: found for own in final if own.recipe.epochs and (found := places[own.name].history())
    }
    return fitting.Split(test, histories, validation, located, uncropped, unaugmented)
