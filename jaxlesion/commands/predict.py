"""`predict`: classifies files, folders and zips with a fitted model."""

import functools
import itertools
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from jaxlesion.data.images import find_images, try_decode
from jaxlesion.data.parallel import map_images
from jaxlesion.errors import InputError
from jaxlesion.reporting.submission import write_csv, write_submission
from jaxlesion.runtime import process
from jaxlesion.runtime.files import replacing
from jaxlesion.runtime.progress import say


def predict(inputs: Sequence[Path], *, model: Path, output: Path, format: str, shifts: str | None) -> int:
    if output.suffix.lower() != ".csv" or output.is_dir():
        raise InputError(f"--output is {output}. Name a file that ends in .csv.")
    files = find_images(inputs)
    process.start()
    from jaxlesion.pipeline.model import load

    fitted = load(model)
    names: list[str] = []
    failures: list[str] = []

    def readable() -> Iterator[np.ndarray]:
        decoded = map_images(functools.partial(try_decode, size=fitted.size), files, "predict")
        for file, pixels in zip(files, decoded, strict=True):
            if isinstance(pixels, InputError):
                failures.append(str(pixels))
            else:
                names.append(file.id)
                yield pixels

    images, step = readable(), fitted.block_size(shifts)
    with replacing(output) as temporary:
        temporary.touch()  # A folder that cannot be written shows before the work, not after it.
        blocks = iter(lambda: list(itertools.islice(images, step)), [])
        result = fitted.predict_blocks(map(np.stack, blocks), shifts=shifts)
        if not names:
            raise InputError("\n".join(failures))
        if format == "isic":
            write_submission(temporary, names, result.scores, fitted.classes, fitted.columns)
        else:
            probabilities = {
                f"p_{name}": p for name, p in zip(fitted.classes, result.probabilities.T, strict=True)
            }
            table = {"image": names, "class": result.labels, **probabilities, "shifts": result.shifts}
            write_csv(temporary, pd.DataFrame(table))
    say(f"Wrote {len(names):,} predictions to {output}. For research, not diagnosis.")
    if failures:
        raise InputError("\n".join([f"{len(failures):,} of {len(files):,} images are not in it:", *failures]))
    return 0
