"""`predict`: classifies files, folders and zips with a fitted model."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlesion.data.intake.classes import holds_predictions
from jaxlesion.data.intake.details import read_details
from jaxlesion.data.intake.files import find_images
from jaxlesion.data.reading import Reading
from jaxlesion.errors import InputError, some
from jaxlesion.reporting.predictions import read_csv
from jaxlesion.reporting.submission import write_csv, write_submission
from jaxlesion.runtime import process
from jaxlesion.runtime.files import replacing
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
) -> int:
    output = output.expanduser()
    _check_output(output, Path(model).expanduser())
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

    with replacing(output) as temporary:
        temporary.touch()  # A folder that cannot be written shows before the work, not after it.
        blocks = reading.blocks(fitted.decode, fitted.block_size, "predict")
        result = fitted.predict_blocks((stack(d) for _, d in blocks), details_of if details else None)
        names = [file.id for file in reading.read]
        if format == "isic":
            write_submission(temporary, names, result.scores, fitted.classes, fitted.columns)
        else:
            write_csv(temporary, result.table(names))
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
    return 0


def _check_output(output: Path, model: Path) -> None:
    """Only earlier predictions are replaced: never a table of labels, nor one of the run's own results."""
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise InputError(f"--output is {output}. Name a file that ends in .csv.")
    if not output.exists() or len(output.read_bytes().splitlines()) < 2:
        return
    try:
        ours = holds_predictions(read_csv(output))
    except InputError:
        ours = False
    runs = output.resolve() == (model / "cases.csv").resolve()
    if runs or not ours or output.resolve().is_relative_to((model / "predictions").resolve()):
        raise InputError(f"`predict` did not write {output}, and would overwrite it. Name another --output.")
