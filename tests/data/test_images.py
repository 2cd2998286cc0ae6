import zipfile

import numpy as np
import pytest
from PIL import ExifTags, Image

from jaxlesion.data.images import decode
from jaxlesion.data.intake import sources
from jaxlesion.data.intake.files import find_images
from jaxlesion.errors import InputError

COLOUR = (200, 100, 50)


@pytest.mark.parametrize(
    ("image", "suffix", "expected"),
    [
        (Image.new("RGB", (9, 5), COLOUR), ".bmp", COLOUR),
        (Image.new("RGB", (9, 5), COLOUR).quantize(), ".png", COLOUR),
        (Image.new("RGBA", (9, 5), (*COLOUR, 255)), ".png", COLOUR),
        (Image.new("RGBA", (9, 5), (*COLOUR, 0)), ".png", (255, 255, 255)),
        (Image.new("CMYK", (9, 5), (55, 155, 205, 0)), ".jpg", COLOUR),
        (Image.new("RGB", (1, 300), COLOUR), ".tiff", COLOUR),
        (Image.new("RGB", (9, 5), COLOUR), ".webp", COLOUR),
        (Image.new("L", (9, 5), 90), ".png", (90, 90, 90)),
        (Image.new("1", (9, 5), 1), ".png", (255, 255, 255)),
        (Image.new("I;16", (9, 5), 90 * 257), ".png", (90, 90, 90)),
        (Image.new("I;16B", (9, 5), 90 * 257), ".tif", (90, 90, 90)),
    ],
)
def test_every_mode_gives_its_colour(tmp_path, image, suffix, expected):
    image.save(tmp_path / f"a{suffix}")
    pixels = decode(tmp_path / f"a{suffix}", 4)
    assert (pixels.shape, pixels.dtype) == ((4, 4, 3), np.uint8)
    np.testing.assert_allclose(
        pixels, np.broadcast_to(expected, (4, 4, 3)), atol=2 * (suffix in (".jpg", ".webp"))
    )


def test_exif_orientation(tmp_path):
    upright = np.arange(48, dtype=np.uint8).reshape(4, 4, 3)
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.fromarray(np.rot90(upright)).save(tmp_path / "a.png", exif=exif)
    np.testing.assert_array_equal(decode(tmp_path / "a.png", 4), upright)


def test_fine_stripes_average_out():
    stripes = np.tile(np.array([0, 200], np.uint8), (60, 50))
    np.testing.assert_allclose(decode(stripes, 7), 100, atol=3)


def test_every_kind_of_input_gives_the_same_pixels(lay_out, jpeg, zipped):
    folder = lay_out({"a.jpg": jpeg(0), "a.zip": zipped({"a.jpg": jpeg(0)})})
    expected = decode(folder / "a.jpg", 16)
    with Image.open(folder / "a.jpg") as image:
        for same in (str(folder / "a.jpg"), *find_images([folder / "a.zip"]), image, np.asarray(image)):
            np.testing.assert_array_equal(decode(same, 16), expected)


def test_bad_images_are_named(lay_out, jpeg):
    folder = lay_out({"cut.jpg": jpeg(0)[:-200], "empty.jpg": b"", "text.jpg": "<html>"})
    for name in ("cut.jpg", "empty.jpg", "text.jpg", "absent.jpg"):
        with pytest.raises(InputError, match=name):
            decode(folder / name, 8)


def test_pixel_limit(tmp_path):
    Image.new("1", (9000, 9000)).save(tmp_path / "a.png")
    with pytest.raises(InputError, match="more than 80 million pixels"):
        decode(tmp_path / "a.png", 8)


@pytest.mark.parametrize("array", [np.zeros((8, 8, 3)), np.zeros((3, 8, 8), np.uint8), np.zeros(8, np.uint8)])
def test_arrays_that_are_not_images(array):
    with pytest.raises(InputError, match="is not an image"):
        decode(array, 8)


def test_find_images_passes_over_masks_litter_and_copies(lay_out, jpeg, zipped):
    inner = {"x/c.png": jpeg(2), "__MACOSX/x/._c.png": b"0", "x/LICENSE.txt": "CC"}
    files = {
        "b.JPG": jpeg(1),
        "b_segmentation.png": jpeg(3),
        "masks/b.png": jpeg(5),
        "b_superpixels.png": jpeg(6),
        "images_and_masks/b.jpg": jpeg(1),
        "images_and_masks/d.jpg": jpeg(7),
        "copy/b.jpg": jpeg(1),
        "c.zip": zipped(inner),
    }
    folder, other = lay_out(files), lay_out({"photo": jpeg(4)})
    (folder / "loop").symlink_to(folder)
    found = find_images([other / "photo", folder])
    assert [(file.id, file.read()) for file in found] == [
        ("photo", jpeg(4)),
        ("b", jpeg(1)),
        ("c", jpeg(2)),
        ("d", jpeg(7)),
    ]
    assert str(found[2]) == f"{folder}/c.zip/x/c.png"


def test_find_images_refuses(lay_out, jpeg):
    for files, message in [
        ({"notes.txt": ""}, "holds no images"),
        ({"a.zip": "half a zip"}, "a.zip cannot be read"),
    ]:
        with pytest.raises(InputError, match=message):
            find_images([lay_out(files)])


def test_namesakes_get_as_much_of_their_path_as_parts_them(lay_out, jpeg, zipped):
    files = {
        "x/a.jpg": jpeg(0),
        "y/a.jpg": jpeg(1),
        "x/b.jpg": jpeg(2),
        "x/b.png": jpeg(3),
        "y/病変 é.jpg": jpeg(4),
    }
    files["z.zip"] = zipped({"/a.jpg": jpeg(5), "w\\..\\..\\a.jpg": jpeg(6), "../a.jpg": jpeg(7)})
    found = [file.id for file in find_images([lay_out(files)])]
    assert found == ["z.zip/a", "w/a", "x/a", "b.jpg", "b.png", "y/a", "病変 é"]


def test_a_50_megapixel_photo_passes(tmp_path):
    Image.new("RGB", (8660, 5774), COLOUR).save(tmp_path / "a.jpg")
    np.testing.assert_allclose(decode(tmp_path / "a.jpg", 4), np.broadcast_to(COLOUR, (4, 4, 3)), atol=2)


def test_limits_on_files_and_on_expansion(lay_out, monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 10_000)
    folder = lay_out({"large.jpg": bytes(20_000)})
    with pytest.raises(InputError, match="is larger than"):
        decode(folder / "large.jpg", 8)
    with zipfile.ZipFile(folder / "a.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.jpg", bytes(1_000_000))
    with pytest.raises(InputError, match="more than 100 times its size"):
        find_images([folder / "a.zip"])
