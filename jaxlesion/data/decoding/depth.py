"""16-bit samples as 8-bit ones. Cameras store 10, 12 or 14 bits in them without saying so."""

import io
import re
import sys

import numpy as np
from PIL import Image, ImageFile

_DEPTHS = (8, 10, 12, 14, 16)
_DEEP_COLOUR = re.compile(r"(RGB[AXa]?|LA|[RGBA]);16[BLN]")
_OTHER_BYTE = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def to_eight_bits(values: np.ndarray) -> np.ndarray:
    """The top 8 of the fewest bits that hold the brightest value. A fourth channel is alpha, with its own.

    A photograph whose brightest value is below a quarter of the range is far rarer than a 14-bit one.
    """
    if values.shape[2:] == (4,):
        return np.dstack([to_eight_bits(values[..., :3]), to_eight_bits(values[..., 3])])
    depth = next(bits for bits in _DEPTHS if int(values.max()) < 1 << bits)
    # 8-bit values widen to multiples of 257, however dark they are.
    if depth < 16 and not (values % 257).any():
        depth = 16
    return (values >> (depth - 8)).astype(np.uint8)


def has_deep_colour(picture: Image.Image) -> bool:
    """Whether this is a colour PNG or TIFF, not yet loaded, of whose samples Pillow keeps the top byte."""
    tiles = picture.tile if isinstance(picture, ImageFile.ImageFile) else []
    return picture.format in ("PNG", "TIFF") and bool(
        tiles and _DEEP_COLOUR.fullmatch(_raw_mode(tiles[0].args))
    )


def with_low_bytes(picture: Image.Image, content: bytes) -> Image.Image:
    """`to_eight_bits` for a picture that `has_deep_colour`, whose file is `content`.

    Pillow gives the low bytes when it is told that the byte order is the other one.
    """
    high = np.asarray(picture)
    if high[..., :3].max() >= 1 << (_DEPTHS[-2] - 8):
        return picture
    again = Image.open(io.BytesIO(content), formats=("PNG", "TIFF"))
    first = again.tile[0]
    if first.codec_name == "libtiff" and getattr(again, "tag_v2", {}).get(284) == 2:
        raise ValueError("its 16-bit colours are compressed in separate planes, and would come out black")
    again.tile = [tile._replace(args=_swapped(tile.args)) for tile in again.tile]
    low = np.asarray(again)
    if _raw_mode(first.args).startswith("LA"):
        low = low[..., [1, 1, 1, 3]]
    scaled = Image.fromarray(to_eight_bits(high.astype(np.uint16) << 8 | low))
    scaled.info = picture.info
    return scaled


def _raw_mode(arguments: tuple | str | None) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)


def _swapped(arguments: tuple | str | None) -> tuple | str:
    mode = _raw_mode(arguments)
    # Grey with alpha has no other order, but its four bytes can be read as they lie.
    other = "RGBA" if mode.startswith("LA") else mode[:-1] + _OTHER_BYTE[mode[-1]]
    return (other, *arguments[1:]) if isinstance(arguments, tuple) else other
