"""`predict`: classifies files, folders and zips with a fitted model."""

import functools
from collections.abc import Sequence
from pathlib import Path

from jaxlesion.commands.opening import open_model
from jaxlesion.errors import InputError
from jaxlesion.experiment.predictions import write_predictions
from jaxlesion.runtime.outputs import Outputs


def predict(
    inputs: Sequence[Path],
    *,
    model: str,
    output: Path | None,
    format: str,
    backbones: Sequence[str] = (),
    shifts: str | None = None,
    method: str | None = None,
    metadata: Path | None = None,
    details: Path | None = None,
    by: str | None = None,
    force: bool = False,
) -> int:
    if details:
        raise InputError("--details is now called --metadata.")
    if output and (output.suffix.lower() != ".csv" or output.is_dir()):
        raise InputError(f"--output is {output}. Name a file that ends in .csv.")
    if format == "isic" and not output:
        raise InputError("--format=isic writes a file. Name it with --output.")
    if by and format == "isic":
        raise InputError("The ISIC format has a row for each image. Leave out --by or --format.")
    if by in ("lesion", "patient") and not metadata:
        raise InputError(f"--by={by} needs a table with each image's {by}. Name it with --metadata.")
    load = functools.partial(open_model, model, backbones, shifts, method)
    write_predictions(load, inputs, output and output.expanduser(), format, Outputs(force), metadata, by)
    return 0
