"""`predict`: classifies files, folders and zips with a fitted model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlesion.data.intake.details import read_details
from jaxlesion.data.intake.files import find_images
from jaxlesion.data.reading import Reading
from jaxlesion.errors import InputError, some
from jaxlesion.reporting.submission import write_csv, write_submission
from jaxlesion.runtime import process
from jaxlesion.runtime.files import require_writable
from jaxlesion.runtime.outputs import Outputs
from jaxlesion.runtime.progress import say


def predict(
    inputs: Sequence[Path],
    *,
    model: str,
    output: Path,
    format: str,
    shifts: str | None = None,
    method: str | None = None,
    details: Path | None = None,
    force: bool = False,
) -> int:
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise InputError(f"--output is {output}. Name a file that ends in .csv.")
    write_predictions(inputs, model, output.expanduser(), format, Outputs(force), shifts, method, details)
    return 0


def write_predictions(
    inputs: Sequence[Path],
    model: str,
    output: Path,
    format: str,
    outputs: Outputs,
    shifts: str | None = None,
    method: str | None = None,
    details: Path | None = None,
) -> None:
    outputs.check([output])
    require_writable(output.parent)
    reading = Reading(find_images(inputs))
    process.start()
    from jaxlesion.pipeline.model import stack
    from jaxlesion.pipeline.model_file import load

    fitted = load(model).using(shifts, method)
    table = None
    if details:
        fitted, table = fitted.with_details(), read_details(details.expanduser(), reading.files, fitted.named)

    def details_of(rows: slice) -> pd.DataFrame:
        assert table is not None
        return table.loc[[file.id for file in reading.read[rows]]]

    blocks = reading.blocks(fitted.decode, fitted.block_size, "predict")
    result = fitted.predict_blocks((stack(d) for _, d in blocks), details_of if details else None)
    names = [file.id for file in reading.read]
    with outputs.writing() as stage:
        if format == "isic":
            write_submission(stage(output), names, result.scores, fitted.classes, fitted.columns)
        else:
            # A file's name may hold bytes that are not text.
            paths = [str(file).encode(errors="backslashreplace").decode() for file in reading.read]
            write_csv(stage(output), result.table(names, paths))
    say(f"Wrote {len(names):,} predictions to {output}. For research, not diagnosis.")
    if details and (odds := fitted.folds[0].odds):
        counts = odds.known(details_of(slice(None))).sum()
        say(f"Images with a value that training saw: {', '.join(f'{k} {v:,}' for k, v in counts.items())}.")
    for marked, words in (
        (result.unfamiliar, "are unlike the training images, so their classes mean little"),
        (result.trained_on, "were trained on, so they say nothing of how well the model does"),
    ):
        if marked.any():
            say(f"{marked.sum():,} images {words}: {some(np.array(names)[marked])}.")
    if format == "table" and fitted.caveat:
        say(fitted.caveat)
    reading.require_all()
