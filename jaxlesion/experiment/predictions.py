"""Classifies files, folders and zips into a table."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from jaxlesion.data.intake.files import find_images
from jaxlesion.data.reading import Reading
from jaxlesion.errors import some
from jaxlesion.reporting.submission import write_csv, write_submission
from jaxlesion.runtime.files import require_writable
from jaxlesion.runtime.lazy import pd
from jaxlesion.runtime.outputs import Outputs
from jaxlesion.runtime.progress import say

if TYPE_CHECKING:
    from jaxlesion.model.model import Model


def write_predictions(
    load: Callable[[], Model],
    inputs: Sequence[Path],
    output: Path,
    format: str,
    outputs: Outputs,
    metadata: Path | None = None,
) -> None:
    """The model is loaded only once the inputs and the output are known to be in order."""
    outputs.check([output])
    require_writable(output.parent)
    reading, model, table = Reading(find_images(inputs)), load(), None
    from jaxlesion.model.parts import stack

    if metadata:
        from jaxlesion.data.intake.metadata import read_metadata  # It imports pandas.

        model, table = model.with_metadata(), read_metadata(metadata.expanduser(), reading.files, model.named)

    def metadata_of(rows: slice) -> pd.DataFrame:
        assert table is not None
        return table.loc[[file.id for file in reading.read[rows]]]

    blocks = reading.blocks(model.decode, model.block_size, "predict")
    result = model.predict_blocks((stack(own) for _, own in blocks), metadata_of if metadata else None)
    names = [file.id for file in reading.read]
    with outputs.writing() as stage:
        if format == "isic":
            write_submission(stage(output), names, result.scores, model.classes, model.columns)
        else:
            # A file's name may hold bytes that are not text.
            paths = [str(file).encode(errors="backslashreplace").decode() for file in reading.read]
            write_csv(stage(output), result.columns(names, paths))
    say(f"Wrote {len(names):,} predictions to {output}. For research, not diagnosis.")
    if metadata and (ratios := model.folds[0].metadata):
        counts = ratios.known(metadata_of(slice(None))).sum()
        say(f"Images with a value that training saw: {', '.join(f'{k} {v:,}' for k, v in counts.items())}.")
    for marked, words in (
        (result.unfamiliar, "are out of distribution, so their classes mean little"),
        (result.trained_on, "were trained on, so they say nothing of how well the model does"),
    ):
        if marked.any():
            say(f"{marked.sum():,} images {words}: {some(np.array(names)[marked])}.")
    if format == "table" and model.caveat:
        say(model.caveat)
    reading.require_all()
