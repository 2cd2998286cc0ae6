"""`explain`: each image under a heat map of the evidence for its most probable class."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from jaxlesion.commands.opening import open_model
from jaxlesion.data.images import ImageFile, opened, upright
from jaxlesion.data.intake.files import HEAT_MAP_ENDING, find_images
from jaxlesion.data.masks import resized
from jaxlesion.data.parallel import map_threads
from jaxlesion.data.reading import Reading
from jaxlesion.runtime.files import require_writable
from jaxlesion.runtime.outputs import Outputs
from jaxlesion.runtime.progress import say

# The maps have a few dozen cells, which a larger picture would show no better.
_LONGEST_SIDE = 800


def explain(
    inputs: Sequence[Path], *, model: str, output: Path, backbones: Sequence[str], force: bool
) -> int:
    output, outputs = output.expanduser(), Outputs(force)
    require_writable(output)
    targets = {file: output / f"{file.id}{HEAT_MAP_ENDING}.png" for file in find_images(inputs)}
    outputs.check(targets.values())
    reading, fitted = Reading(list(targets)), open_model(model, backbones)
    fitted.require_explaining()
    from jaxlesion.model.parts import stack
    from jaxlesion.reporting.pictures import heated

    def write(file: ImageFile, pixels: np.ndarray, heat: np.ndarray) -> None:
        if not fitted.crop_detail:
            with opened(file) as picture:
                (shown := upright(picture)).thumbnail((_LONGEST_SIDE,) * 2)
                pixels, heat = np.asarray(shown), resized(heat, shown.size)
        with outputs.writing() as stage:
            Image.fromarray(heated(pixels, heat)).save(stage(targets[file]), "PNG", compress_level=1)

    for files, decoded in reading.blocks(fitted.decode, fitted.block_size, "explain"):
        map_threads(write, files, *fitted.explained(stack(decoded)))
    say(f"Wrote {len(reading.read):,} heat maps to {output}. For research, not diagnosis.")
    reading.require_all()
    return 0
