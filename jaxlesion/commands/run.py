"""`run`: the whole pipeline, for one config."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from ml_collections import ConfigDict

from jaxlesion.errors import InputError
from jaxlesion.pipeline.config import load_config
from jaxlesion.runtime import process
from jaxlesion.runtime.progress import say

if TYPE_CHECKING:
    from jaxlesion.pipeline.workdir import Workdir


def run(
    config: str, overrides: Mapping[str, str], *, workdir: str | None, fold: int | None, force: bool = False
) -> int:
    settings, place = load_config(config, overrides), workdir or f"runs/{Path(config).stem}"
    _check(settings, place, fold)
    # Imported late, so that a mistake in the config shows at once.
    process.start()
    from jaxlesion.runtime import cluster, stopping

    with cluster.joined():
        if not cluster.alone():
            stopping.stop_together()
        from jaxlesion.pipeline import comparison, stages
        from jaxlesion.pipeline.model import WHALE
        from jaxlesion.pipeline.workdir import opened
        from jaxlesion.reporting.run import show

        with opened(place, force=force) as own:
            metrics = stages.run(settings, own, fold)
            if metrics and cluster.is_leader():
                show(metrics, control=comparison.CONTROL, final=comparison.FINAL, selected=WHALE)
                if settings.report.enabled:
                    say(f"The report is {own}/report.html")
            if metrics and settings.submit.dir:
                cluster.led(_submit)(Path(settings.submit.dir), own)
    if metrics is None:
        say(f"Split {fold} is done. When all are, the same command without --fold gathers them.")
    return 0


def _submit(images: Path, workdir: "Workdir") -> None:
    from jaxlesion.commands.predict import write_predictions
    from jaxlesion.pipeline.workdir import SUBMISSION_FILE

    try:
        write_predictions(
            [images], str(workdir.root), workdir.root / SUBMISSION_FILE, "isic", workdir.outputs
        )
    finally:
        workdir.keep()


def _check(settings: ConfigDict, place: str, fold: int | None) -> None:
    data, splits = settings.data, settings.split.repeats * max(settings.split.folds, 1)
    if data.name == "custom" and not data.dir:
        raise InputError("Name the folder of your images and labels with --config.data.dir=DIR.")
    if data.dir and Path(data.dir).expanduser().resolve() == Path(place).expanduser().resolve():
        raise InputError(f"{place} is the data folder. Name another --workdir, which may be inside it.")
    for address in (place, data.dir, data.prepared):
        if "://" in address and not address.startswith("gs://"):
            raise InputError(f"{address} is not a folder or a gs:// address, and no other kind is read.")
    if fold is not None and not 0 <= fold < splits:
        raise InputError(f"--fold is {fold}, and this config's splits are numbered 0 to {splits - 1}.")
    if settings.submit.dir:
        from jaxlesion.data.intake.files import find_images

        find_images([Path(settings.submit.dir)])
