"""`calibrate`: a model whose probabilities, sets and threshold are fitted to another site."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from jaxlesion.commands.opening import open_model, site_settings
from jaxlesion.runtime.progress import say


def calibrate(
    folder: Path,
    *,
    model: str,
    output: Path,
    config: str | None,
    overrides: Mapping[str, str],
    backbones: Sequence[str],
    shifts: str | None,
    method: str | None,
    force: bool,
) -> int:
    settings = site_settings(config, overrides)
    fitted = open_model(model, backbones, shifts, method).calibrate(
        folder, output, config=settings, force=force
    )
    say(
        f"Wrote a model to {output}, calibrated on {sum(fitted.posterior.lesions):,} lesions. "
        f"Evaluate it on others. {fitted.caveat}".strip()
    )
    return 0
