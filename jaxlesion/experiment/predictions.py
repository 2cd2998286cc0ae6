"""Classifies files, folders and zips into a table."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from jaxlesion.data.images import ImageFile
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
    output: Path | None,
    format: str,
    outputs: Outputs,
    metadata: Path | None = None,
    by: str | None = None,
) -> None:
    """The model is loaded only once the inputs and the output are known to be in order.

    Without an `output`, the table is printed.
    """
    if output:
        outputs.check([output])
        require_writable(output.parent)
    reading, model, table = Reading(find_images(inputs)), load(), None
    from jaxlesion.model.parts import stack

    if metadata or by:
        model, table, keys = _tables(model, reading.files, metadata, by)

    def metadata_of(rows: slice) -> pd.DataFrame:
        assert table is not None
        return table.loc[[file.id for file in reading.read[rows]]]

    blocks = reading.blocks(model.decode, model.block_size, "predict")
    result = model.predict_blocks(
        (stack(own) for _, own in blocks), metadata_of if model.takes_metadata else None
    )
    names = [file.id for file in reading.read]
    if by:
        from jaxlesion.experiment.grouping import grouped

        columns: Mapping[str, Any] = grouped(result, model.posterior, keys.loc[names], by)
    else:
        # A file's name may hold bytes that are not text.
        paths = [str(file).encode(errors="backslashreplace").decode() for file in reading.read]
        columns = result.columns(names, paths)
    if output:
        with outputs.writing() as stage:
            if format == "isic":
                write_submission(stage(output), names, result.scores, model.classes, model.columns)
            else:
                write_csv(stage(output), columns)
        joined = f", joined by {by}" * bool(by)
        say(f"Wrote {len(names):,} predictions to {output}{joined}. For research, not diagnosis.")
    else:
        from jaxlesion.reporting import terminal

        terminal.predictions(columns)
    if model.takes_metadata and (ratios := model.folds[0].metadata):
        counts = ratios.known(metadata_of(slice(None))).sum()
        say(f"Images with a value that training saw: {', '.join(f'{k} {v:,}' for k, v in counts.items())}.")
    for marked, words in (
        (result.unfamiliar, "are out of distribution, so their classes mean little"),
        (result.trained_on, "were trained on, so they say nothing of how well the model does"),
    ):
        if marked.any():
            say(f"{marked.sum():,} images {words}: {some(np.array(names)[marked])}.")
    if format == "table" and not by and model.caveat:
        say(model.caveat)
    reading.require_all()


def _tables(
    model: Model, files: Sequence[ImageFile], path: Path | None, by: str | None
) -> tuple[Model, pd.DataFrame | None, pd.DataFrame]:
    """The model, any age, sex and site that it takes, and what the images are joined `by`."""
    # These import pandas.
    from jaxlesion.data.intake import metadata
    from jaxlesion.experiment import grouping

    for_ids = by in ("lesion", "patient")
    roles = [by] if by and for_ids else metadata.METADATA
    listing = metadata.read_listing(path.expanduser(), files, model.named, roles) if path else None
    keys = grouping.keys(files, by, listing if for_ids else None) if by else pd.DataFrame()
    if not listing or (for_ids and not model.folds[0].metadata):
        return model, None, keys
    table = metadata.metadata_in(listing, [file.id for file in files])
    if for_ids and table.isna().all(axis=None):
        return model, None, keys
    return model.with_metadata(), table, keys
