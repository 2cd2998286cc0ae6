"""The ICC profile of an image, also where its file only names a colour space."""

import functools
import struct

import numpy as np
from PIL import ExifTags, Image

_D65, _D50 = (0.3127, 0.329), (0.3457, 0.3585)
_SRGB = ((0.64, 0.33), (0.3, 0.6), (0.15, 0.06), _D65)
_ADOBE_RGB = ((0.64, 0.33), (0.21, 0.71), (0.15, 0.06), _D65)
_P3 = ((0.68, 0.32), (0.265, 0.69), (0.15, 0.06))
_SMPTE_C = ((0.63, 0.34), (0.31, 0.595), (0.155, 0.07), _D65)
# The chromaticities of red, green, blue and white, by their code in ITU-T H.273, which nclx boxes use.
_PRIMARIES = {
    4: ((0.67, 0.33), (0.21, 0.71), (0.14, 0.08), (0.31, 0.316)),
    5: ((0.64, 0.33), (0.29, 0.6), (0.15, 0.06), _D65),
    6: _SMPTE_C,
    7: _SMPTE_C,
    9: ((0.708, 0.292), (0.17, 0.797), (0.131, 0.046), _D65),
    11: (*_P3, (0.314, 0.351)),
    12: (*_P3, _D65),
}
# Transfer codes that are plain powers. Those of video are shown with sRGB's curve, and are read so.
_GAMMAS = {4: 2.2, 5: 2.8, 8: 1.0}
_HDR = {16: "PQ", 18: "HLG"}
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])


def profile_of(picture: Image.Image) -> bytes | None:
    """None means sRGB."""
    embedded = picture.info.get("icc_profile")
    if embedded and isinstance(embedded, bytes):
        return embedded
    if nclx := picture.info.get("nclx_profile"):
        primaries, transfer = nclx["color_primaries"], nclx["transfer_characteristics"]
        if transfer in _HDR:
            raise ValueError(f"it is HDR with the {_HDR[transfer]} curve, which has no one rendering in sRGB")
        return _matrix_profile(_PRIMARIES.get(primaries, _SRGB), _GAMMAS.get(transfer))
    return _matrix_profile(_ADOBE_RGB, 563 / 256) if _says_adobe_rgb(picture) else None


def _says_adobe_rgb(picture: Image.Image) -> bool:
    """Cameras embed no profile. They write "uncalibrated" with the DCF index R03, or else colour space 2."""
    try:
        exif = picture.getexif()
        space = exif.get_ifd(ExifTags.IFD.Exif).get(ExifTags.Base.ColorSpace)
        return space == 2 or (
            space == 0xFFFF and exif.get_ifd(ExifTags.IFD.Interop).get(ExifTags.Interop.InteropIndex) == "R03"
        )
    except Exception:  # Damaged EXIF says nothing.
        return False


@functools.cache
def _matrix_profile(chromaticities: tuple[tuple[float, float], ...], gamma: float | None) -> bytes:
    """An ICC display profile. Without a `gamma` it has sRGB's curve."""
    points = np.array([(x / y, 1, (1 - x - y) / y) for x, y in (*chromaticities, _D50)])
    primaries, white, d50 = points[:3].T, points[3], points[4]
    adaptation = np.linalg.solve(_BRADFORD, np.diag((_BRADFORD @ d50) / (_BRADFORD @ white)) @ _BRADFORD)
    colourants = (adaptation @ (primaries * np.linalg.solve(primaries, white))).T

    def fixed(numbers: np.ndarray | tuple[float, ...]) -> bytes:
        return np.rint(np.multiply(numbers, 65536)).astype(">i4").tobytes()

    curve = (gamma, 1, 0, 0, 0) if gamma else (2.4, 1 / 1.055, 0.055 / 1.055, 1 / 12.92, 0.04045)
    tags = {b"wtpt": b"XYZ \0\0\0\0" + fixed(d50)}
    for channel, colourant in zip((b"r", b"g", b"b"), colourants, strict=True):
        tags[channel + b"XYZ"] = b"XYZ \0\0\0\0" + fixed(colourant)
        tags[channel + b"TRC"] = b"para\0\0\0\0\0\3\0\0" + fixed(curve)
    table, end = struct.pack(">I", len(tags)), 132 + 12 * len(tags)
    for name, value in tags.items():
        table += struct.pack(">4sII", name, end, len(value))
        end += len(value)
    header = struct.pack(">I4xB3x12s12x4s28x12s48x", end, 4, b"mntrRGB XYZ ", b"acsp", fixed(d50))
    return header + table + b"".join(tags.values())
