"""The one way in which an image file becomes pixels."""

import contextlib
import dataclasses
import io
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

import numpy as np
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError

from jaxlesion.data.sources import Source
from jaxlesion.errors import InputError

MAX_PIXELS = 80_000_000

_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP")
# A cheap first reduction to 3 times the final size cannot be told from resampling all the way.
_REDUCING_GAP = 3
_SIDEWAYS = (5, 6, 7, 8)

Picture = Source | os.PathLike[str] | str | Image.Image | np.ndarray
File = TypeVar("File", bound=Source)
Result = TypeVar("Result")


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
        yield _open(image) if isinstance(image, Source) else image
    except UnidentifiedImageError as error:
        raise _unreadable(image, f"it is none of {', '.join(_FORMATS)}") from error
    except Image.DecompressionBombError as error:
        raise _too_large(image) from error
    except (OSError, SyntaxError, ValueError, EOFError) as error:
        raise _unreadable(image, error) from error


def decode(image: Picture, size: int) -> np.ndarray:
    """The image upright, in RGB, squashed to a square with antialiasing: uint8 `[size, size, 3]`."""
    with opened(image) as picture:
        if picture is not image:  # A draft changes the image, so the caller's own is spared.
            picture.draft(None, (_REDUCING_GAP * size,) * 2)
        square = upright(picture).resize((size, size), Image.Resampling.BICUBIC, reducing_gap=_REDUCING_GAP)
        return np.array(square)


def upright(image: Image.Image) -> Image.Image:
    return _to_rgb(ImageOps.exif_transpose(image))


def upright_size(image: Image.Image) -> tuple[int, int]:
    """Width and height."""
    sideways = image.getexif().get(ExifTags.Base.Orientation) in _SIDEWAYS
    return (image.height, image.width) if sideways else image.size


def try_decode(file: ImageFile, size: int) -> np.ndarray | InputError:
    return attempt(lambda file: decode(file, size), file)


def attempt(read: Callable[[File], Result], file: File) -> Result | InputError:
    """For passes over many files, which report all the bad ones at once."""
    try:
        return read(file)
    except InputError as error:
        # A fresh error, as the caught one holds the file's bytes through its traceback.
        return InputError(*error.args)


def _open(source: Source) -> Image.Image:
    image = Image.open(io.BytesIO(source.read()), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise _too_large(source)
    return image


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    if array.dtype == np.uint16:
        array = (array >> 8).astype(np.uint8)
    if array.dtype != np.uint8 or not array.size or array.ndim < 2 or array.shape[2:] not in [(), (3,), (4,)]:
        raise InputError(
            f"An array of {array.dtype} with shape {array.shape} is not an image. "
            "Give uint8 values in the shape [H, W], [H, W, 3] or [H, W, 4]."
        )
    return Image.fromarray(array)


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    if image.mode.startswith("I"):
        # Pillow would clip 16-bit grey at 255.
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")


def _unreadable(image: object, cause: object) -> InputError:
    return InputError(f"{image} is not a readable image ({cause}). Replace or remove it.")


def _too_large(image: object) -> InputError:
    return InputError(f"{image} has more than {MAX_PIXELS // 10**6} million pixels. Scale it down.")
