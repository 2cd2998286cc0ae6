"""Pixels of any mode and colour profile as 8-bit sRGB."""

import functools
import io
import itertools

import numpy as np
from PIL import Image, ImageCms

from jaxlesion.data.decoding.depth import to_eight_bits
from jaxlesion.data.decoding.profiles import profile_of

# The many profiles of sRGB round its curve and primaries differently, by up to this many levels.
_SAME = 2
_PROBE = np.array([list(itertools.product(range(0, 256, 17), repeat=3))], np.uint8)


def to_srgb(picture: Image.Image) -> Image.Image:
    """RGB, with transparency laid over white. The picture itself if it is that already."""
    if picture.mode == "F":
        raise ValueError("floating-point pixels have no fixed range")
    picture.load()
    profile = profile_of(picture)
    if picture.mode.startswith("I"):  # Pillow would clip 16-bit grey at 255.
        picture = Image.fromarray(to_eight_bits(np.asarray(picture).clip(0, 65535)))
    translucent = picture.convert("RGBA") if picture.has_transparency_data else None
    mode = {"CMYK": "CMYK", "LAB": "LAB", "L": "L", "LA": "L"}.get(picture.mode, "RGB")
    if profile and (transform := _transform(profile, mode)):
        picture = transform.apply(_in_mode(translucent or picture, transform.input_mode))
        if translucent:
            picture.putalpha(translucent.getchannel("A"))
            translucent = picture
    if translucent:
        picture = Image.alpha_composite(Image.new("RGBA", picture.size, "white"), translucent)
    return _in_mode(picture, "RGB")


def _in_mode(picture: Image.Image, mode: str) -> Image.Image:
    return picture if picture.mode == mode else picture.convert(mode)


@functools.lru_cache(maxsize=64)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """None for sRGB, and for a profile that is damaged or is not for this mode, which viewers ignore too."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        if mode == "L" and source.profile.xcolor_space == "RGB ":
            mode = "RGB"
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except OSError, ValueError, ImageCms.PyCMSError:
        return None
    probe = Image.fromarray(_PROBE).convert(mode)
    converted = np.asarray(transform.apply(probe), int)
    # Zeroed tables still parse, and would turn every image into one colour or take a channel from it.
    if np.ptp(converted, (0, 1)).min() < 64:
        return None
    return transform if np.abs(converted - np.asarray(probe.convert("RGB"))).max() > _SAME else None
