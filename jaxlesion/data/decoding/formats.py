"""Which files are images, and in which format."""

import dataclasses
import re

from jaxlesion.data.intake.sources import Source
from jaxlesion.errors import InputError


@dataclasses.dataclass(frozen=True)
class Format:
    """`magic` matches the start of a file. It is strict enough that no table or text matches."""

    name: str
    suffixes: str
    magic: bytes = rb"(?!)"


# DICOM comes first, since its preamble may be a TIFF header. Old files have no preamble.
READ = (
    Format("DICOM", ".dcm .dicom .dic .ima", rb".{128}DICM|\x08\0[\0\5\x08\x16]\0(CS|UL|UI|.\0\0\0)"),
    Format("JPEG", ".jpg .jpeg .jfif .jpe .jif .jfi .pjpeg .pjp .mpo", rb"\xff\xd8\xff"),
    Format("PNG", ".png .apng", rb"\x89PNG"),
    Format("TIFF", ".tif .tiff", rb"II[*+]\0|MM\0[*+]"),
    Format("BMP", ".bmp .dib", rb"BM.{12}[\x0c-\x7c]\0\0\0"),
    Format("WEBP", ".webp", rb"RIFF.{4}WEBP"),
    Format("AVIF", ".avif .avifs", rb".{4}ftyp(.{4}){0,6}avi[fs]"),
    Format("HEIF", ".heic .heif .hif .heics .heifs", rb".{4}ftyp(he[iv][cxms]|m[is]f1)"),
    Format("GIF", ".gif", rb"GIF8[79]a"),
    Format("JPEG2000", ".jp2 .j2k .j2c .jpc .jpf .jpx", rb"\0\0\0\x0cjP  |\xff\x4f\xff\x51"),
    Format("PPM", ".ppm .pgm .pbm .pnm", rb"P[4-6]\s+(#[^\n]*\n)*\d+ \d+\s"),
)
RAW = Format(
    "camera RAW",
    ".3fr .arw .cr2 .cr3 .crw .dcr .dng .erf .iiq .kdc .mef .mos .mrw .nef .nrw .orf .pef .raf .raw .rw2 "
    ".rwl .sr2 .srf .srw .x3f",
    rb"II\*\0.{4}CR|.{4}ftypcrx |FUJIFILMCCD|IIR[OS]\x08\0|IIU\0",
)
UNREAD = (
    RAW,
    Format("JPEG XL", ".jxl", rb"\xff\x0a|\0\0\0\x0cJXL "),
    Format("JPEG XR", ".jxr .wdp .hdp", rb"II\xbc"),
    Format("JPEG-LS", ".jls"),
    Format("Photoshop", ".psd .psb", rb"8BPS\0"),
    Format("GIMP", ".xcf", rb"gimp xcf "),
    Format("HDR", ".exr .hdr .pfm", rb"v/1\x01|#\?RADIANCE"),
    Format("whole-slide", ".svs .ndpi .scn .mrxs .czi"),
    Format("QOI", ".qoi", rb"qoif\0"),
    Format("TGA", ".tga"),
    Format("PCX", ".pcx .dcx"),
    Format("PAM", ".pam"),
    Format("SGI", ".sgi"),
    Format("PICT", ".pict .pct"),
    Format("BPG", ".bpg", rb"BPG\xfb"),
    Format("DDS", ".dds"),
)
_BY_SUFFIX = {suffix: known for known in (*READ, *UNREAD) for suffix in known.suffixes.split()}
_MAGIC_BYTES = 132

IMAGE_SUFFIXES = tuple(_BY_SUFFIX)
READ_SUFFIXES = tuple(suffix for suffix, known in _BY_SUFFIX.items() if known in READ)


def is_image(source: Source) -> bool:
    """Whether the file may be an image, in a format that is read or not.

    A file with another suffix or none, as DICOM's often have, is known by its first bytes.
    """
    if source.suffix in _BY_SUFFIX:
        return True
    try:
        # DICOMDIR is an index of images. A pipe has no size, and reading it would wait for ever.
        return (
            source.name.upper() != "DICOMDIR"
            and source.size > 0
            and bool(_by_magic(source.read(_MAGIC_BYTES)))
        )
    except InputError:
        return False


def format_of(content: bytes, suffix: str) -> Format | None:
    """By content before suffix, except that most RAW files are TIFFs whose first picture is a preview."""
    found, named = _by_magic(content[:_MAGIC_BYTES]), _BY_SUFFIX.get(suffix)
    return named if not found or (named is RAW and found.name == "TIFF") else found


def _by_magic(start: bytes) -> Format | None:
    return next((known for known in (RAW, *READ, *UNREAD) if re.match(known.magic, start, re.DOTALL)), None)
