"""`run`: the whole pipeline, for one config."""

from collections.abc import Mapping
from pathlib import Path

from jaxlesion.pipeline.config import load_config
from jaxlesion.runtime import process


def run(config: str, overrides: Mapping[str, str], *, workdir: Path | None) -> int:
    settings = load_config(config, overrides)
    # Imported late, so that a mistake in the config shows at once.
    process.start()
    from jaxlesion.pipeline import comparison, stages
    from jaxlesion.reporting.run import show

    root = workdir.expanduser() if workdir else Path("runs") / Path(config).stem
    show(
        stages.run(settings, root),
        control=comparison.CONTROL,
        final=comparison.FINAL,
        selected=comparison.WHALE,
    )
    return 0
