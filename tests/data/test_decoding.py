import io
import os
import struct
import sys
import zlib
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import ExifTags, Image, ImageCms, ImageOps
from pydicom import encaps, uid

from jaxlesion.data.decoding import profiles
from jaxlesion.data.decoding.formats import is_image
from jaxlesion.data.images import decode, opened, upright, upright_size
from jaxlesion.data.intake.sources import Source
from jaxlesion.errors import InputError

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Both hold QUARTERS, encoded by libheif: one with orientation 6, and one marked as Display P3.
HEIC = Path(__file__).parent / "reference"
COLOURS = np.array([[(200, 100, 50), (40, 160, 90)], [(60, 70, 190), (220, 200, 180)]], np.uint8)
QUARTERS = COLOURS.repeat(32, 0).repeat(48, 1)
PICTURE = Image.fromarray(QUARTERS)
# How a camera stores an upright picture under each orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: a[::-1, ::-1],
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: a[::-1, ::-1].swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}
# From linear Display P3 and Adobe RGB to linear sRGB.
FROM_P3 = [[1.2249, -0.2249, 0], [-0.0421, 1.0421, 0], [-0.0196, -0.0786, 1.0983]]
FROM_ADOBE = [[1.3984, -0.3984, 0], [0, 1, 0], [0, -0.0429, 1.0429]]
ADOBE = profiles._matrix_profile(profiles._ADOBE_RGB, 563 / 256)


def encoded(linear):
    linear = np.clip(linear, 0, 1)
    return 255 * np.where(linear > 0.0031308, 1.055 * linear ** (1 / 2.4) - 0.055, 12.92 * linear)


AS_P3 = encoded(((COLOURS / 255 + 0.055) / 1.055) ** 2.4 @ np.transpose(FROM_P3))
AS_ADOBE = encoded((COLOURS / 255) ** 2.2 @ np.transpose(FROM_ADOBE))


def saved(picture, kind, **options):
    buffer = io.BytesIO()
    picture.save(buffer, kind, **options)
    return buffer.getvalue()


def assert_shows(image, colours=COLOURS, within=3):
    with opened(image) as picture:
        assert upright_size(picture) == PICTURE.size
        assert upright(picture).size == PICTURE.size
    np.testing.assert_allclose(
        decode(image, 32)[8::16, 8::16], np.broadcast_to(colours, (2, 2, 3)), atol=within
    )


@pytest.fixture
def file(tmp_path):
    def write(content, name="a"):
        (tmp_path / name).write_bytes(content)
        return tmp_path / name

    return write


def dicom(values, kind, bits=8, jpeg=None, **elements):
    dataset = pydicom.Dataset()
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.DermoscopicPhotographyImageStorage, "1.2.3"
    dataset.set_pixel_data(np.ascontiguousarray(values), kind, bits, generate_instance_uid=False)
    if jpeg:
        dataset.file_meta.TransferSyntaxUID = uid.JPEGBaseline8Bit
        dataset.PixelData = encaps.encapsulate([jpeg])
    dataset.update(elements)
    buffer = io.BytesIO()
    dataset.save_as(buffer, enforce_file_format=True)
    return buffer.getvalue()


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "BMP", "TIFF", "WEBP", "AVIF", "GIF", "JPEG2000", "PPM"])
@pytest.mark.parametrize("name", ["a", "1.2.840.7", "a.jfif", "a.PNG"])
def test_a_format_is_known_by_its_content(file, kind, name):
    path = file(saved(PICTURE, kind), name)
    assert is_image(Source(path))
    assert_shows(path)


def test_other_files_are_not_images(file, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    others = [file(b"BMI,age,sex,site,label\n", "table"), file(b"P5\nP6\n", "ids.txt"), file(b"", "empty")]
    others += [file(dicom(QUARTERS, "RGB"), "DICOMDIR"), tmp_path / "pipe", tmp_path / "absent"]
    assert [path for path in others if is_image(Source(path))] == []


@pytest.mark.parametrize(
    ("content", "name", "cause"),
    [
        (saved(PICTURE, "TIFF"), "a.NEF", "camera RAW"),
        (b"\xff\x0a" + bytes(40), "a.jpg", "JPEG XL"),
        (b"8BPS\0\1" + bytes(40), "a", "Photoshop"),
        *(
            (saved(PICTURE, kind, save_all=True, append_images=[PICTURE.rotate(180)]), "a", "2 frames")
            for kind in ("GIF", "PNG", "TIFF", "WEBP", "AVIF")
        ),
        (dicom(np.stack([QUARTERS] * 3), "RGB"), "a.dcm", "3 frames"),
        (dicom(QUARTERS, "RGB", Rows=10_000, Columns=10_000), "a.dcm", "80 million"),
        (dicom(QUARTERS, "RGB")[:-500], "a.dcm", "not a readable"),
        (b"<html>", "a.dcm", "no DICOM pixel data"),
        (b"<html>", "a.heic", "not a readable"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_not_read_is_refused_by_name(file, content, name, cause):
    path = file(content, name)
    assert is_image(Source(path))
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        decode(path, 8)


@pytest.mark.parametrize("kind", ["MPO", "TIFF"])
def test_a_preview_is_no_second_frame(file, kind):
    assert_shows(file(saved(PICTURE, kind, save_all=True, append_images=[Image.new("RGB", (24, 16))])))


def test_a_missing_extra_is_named(file, monkeypatch):
    files = {"heic": HEIC / "turned.heic", "dicom": file(dicom(QUARTERS, "RGB"))}
    for module in ("pi_heif", "pydicom"):
        monkeypatch.setitem(sys.modules, module, None)
    for extra, path in files.items():
        with pytest.raises(InputError, match=rf'pip install "\.\[{extra}\]"'):
            decode(path, 8)


def test_dicom(file):
    red, grey = QUARTERS[..., 0], COLOURS[..., :1]
    deep, jpeg = red.astype(np.uint16) << 4, saved(PICTURE, "JPEG")
    palette = {}
    for name, levels in zip(("Red", "Green", "Blue"), COLOURS.reshape(4, 3).T, strict=True):
        palette[f"{name}PaletteColorLookupTableDescriptor"] = [4, 0, 16]
        palette[f"{name}PaletteColorLookupTableData"] = (levels.astype("<u2") << 8).tobytes()
    indices = np.arange(4, dtype=np.uint8).reshape(2, 2).repeat(32, 0).repeat(48, 1)
    for content, colours in [
        (dicom(QUARTERS, "RGB"), COLOURS),
        (dicom(QUARTERS, "RGB", ICCProfile=ADOBE), AS_ADOBE),
        (dicom(QUARTERS.astype(np.uint16) << 2, "RGB", 10), COLOURS),
        (dicom(np.asarray(PICTURE.convert("YCbCr")), "YBR_FULL"), COLOURS),
        (dicom(QUARTERS, "RGB", jpeg=jpeg), COLOURS),
        (dicom(QUARTERS, "RGB", jpeg=saved(PICTURE, "JPEG", keep_rgb=True)), COLOURS),
        (dicom(indices, "PALETTE COLOR", **palette), COLOURS),
        (dicom(deep, "MONOCHROME2", 12), grey),
        (dicom(deep // 8, "MONOCHROME2", 12), grey // 8),
        (dicom(deep, "MONOCHROME2", 16), grey),
        (dicom(deep, "MONOCHROME1", 12), 255 - grey),
        (dicom(deep.astype(np.int16) - 2048, "MONOCHROME2", 12), grey),
        (dicom(deep + 1000, "MONOCHROME2", 16, WindowCenter=3048, WindowWidth=4096), grey),
    ]:
        assert_shows(file(content), colours)
    wrapped = file(dicom(QUARTERS, "YBR_FULL", jpeg=jpeg, PhotometricInterpretation="YBR_FULL_422"))
    np.testing.assert_array_equal(decode(wrapped, 8), decode(file(jpeg, "a.jpg"), 8))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF", "tiff_lzw", "WEBP", "AVIF"])
@pytest.mark.parametrize("turn", STORED)
def test_every_orientation_comes_out_upright(file, kind, turn):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = turn
    kind, options = ("TIFF", {"compression": kind}) if kind.islower() else (kind, {})
    path = file(saved(Image.fromarray(STORED[turn](QUARTERS)), kind, exif=exif, **options))
    with Image.open(path) as callers, Image.open(path) as loaded:
        loaded.load()
        for image in (path, callers, callers, loaded, loaded.copy(), ImageOps.exif_transpose(loaded)):
            assert_shows(image)
    with opened(path) as picture:
        np.testing.assert_allclose(
            np.asarray(ImageOps.exif_transpose(picture))[16::32, 24::48], COLOURS, atol=3
        )


def test_heic_is_turned_once():
    assert_shows(HEIC / "turned.heic")


def exif_of(*entries):
    table = b"".join(struct.pack("<HHI4s", *entry) for entry in entries)
    return b"Exif\0\0II*\0\x08\0\0\0" + struct.pack("<H", len(entries)) + table + bytes(4)


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP"])
@pytest.mark.parametrize(
    "entry",
    [
        (282, 2, 3, b"72"),
        (282, 2, 2, b"7"),
        (271, 11, 1, b"abcd"),
        (296, 2, 2, b"x"),
        (34665, 2, 2, b"x"),
        (34853, 4, 1, b"zz"),
    ],
)
def test_a_mistyped_tag_does_not_lose_the_orientation(file, kind, entry):
    path = file(
        saved(
            Image.fromarray(np.rot90(QUARTERS)),
            kind,
            exif=exif_of((274, 3, 1, b"\6"), (296, 3, 1, b"\2"), entry),
        )
    )
    assert_shows(path)
    with Image.open(path) as callers, opened(path) as picture:
        assert_shows(callers)
        assert ImageOps.exif_transpose(picture).size == PICTURE.size


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "AVIF"])
def test_sound_pixels_are_read_whatever_the_exif(file, kind):
    exif = Image.Exif()
    exif.update({271: "maker", 282: 72.0, 283: 72.0, 296: 2, 34665: {40961: 1}})
    block, random = exif.tobytes()[6:], np.random.default_rng(0)
    content = saved(PICTURE, kind, exif=exif)
    start = content.index(block[:8])
    for _ in range(60):
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[start + random.integers(len(block), size=4)] = random.integers(13, size=4)
        if kind == "PNG":
            crc = zlib.crc32(damaged[start - 4 : start + len(block)]).to_bytes(4)
            damaged[start + len(block) :][:4] = list(crc)
        assert_shows(file(damaged.tobytes()))


@pytest.mark.parametrize(("tag", "kind"), [(282, 5), (700, 1), (34675, 7)])
@pytest.mark.parametrize("compression", [None, "tiff_lzw"])
def test_a_tiff_with_a_mistyped_tag_is_read(file, tag, kind, compression):
    tags = {274: 6, 282: 72.0, 283: 72.0, 296: 3, 700: b"<xmp></xmp>", 34675: b"no profile"}
    content = saved(Image.fromarray(np.rot90(QUARTERS)), "TIFF", tiffinfo=tags, compression=compression)
    assert struct.pack("<HH", tag, kind) in content
    for wrong in (2, 3):
        assert_shows(file(content.replace(struct.pack("<HH", tag, kind), struct.pack("<HH", tag, wrong))))


def test_any_damage_is_read_or_refused(file):
    random, refused = np.random.default_rng(0), 0
    contents = [saved(PICTURE, kind) for kind in ("JPEG", "PNG", "TIFF", "AVIF", "GIF", "JPEG2000", "BMP")]
    for content in [*contents, dicom(QUARTERS, "RGB"), (HEIC / "turned.heic").read_bytes()] * 10:
        damaged = np.frombuffer(content, np.uint8).copy()
        damaged[random.integers(min(len(content), 500), size=8)] = 0
        try:
            assert decode(file(damaged.tobytes()), 4).shape == (4, 4, 3)
        except InputError:
            refused += 1
    assert refused > 10


@pytest.mark.parametrize(
    ("kind", "mode"),
    [*((kind, "RGB") for kind in ("JPEG", "PNG", "TIFF", "WEBP", "AVIF")), ("PNG", "P"), ("PNG", "RGBA")],
)
def test_a_profile_is_converted(file, kind, mode):
    picture = PICTURE.quantize() if mode == "P" else PICTURE.convert(mode)
    path = file(saved(picture, kind, icc_profile=ADOBE, quality=100))
    with Image.open(path) as callers:
        for image in (path, callers, upright(callers)):
            assert_shows(image, AS_ADOBE, 4)


def test_transparency_is_laid_over_white_after_conversion():
    picture = Image.fromarray(np.dstack([QUARTERS, np.full(QUARTERS.shape[:2], 51, np.uint8)]))
    picture.info["icc_profile"] = ADOBE
    assert_shows(picture, 0.2 * AS_ADOBE + 0.8 * 255)


def profile_with(space, connection, tag, value):
    header = ADOBE[:8] + b"\2\0\0\0prtr" + space + connection + ADOBE[24:128]
    return (
        (144 + len(value)).to_bytes(4) + header[4:] + struct.pack(">I4sII", 1, tag, 144, len(value)) + value
    )


def test_grey_and_cmyk_profiles(file):
    linear = profile_with(b"GRAY", b"XYZ ", b"kTRC", b"curv" + bytes(8))
    assert_shows(
        file(saved(PICTURE.getchannel(0), "PNG", icc_profile=linear)), encoded(COLOURS[..., :1] / 255)
    )
    # A press on which only cyan darkens, and in neutral grey: its table gives Lab at the corners of CMYK.
    ramp, corners = bytes(range(256)), bytes([255, 128, 128] * 8 + [0, 128, 128] * 8)
    table = (
        b"mft1\0\0\0\0\4\3\2\0" + (65536 * np.eye(3)).astype(">i4").tobytes() + 4 * ramp + corners + 3 * ramp
    )
    press = profile_with(b"CMYK", b"Lab ", b"A2B0", table)
    lightness = 100 * (COLOURS[..., :1] / 255)
    path = file(saved(PICTURE.convert("CMYK"), "TIFF", icc_profile=press))
    assert_shows(path, encoded(((lightness + 16) / 116) ** 3))


def test_colour_spaces_that_are_only_named(file):
    assert_shows(HEIC / "display_p3.heic", AS_P3, 4)
    avif, box = saved(PICTURE, "AVIF", quality=100), b"nclx\0\1\0\x0d"
    path = file(avif.replace(box, b"nclx\0\x0c\0\x0d"))
    with Image.open(path) as callers:
        for image in (path, callers):
            assert_shows(image, AS_P3, 4)
    with pytest.raises(InputError, match="HDR"):
        decode(file(avif.replace(box, b"nclx\0\x09\0\x10")), 8)
    for index, colours in [("R03", AS_ADOBE), ("R98", COLOURS)]:
        exif = Image.Exif()
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.ColorSpace: 0xFFFF, ExifTags.IFD.Interop: {1: index}}
        assert_shows(file(saved(PICTURE, "JPEG", exif=exif, quality=100)), colours)


def test_srgb_and_unusable_profiles_change_no_byte(file):
    noise = np.random.default_rng(0).integers(256, size=(32, 32, 3), dtype=np.uint8)
    srgb = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    grey = profile_with(b"GRAY", b"XYZ ", b"kTRC", b"curv" + bytes(8))
    no_red = ADOBE[:244] + bytes(12) + ADOBE[256:]
    for profile in (srgb, profiles._matrix_profile(profiles._SRGB, None), b"junk", ADOBE[:200], grey, no_red):
        path = file(saved(Image.fromarray(noise), "PNG", icc_profile=profile))
        np.testing.assert_array_equal(decode(path, 32), noise)


def png16(values):
    def chunk(content):
        return (len(content) - 4).to_bytes(4) + content + zlib.crc32(content).to_bytes(4)

    height, width, channels = values.shape
    header = struct.pack(">IIBB3x", width, height, 16, [0, 4, 2, 6][channels - 1])
    rows = zlib.compress(b"".join(b"\0" + row.astype(">u2").tobytes() for row in values))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR" + header) + chunk(b"IDAT" + rows) + chunk(b"IEND")


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("channels", [1, 3])
def test_fewer_bits_in_16_keep_their_brightness(file, tmp_path, bits, channels):
    values = np.rint(QUARTERS[..., :channels] / 255 * (2**bits - 1)).astype(np.uint16)
    opaque = np.dstack([values, np.full(values.shape[:2], 65535, np.uint16)])
    paths = [file(png16(values), "a.png"), file(png16(opaque), "b.png")]
    for number, options in enumerate([{}, {"byteorder": ">"}, {"compression": "zlib", "predictor": True}]):
        paths.append(tmp_path / f"{number}.tif")
        tifffile.imwrite(paths[-1], np.rot90(values).squeeze(), extratags=[(274, 3, 1, 6)], **options)
    assert_shows(values, COLOURS[..., :channels], 0)
    for path in paths:
        with Image.open(path) as callers:
            for image in (path, callers):
                assert_shows(image, COLOURS[..., :channels], 0)


def test_a_dark_image_widened_to_16_bits_stays_dark(file):
    assert_shows(file(png16(QUARTERS.astype(np.uint16) // 8 * 257)), COLOURS // 8, 0)
