"""`embed`: the members' features of each image, for other tools."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from jaxlesion.commands.opening import open_model
from jaxlesion.data.intake.files import find_images
from jaxlesion.data.reading import Reading
from jaxlesion.errors import InputError
from jaxlesion.runtime.files import require_writable
from jaxlesion.runtime.outputs import Outputs
from jaxlesion.runtime.progress import say


def embed(inputs: Sequence[Path], *, model: str, output: Path, backbones: Sequence[str], force: bool) -> int:
    output, outputs = output.expanduser(), Outputs(force)
    if output.suffix.lower() != ".npz":
        raise InputError(f"--output is {output}. Name a file that ends in .npz.")
    outputs.check([output])
    require_writable(output.parent)
    reading, fitted = Reading(find_images(inputs)), open_model(model, backbones)
    from jaxlesion.model.members import Applied
    from jaxlesion.model.parts import stack

    blocks = reading.blocks(fitted.decode, fitted.block_size, "embed")
    features = np.concatenate([Applied(fitted, stack(own), fitted.folds).embedding() for _, own in blocks])
    with outputs.writing() as stage, stage(output).open("wb") as file:
        np.savez(file, image=[own.id for own in reading.read], features=features)
    say(f"Wrote {features.shape[1]:,} features of {len(features):,} images to {output}.")
    reading.require_all()
    return 0
