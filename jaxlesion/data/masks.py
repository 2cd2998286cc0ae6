"""Lesion masks: `<image>_segmentation.png` files, matched to their images, read and written."""

import dataclasses
import hashlib
import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

from jaxlesion.data.images import ImageFile, opened, upright_size
from jaxlesion.data.intake.files import MASK_ENDING, first_copies
from jaxlesion.data.intake.ids import Index
from jaxlesion.data.intake.sources import Source
from jaxlesion.data.parallel import map_images
from jaxlesion.errors import InputError
from jaxlesion.runtime.files import replacing
from jaxlesion.runtime.progress import say

# Predicted masks carry this in their PNG text, so that none is ever trained on or scored against.
_MARK = ("Software", "jaxlesion segment")


@dataclasses.dataclass(frozen=True)
class Masks:
    """By catalog row, the masks that there are, and the SHA-256 of each."""

    files: dict[int, ImageFile] = dataclasses.field(default_factory=dict)
    digests: dict[int, str] = dataclasses.field(default_factory=dict)

    def among(self, rows: np.ndarray) -> np.ndarray:
        return rows[np.isin(rows, list(self.files))]

    def fingerprint(self, rows: np.ndarray) -> str:
        return hashlib.sha256(",".join(self.digests.get(row, "") for row in rows).encode()).hexdigest()


def match_masks(sources: Sequence[Source], images: Sequence[ImageFile]) -> Masks:
    """Raises on a mask that is not the size of its image, and on two different masks of one image."""
    row_of = {image.id: row for row, image in enumerate(images)}
    # A mask's own extension says nothing of its image's.
    names = {source: os.path.splitext(MASK_ENDING.sub("", source.absolute))[0] for source in sources}
    known, masks = Index({image.absolute: image.id for image in images}), []
    for source, name in names.items():
        found = known.match([name])[name]
        if found[1:]:
            raise InputError(
                f"The mask {source} could be that of {' or '.join(found[:3])}. "
                "Put it beside its image, or in a folder of the same name as its image's."
            )
        masks += [ImageFile(source.path, source.member, image) for image in found]
    if not masks:
        return Masks()

    def check(mask: ImageFile) -> str:
        if is_predicted(mask):
            return ""
        image, sizes = images[row_of[mask.id]], []
        for file in (mask, image):
            with opened(file) as picture:
                sizes.append("{}x{}".format(*upright_size(picture)))
        if sizes[0] != sizes[1]:
            raise InputError(
                f"The mask {mask} is {sizes[0]} pixels, and its image {image} is {sizes[1]}. "
                "Give each mask the size of its image, or remove it."
            )
        return hashlib.sha256(mask.read()).hexdigest()

    digests = dict(zip(masks, map_images(check, masks, "Checking masks"), strict=True))
    given: dict[ImageFile, str] = {mask: digest for mask, digest in digests.items() if digest}
    if predicted := len(masks) - len(given):
        say(f"Left out {predicted:,} masks that `jaxlesion segment` wrote: they are predictions.")
    by_id = first_copies(given)
    for mask, digest in given.items():
        if digest != given[by_id[mask.id]]:
            raise InputError(f"{by_id[mask.id]} and {mask} are different masks of one image. Remove one.")
    files = {row_of[name]: mask for name, mask in by_id.items()}
    return Masks(files, {row: given[mask] for row, mask in files.items()})


def read_mask(file: Source) -> np.ndarray:
    """bool `[H, W]`: where the mask is above half of its own brightest value, so 0/1 serves as 0/255 does."""
    with opened(file) as picture:
        picture = ImageOps.exif_transpose(picture)
        if picture.mode == "P" or len(picture.getbands()) > 1:
            colours = np.asarray(picture.convert("RGBA"), np.uint16)
            values = colours[..., :3].max(-1) * colours[..., 3]
        else:
            values = np.asarray(picture)
    return values > values.max() / 2


def resized(field: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """A mask or a field `[h, w]` at another width and height, bilinearly, as float32."""
    return np.asarray(Image.fromarray(field.astype(np.float32)).resize(size, Image.Resampling.BILINEAR))


def to_mask(field: np.ndarray, size: tuple[int, int]) -> np.ndarray:
    """The field is resized before it is cut, which keeps the outline smooth at any width and height."""
    return resized(field, size) > 0


def write_predicted(path: Path, picture: Image.Image) -> None:
    text = PngImagePlugin.PngInfo()
    text.add_text(*_MARK)
    with replacing(path) as temporary:
        picture.save(temporary, "PNG", pnginfo=text, compress_level=1)


def is_predicted(file: Source) -> bool:
    with opened(file) as picture:
        return picture.info.get(_MARK[0]) == _MARK[1]
