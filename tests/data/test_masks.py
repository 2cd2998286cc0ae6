import shutil

import numpy as np
import pytest
from PIL import Image

from jaxlesion import InputError
from jaxlesion.data.generated import draw_dataset
from jaxlesion.data.intake.sources import Source
from jaxlesion.data.masks import match_masks, read_mask, write_predicted
from jaxlesion.data.survey import read_catalog

LESION = np.zeros((12, 16), bool)
LESION[3:9, 2:7] = True


def palette(colours):
    picture = Image.fromarray(LESION.astype(np.uint8))
    picture.putpalette(colours)
    return picture


FORMS = {
    "bits.png": Image.fromarray(LESION),
    "bytes.png": Image.fromarray(LESION * np.uint8(255)),
    "zero_one.png": Image.fromarray(LESION.astype(np.uint8)),
    "zero_one_16.png": Image.fromarray(LESION.astype(np.uint16)),
    "lossy.jpg": Image.fromarray(LESION * np.uint8(255)),
    "dark_red.png": palette([0, 0, 0, 128, 0, 0]),
    "white_first.png": Image.fromarray(LESION).convert("RGB").quantize(2),
    "on_clear_white.png": Image.fromarray(np.dstack([np.ones((12, 16, 3)), LESION]).astype(np.uint8) * 255),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_mask_as_people_save_it(name, tmp_path):
    FORMS[name].save(tmp_path / name)
    np.testing.assert_array_equal(read_mask(Source(tmp_path / name)), LESION)


def test_an_empty_mask_stays_empty(tmp_path):
    Image.new("L", (4, 4)).save(tmp_path / "empty.png")
    assert not read_mask(Source(tmp_path / "empty.png")).any()


@pytest.fixture
def folder(tmp_path):
    return draw_dataset(tmp_path / "data", lesions=8, size=16, seed=0)


def matched(folder):
    catalog = read_catalog(folder)
    masks = match_masks(catalog.masks, catalog.files)
    assert all(mask.id == catalog.rows["image"][row] for row, mask in masks.files.items())
    return masks


def test_masks_are_found_in_zips_in_any_case_and_for_some_images_only(folder):
    whole = matched(folder)
    first, second, *_ = sorted(folder.glob("masks/*"))
    first.unlink()
    second.rename(second.with_name(second.name.replace("_segmentation.png", "_Segmentation.PNG")))
    shutil.make_archive(folder / "masks", "zip", folder / "masks")
    shutil.rmtree(folder / "masks")
    assert matched(folder).digests == {row: digest for row, digest in whole.digests.items() if row}


def test_a_predicted_mask_is_never_truth_and_two_true_ones_must_agree(folder):
    before, other = matched(folder), folder / "more" / min(folder.glob("masks/*")).name
    write_predicted(other, Image.new("L", (16, 16)))
    assert matched(folder) == before
    Image.new("L", (16, 16)).save(other)
    with pytest.raises(InputError, match="different masks of one image"):
        matched(folder)


@pytest.mark.slow
@pytest.mark.real_data
def test_every_ham10000_image_has_its_mask(real_data):
    assert len(matched(real_data / "ham10000").files) == 10_015
