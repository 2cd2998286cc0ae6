"""The one picture in a file of any format that is read."""

import contextlib
import importlib
import io
import re
import struct
from types import ModuleType

from PIL import Image, ImageSequence

from jaxlesion.data.decoding import depth, formats
from jaxlesion.data.decoding.orientation import orientation, set_orientation
from jaxlesion.errors import InputError

MAX_PIXELS = 80_000_000

# The field types that TIFF allows for resolution, XMP and the ICC profile.
_TIFF_TYPES = {282: (5,), 283: (5,), 700: (1, 7), 34675: (1, 7)}
_PRIVATE_TAG = 65000
_PNG_METADATA = (b"eXIf", b"exif", b"XML:com.adobe.xmp")


def open_picture(content: bytes, suffix: str, name: object) -> Image.Image:
    """Decoded only if its format needs that. `ImageOps.exif_transpose` is safe on it."""
    known = formats.format_of(content, suffix)
    if not known:
        raise Image.UnidentifiedImageError
    if known not in formats.READ:
        raise InputError(
            f"{name} is a {known.name} image, which is not read. Save it as JPEG or PNG, or remove it."
        )
    if known.name == "TIFF":
        content = _without_mistyped_tags(content)
    if known.name == "DICOM":
        picture = _dicom(content, name)
    elif known.name == "HEIF":
        # Of several pictures this gives the primary one, already turned as the container says.
        picture = _extra("pi_heif", "heic", name).HeifImageFile(io.BytesIO(content))
    elif known.name == "AVIF":
        picture = _avif(content)
    elif known.name == "JPEG":
        picture = _jpeg(content)
    else:
        picture = Image.open(io.BytesIO(content), formats=(known.name,))
    _check(name, picture.width * picture.height, _frames(picture, content))
    if depth.has_deep_colour(picture):
        picture = depth.with_low_bytes(picture, content)
    # Asking a PNG for its orientation decodes it, which those who want only its text can be spared.
    if known.name != "PNG" or any(key in content for key in _PNG_METADATA):
        found = orientation(picture)
        set_orientation(picture, 1 if known.name in ("DICOM", "HEIF") else found)
    return picture


def too_large(name: object) -> InputError:
    return InputError(f"{name} has more than {MAX_PIXELS // 10**6} million pixels. Scale it down.")


def _check(name: object, pixels: int, frames: int) -> None:
    if pixels > MAX_PIXELS:
        raise too_large(name)
    if frames > 1:
        raise InputError(
            f"{name} holds {frames:,} frames or pages. Save the one to use as a file of its own."
        )


def _frames(picture: Image.Image, content: bytes) -> int:
    """How many pictures could be the one that is meant. Previews, depth maps and gain maps could not."""
    if picture.format in ("MPO", "HEIF"):
        return 1
    if picture.format != "TIFF" or not getattr(picture, "is_animated", False):
        return getattr(picture, "n_frames", 1)
    count = 0
    with contextlib.suppress(Exception):  # A pointer to a next page may lead nowhere.
        for page in ImageSequence.Iterator(Image.open(io.BytesIO(content), formats=("TIFF",))):
            count += max(page.size) > max(picture.size) / 2
    return count


def _without_mistyped_tags(content: bytes) -> bytes:
    """Renumbers those on which Pillow would fail, though the pixels do not need them."""
    order = "<" if content.startswith(b"II") else ">"
    with contextlib.suppress(struct.error):
        version, start = struct.unpack_from(f"{order}HI", content, 2)
        (count,) = struct.unpack_from(f"{order}H", content, start) if version == 42 else (0,)
        for place in range(start + 2, start + 2 + 12 * min(count, 200), 12):
            tag, kind = struct.unpack_from(f"{order}HH", content, place)
            if kind not in _TIFF_TYPES.get(tag, (kind,)):
                content = content[:place] + struct.pack(f"{order}H", _PRIVATE_TAG) + content[place + 2 :]
    return content


def _jpeg(content: bytes) -> Image.Image:
    try:
        return Image.open(io.BytesIO(content), formats=("JPEG",))
    except Image.UnidentifiedImageError:
        # Pillow gives up on a mistyped resolution in the EXIF, so that is hidden until the file is open.
        before, marker, after = content.partition(b"Exif\0\0")
        picture = Image.open(io.BytesIO(before + marker.lower() + after), formats=("JPEG",))
        picture.info["exif"] = marker + after[: int.from_bytes(before[-2:])]
        return picture


def _avif(content: bytes) -> Image.Image:
    # The container holds the orientation, so the EXIF item is hidden: a fault in it would stop the decoder.
    content = re.sub(rb"(?s)(infe\x02.{7})Exif", rb"\1skip", content, count=1)
    picture = Image.open(io.BytesIO(content), formats=("AVIF",))
    picture.info.pop("xmp", None)
    # Pillow does not pass on the named colour space. The primary picture's comes first.
    if box := re.search(rb"(?s)\0\0\0\x13colrnclx(.{4})", content):
        primaries, transfer = struct.unpack(">2H", box[1])
        picture.info["nclx_profile"] = {"color_primaries": primaries, "transfer_characteristics": transfer}
    return picture


def _dicom(content: bytes, name: object) -> Image.Image:
    _extra("pydicom", "dicom", name)
    from jaxlesion.data.decoding import dicom

    dataset = dicom.read(content)
    _check(name, dataset.Rows * dataset.Columns, int(dataset.get("NumberOfFrames") or 1))
    return dicom.picture_in(dataset)


def _extra(module: str, extra: str, name: object) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise InputError(
            f"{name} is a {extra.upper()} image, which needs the extra `{extra}`. "
            f'In your clone of jaxlesion, run: pip install ".[{extra}]"'
        ) from error
