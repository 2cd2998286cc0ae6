"""`predict`: classifies files, folders and zips with a fitted model."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from jaxlesion.data.images import find_images
from jaxlesion.data.reading import Reading
from jaxlesion.errors import InputError
from jaxlesion.reporting.submission import write_csv, write_submission
from jaxlesion.runtime import process
from jaxlesion.runtime.files import replacing
from jaxlesion.runtime.progress import say


def predict(
    inputs: Sequence[Path], *, model: Path, output: Path, format: str, shifts: str | None, method: str | None
) -> int:
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise InputError(f"--output is {output}. Name a file that ends in .csv.")
    reading = Reading(find_images(inputs))
    process.start()
    from jaxlesion.pipeline.model import stack
    from jaxlesion.pipeline.model_file import load

    fitted = load(model).using(shifts, method)
    with replacing(output) as temporary:
        temporary.touch()  # A folder that cannot be written shows before the work, not after it.
        blocks = reading.blocks(fitted.decode, fitted.block_size, "predict")
        result = fitted.predict_blocks(stack(decoded) for _, decoded in blocks)
        names = [file.id for file in reading.read]
        if format == "isic":
            write_submission(temporary, names, result.scores, fitted.classes, fitted.columns)
        else:
            probabilities = {
                f"p_{name}": p for name, p in zip(fitted.classes, result.probabilities.T, strict=True)
            }
            table = {"image": names, "class": result.labels, **probabilities, "shifts": result.shifts}
            write_csv(temporary, pd.DataFrame(table))
    say(f"Wrote {len(names):,} predictions to {output}. For research, not diagnosis.")
    reading.require_all()
    return 0
