"""`segment`: writes the lesion mask of each image, at the image's own size."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageFilter

from jaxlesion.commands.opening import open_model
from jaxlesion.data.images import ImageFile, decode, opened, upright, upright_size
from jaxlesion.data.intake.files import find_images
from jaxlesion.data.masks import to_mask, write_predicted
from jaxlesion.data.parallel import map_threads
from jaxlesion.data.reading import Reading
from jaxlesion.errors import some
from jaxlesion.runtime.files import require_writable
from jaxlesion.runtime.outputs import Outputs
from jaxlesion.runtime.progress import say

_BLOCK = 256
_OUTLINE_COLOUR = (0, 255, 0)
# The line is about this share of the image's longer side.
_OUTLINE_WIDTH = 1 / 200


def segment(
    inputs: Sequence[Path],
    *,
    model: str,
    output: Path,
    outlines: bool,
    backbones: Sequence[str] = (),
    force: bool = False,
) -> int:
    output, outputs = output.expanduser(), Outputs(force)
    require_writable(output)
    files = find_images(inputs)
    kinds = ("segmentation", "segmentation_outline")[: 1 + outlines]
    targets = {file: [output / f"{file.id}_{kind}.png" for kind in kinds] for file in files}
    outputs.check(path for paths in targets.values() for path in paths)
    fitted = open_model(model, backbones)
    fitted.require_localizer()

    def write(file: ImageFile, field: np.ndarray) -> None:
        with opened(file) as picture:
            mask = Image.fromarray(to_mask(field, upright_size(picture)).astype(np.uint8) * 255)
            pictures = [mask, _outlined(upright(picture), mask)] if outlines else [mask]
        with outputs.writing() as stage:
            for path, drawn in zip(targets[file], pictures, strict=True):
                write_predicted(stage(path), drawn)

    reading, whole = Reading(files), []
    for block, pixels in reading.blocks(lambda file: decode(file, fitted.size), _BLOCK, "segment"):
        fields = fitted.fields(np.stack(pixels))
        whole += [file.id for file, field in zip(block, fields, strict=True) if field.min() > 0]
        map_threads(write, block, fields)
    say(f"Wrote {len(reading.read):,} masks to {output}. For research, not diagnosis.")
    if whole:
        say(
            f"No lesion was found in {len(whole):,} images, whose masks cover the whole image: {some(whole)}."
        )
    reading.require_all()
    return 0


def _outlined(image: Image.Image, mask: Image.Image) -> Image.Image:
    blurred = mask.filter(ImageFilter.BoxBlur(max(1, max(mask.size) * _OUTLINE_WIDTH / 2)))
    image.paste(_OUTLINE_COLOUR, mask=blurred.point(lambda level: 255 * (0 < level < 255)))
    return image
