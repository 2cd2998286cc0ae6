import sys

import numpy as np
import pytest
from PIL import Image, ImageDraw, ImageEnhance, ImageOps
from scipy import ndimage

from jaxlesion.data.duplicates import copies, near_duplicates, retakes
from jaxlesion.data.images import ImageFile
from jaxlesion.data.survey import read_catalog

COPIES = {
    "smaller": lambda image: image.resize((240, 180)),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.15),
    "grey": lambda image: image.convert("L"),
    "mirrored": lambda image: image.transpose(Image.Transpose.FLIP_LEFT_RIGHT),
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "cropped": lambda image: image.crop((45, 15, 585, 420)),
    "tilted": lambda image: image.rotate(5, Image.Resampling.BILINEAR),
}


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize("logo", [False, True])
def test_copies_are_grouped_and_other_images_are_not(real_data, tmp_path, logo):
    originals = [Image.open(path) for path in sorted(real_data.glob("isic2018/*/*.jpg"))[::3]]
    for image in originals if logo else ():
        ImageDraw.Draw(image).text((120, 300), "CLINIC |.|.|.|.|.|.|", "black", font_size=50)
    images = {f"a/{number}": image for number, image in enumerate(originals)}
    images |= {f"b/{name}": copy(originals[number]) for number, (name, copy) in enumerate(COPIES.items())}
    for name, image in images.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        image.save(tmp_path / f"{name}.jpg", quality=70)
    groups = read_catalog(tmp_path).rows.set_index("image")["group"]
    assert [name for number, name in enumerate(COPIES) if groups[name] != groups[str(number)]] == []
    # A few of these images do show one lesion twice.
    assert groups.nunique() >= len(originals) - 3


def test_a_large_set_is_searched_by_cells_and_copies_are_still_nearest(monkeypatch):
    monkeypatch.setattr(retakes, "_CELL_ROWS", 50)
    random = np.random.default_rng(0)
    originals = random.standard_normal((1000, 20))
    rows = retakes._unit(np.vstack([originals, originals + 0.05 * random.standard_normal((1000, 20))]))
    assert sum(len(a) * len(b) for a, b in retakes._cells(rows, rows)) < 2000**2 / 5
    asking, nearest, _ = retakes._nearest(rows, rows, 1)
    np.testing.assert_array_equal(nearest, (asking + 1000) % 2000)


def skin(seed):
    """A dark spot, the same in every picture, under a texture of its own."""
    noise = np.random.default_rng(seed).standard_normal((168, 224))
    texture = sum(12 * sigma * ndimage.gaussian_filter(noise, sigma) for sigma in (1.5, 4))
    y, x = np.ogrid[-84:84, -112:112]
    grey = 190 - 90 / (1 + np.exp(np.hypot(x, y) / 5 - 10)) + texture
    return Image.fromarray(grey.astype(np.uint8)).convert("RGB")


def rotated(image, random, **options):
    image = ImageOps.mirror(image) if random.random() < 0.5 else image
    return image.rotate(random.uniform(-180, 180), Image.Resampling.BILINEAR, **options)


def filled(image, random, mode):
    """As Keras' ImageDataGenerator makes them."""
    grey = ndimage.shift(np.asarray(image.convert("L")), random.uniform(-20, 20, 2), order=1, mode=mode)
    return Image.fromarray(ndimage.rotate(grey, random.uniform(-180, 180), reshape=False, order=1, mode=mode))


AUGMENTATIONS = {
    "cropped": lambda image, random: ImageOps.crop(rotated(image, random), 12).resize(image.size),
    "zoomed": lambda image, random: rotated(image, random).resize(image.size, box=(60, 40, 200, 145)),
    "shifted": lambda image, random: rotated(image, random, translate=(30, -20), fillcolor="white"),
    "expanded": lambda image, random: rotated(image, random, expand=True),
    "squashed": lambda image, random: rotated(image.resize((128, 128)), random),
    "darker": lambda image, random: ImageEnhance.Brightness(rotated(image, random)).enhance(0.7),
    "harder": lambda image, random: ImageEnhance.Contrast(rotated(image, random)).enhance(1.3),
    "nearest": lambda image, random: filled(image, random, "nearest"),
    "reflect": lambda image, random: filled(image, random, "reflect"),
}


def saved(folder, images):
    """Into two folders of classes, by the number that each name starts with."""
    files = [ImageFile(folder / "ab"[int(name.split("-")[0]) % 2] / f"{name}.jpg") for name in images]
    for file, image in zip(files, images.values(), strict=True):
        file.path.parent.mkdir(exist_ok=True)
        image.save(file.path)
    return files


def assert_grouped_by_source(folder, originals, augment):
    random = np.random.default_rng(0)
    images = {f"{n}-{k}": augment(image, random) if k else image for n, image in originals for k in range(4)}
    saved(folder, images)
    groups = read_catalog(folder).rows.groupby("group")["image"].agg(sorted)
    assert sorted(groups) == sorted([f"{n}-{k}" for k in range(4)] for n in range(len(images) // 4))


@pytest.mark.slow
@pytest.mark.parametrize("kind", AUGMENTATIONS)
def test_augmented_copies_are_grouped_by_photograph(tmp_path, kind):
    assert_grouped_by_source(tmp_path, enumerate(map(skin, range(4))), AUGMENTATIONS[kind])


@pytest.mark.real_data
def test_augmented_copies_of_real_photographs_are_grouped(real_data, tmp_path):
    originals = map(Image.open, sorted(real_data.glob("ham10000/*/*.jpg"))[::500])
    kinds = list(AUGMENTATIONS.values())
    assert_grouped_by_source(
        tmp_path,
        enumerate(image.resize((224, 168)) for image in originals),
        lambda image, random: random.choice(kinds)(image, random),
    )


def test_a_shared_watermark_and_vignette_make_no_copies(tmp_path):
    images = {str(seed): skin(seed) for seed in range(8)}
    for image in images.values():
        draw = ImageDraw.Draw(image)
        draw.ellipse((-30, -58, 254, 226), outline="black", width=60)
        for top in (20, 110):
            draw.text((30, top), "CLINIC 2021 |.|.|", "white", font_size=22)
    assert copies.find_copies(saved(tmp_path, images)) == []


def test_blank_tiny_and_unreadable_images_are_passed_over(tmp_path):
    sizes = [(1, 1), (100, 100), (2000, 1), (1, 2000)]
    images = {str(n): Image.new("RGB", size, "pink") for n, size in enumerate(sizes)}
    files = saved(tmp_path, images | {"4": skin(0), "5": skin(0).rotate(50), "6": skin(0)})
    files[-1].path.write_bytes(b"no image")
    assert copies.find_copies(files) == [(4, 5)]
    assert copies.find_copies(files[:5]) == []


def test_the_pairs_that_are_aligned_grow_in_step_with_the_images(tmp_path, monkeypatch):
    aligned = []
    monkeypatch.setattr(copies, "is_copy", lambda *pair: aligned.append(pair))
    copies.find_copies(saved(tmp_path, {str(seed): skin(seed) for seed in range(30)}))
    assert 30 <= len(aligned) <= 4 * 30


@pytest.mark.parametrize(
    ("ids", "have_lesions", "searched"),
    [
        (["ISIC_0024306", "ISIC_0024307"], False, False),
        (["ISIC_0000001_downsampled", "ISIC_7000002"], True, False),
        (["ISIC_7000001", "ISIC_7000002"], False, True),
        (["ISIC_0024306", "ISIC_0024306_aug"], True, True),
        (["left", "right"], True, True),
    ],
)
def test_only_the_archives_own_images_are_spared_the_search_for_copies(tmp_path, ids, have_lesions, searched):
    files = saved(tmp_path, {"0": skin(0), "1": skin(0).rotate(50)})
    files = [ImageFile(file.path, id=name) for file, name in zip(files, ids, strict=True)]
    digests = ["spared 0", "spared 1"]
    assert near_duplicates(files, digests, [] if have_lesions else ids, []) == [tuple(digests)] * searched


def test_a_search_that_cannot_be_made_is_named(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, copies.__name__, None)
    saved(tmp_path, {"0": skin(0), "1": skin(1)})
    assert any("Install opencv-python-headless" in note for note in read_catalog(tmp_path).notes)
