"""`evaluate`: finished models on another site's labelled folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxlesion.commands.opening import open_model, site_settings
from jaxlesion.model import pretrained
from jaxlesion.runtime.progress import say


def evaluate(
    folder: Path,
    *,
    models: Sequence[str] | None,
    output: Path,
    config: str | None,
    overrides: Mapping[str, str],
    backbones: Sequence[str],
    shifts: str | None,
    method: str | None,
    force: bool,
) -> int:
    settings = site_settings(config, overrides)
    opened = {name: open_model(name, backbones, shifts, method) for name in models or [pretrained.NAME]}
    from jaxlesion.experiment import external
    from jaxlesion.reporting.run import show

    show(external.evaluate(opened, folder, output, config=settings, force=force))
    say(f"The results are in {output}")
    return 0
