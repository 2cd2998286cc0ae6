"""`run`: the whole pipeline, for one config."""

from collections.abc import Mapping
from pathlib import Path

from jaxlesion.config.checks import checked
from jaxlesion.config.loading import load_config
from jaxlesion.config.schema import POOLED_FOLDS
from jaxlesion.errors import InputError
from jaxlesion.runtime import process
from jaxlesion.runtime.progress import say


def run(
    config: str, overrides: Mapping[str, str], *, workdir: str | None, fold: int | None, force: bool = False
) -> int:
    if "train.weights" in overrides and "members" not in overrides:
        from jaxlesion.experiment.starting import implied_settings

        overrides = {
            **implied_settings(overrides["train.weights"], "data.size" not in overrides),
            **overrides,
        }
    if any(key.startswith("train.epochs") and text != "0" for key, text in overrides.items()):
        overrides = {"train.probe_below": "0", **overrides}  # Epochs that are asked for are run.
    settings, place = checked(load_config(config, overrides)), workdir or f"runs/{Path(config).stem}"
    splits = settings.split.repeats * max(settings.split.folds, 1)
    if settings.split.pooled_below:  # At most, since it depends on the data.
        splits = max(splits, (settings.split.folds or POOLED_FOLDS) + 1)
    if fold is not None and not 0 <= fold < splits:
        raise InputError(f"--fold is {fold}, and this config's splits are numbered 0 to {splits - 1}.")
    # Imported late, so that a mistake in the config shows at once.
    from jaxlesion.experiment.planning import check

    check(settings, place)
    process.start()
    from jaxlesion.runtime import cluster, stopping

    with cluster.joined():
        if not cluster.alone():
            stopping.stop_together()
        from jaxlesion.experiment.run import run_splits, submit
        from jaxlesion.experiment.store.workdir import opened
        from jaxlesion.reporting.run import show

        with opened(place, force=force) as own:
            if not (result := run_splits(settings, own, fold)):
                say(f"Split {fold} is done. When all are, the same command without --fold gathers them.")
                return 0
            if cluster.is_process_0():
                show(result.metrics)
                if settings.report.enabled:
                    say(f"The report is {own}/report.html")
            submit(settings, result.model, own)
    return 0
