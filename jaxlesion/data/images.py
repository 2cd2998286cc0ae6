"""The one way in which an image file becomes pixels."""

import contextlib
import dataclasses
import os
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
from PIL import Image, UnidentifiedImageError

from jaxlesion.data.decoding.colour import to_srgb
from jaxlesion.data.decoding.containers import open_picture, too_large
from jaxlesion.data.decoding.depth import has_deep_colour, to_eight_bits
from jaxlesion.data.decoding.orientation import SIDEWAYS, TRANSPOSES, orientation
from jaxlesion.data.intake.sources import Source
from jaxlesion.errors import InputError

# A cheap first reduction to 3 times the final size cannot be told from resampling all the way.
_REDUCING_GAP = 3

type Picture = Source | os.PathLike[str] | str | Image.Image | np.ndarray


@dataclasses.dataclass(frozen=True)
class ImageFile(Source):
    id: str = ""


@contextlib.contextmanager
def opened(image: Picture) -> Iterator[Image.Image]:
    """The image, not yet decoded. What goes wrong with it inside the block becomes an `InputError`."""
    if isinstance(image, np.ndarray):
        image = _from_array(image)
    if isinstance(image, str | os.PathLike):
        image = Source(Path(image))
    try:
        yield _open(image)
    except InputError:
        raise
    except UnidentifiedImageError as error:
        raise _unreadable(image, "it is in no known format, or its header is damaged") from error
    except Image.DecompressionBombError as error:
        raise too_large(image) from error
    except Exception as error:  # Decoders raise errors of every kind on a damaged file.
        raise _unreadable(image, " ".join(str(error).split()) or type(error).__name__) from error


def decode(image: Picture, size: int) -> np.ndarray:
    """The image upright, in sRGB, squashed to a square with antialiasing: uint8 `[size, size, 3]`."""
    with opened(image) as picture:
        if picture is not image:  # A draft changes the image, so the caller's own is spared.
            picture.draft(None, (_REDUCING_GAP * size,) * 2)
        square = upright(picture).resize((size, size), Image.Resampling.BICUBIC, reducing_gap=_REDUCING_GAP)
        return np.array(square)


def upright(image: Image.Image) -> Image.Image:
    """The image as a viewer shows it, in 8-bit sRGB. It is `image` itself if that needs no change."""
    turn, converted = orientation(image), to_srgb(image)
    if turn == 1 and converted is image:
        return image
    shown = converted if turn == 1 else converted.transpose(TRANSPOSES[turn])
    shown.info = {}  # Its orientation and profile have been applied.
    return shown


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height."""
    return (image.height, image.width) if orientation(image) in SIDEWAYS else image.size


def try_decode(file: ImageFile, size: int) -> np.ndarray | InputError:
    return attempt(lambda file: decode(file, size), file)


def attempt[File: Source, Result](read: Callable[[File], Result], file: File) -> Result | InputError:
    """For passes over many files, which report all the bad ones at once."""
    try:
        return read(file)
    except InputError as error:
        # A fresh error, as the caught one holds the file's bytes through its traceback.
        return InputError(*error.args)


def _open(image: Source | Image.Image) -> Image.Image:
    if isinstance(image, Source):
        return open_picture(image.read(), image.suffix, image)
    file = getattr(image, "fp", None)
    # Pillow would drop the low bytes or the colour space, which the caller's file still has.
    if file and (has_deep_colour(image) or image.format == "AVIF") and getattr(image, "n_frames", 1) == 1:
        file.seek(0)
        return open_picture(file.read(), "", image)
    return image


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype.str[1:] == "u2" and array.size:
        array = to_eight_bits(array)
    if array.dtype != np.uint8 or not array.size or array.ndim < 2 or array.shape[2:] not in [(), (3,), (4,)]:
        raise InputError(
            f"An array of {array.dtype} with shape {array.shape} is not an image. "
            "Give uint8 values in the shape [H, W], [H, W, 3] or [H, W, 4]."
        )
    return Image.fromarray(array)


def _unreadable(image: object, cause: object) -> InputError:
    return InputError(f"{image} is not a readable image ({cause}). Replace or remove it.")
