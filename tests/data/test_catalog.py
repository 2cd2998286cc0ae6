import json
import subprocess
import sys

import pandas as pd
import pytest

from jaxlesion.commands.inspect import inspect
from jaxlesion.data.splits import make_splits
from jaxlesion.data.survey import read_catalog
from jaxlesion.errors import InputError

A, B, C, D = IDS = [f"ISIC_002430{digit}" for digit in "6789"]
METADATA = f"lesion_id,image_id,dx\nHAM_2,{C},mel\nHAM_1,{A},nv\nHAM_1,{B},nv\nHAM_3,{D},akiec\n"
HEADER = "image,MEL,NV,BCC,AKIEC,BKL,DF,VASC\r\n"
ONE_HOT = f"{HEADER}{A},0,1,0,0,0,0,0\r\n{B},0,1,0,0,0,0,0\r\n{C},1,0,0,0,0,0,0\r\n{D},0,0,0,1,0,0,0\r\n"
GROUPINGS = f"image,lesion_id\n{A},HAM_1\n{B},HAM_1\n{C},HAM_2\n{D},HAM_3\n"
TRUTH_2019 = (
    "image,MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK\n"
    f"{A},0,1,0,0,0,0,0,0,0\n{B},0,1,0,0,0,0,0,0,0\n{C},1,0,0,0,0,0,0,0,0\n{D},0,0,0,0,0,0,0,1,0\n"
)


@pytest.fixture
def images(jpeg):
    return lambda folder="": {f"{folder}{name}.jpg": jpeg(seed) for seed, name in enumerate(IDS)}


def test_rows(lay_out, images, jpeg):
    catalog = read_catalog(lay_out(images() | {"metadata.csv": METADATA}))
    assert catalog.rows.to_dict("list") == {
        "image": IDS,
        "lesion": ["HAM_1", "HAM_1", "HAM_2", "HAM_3"],
        "group": [A, A, C, D],
        "label": ["NV", "NV", "MEL", "AKIEC"],
    }
    assert catalog.classes == ("MEL", "NV", "AKIEC")
    assert catalog.columns == ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
    assert list(catalog.labels) == [1, 1, 0, 2]
    assert [file.read() for file in catalog.files] == [jpeg(seed) for seed in range(4)]
    assert (catalog.name, catalog.skipped, catalog.notes) == ("ham10000", 0, ())
    assert "CC BY-NC 4.0" in catalog.licence


def test_every_published_form_gives_one_catalog(lay_out, images, zipped, jpeg):
    masks = {f"masks/{A}_segmentation.png": jpeg(9), f"__MACOSX/masks/._{A}.jpg": b"\0"}
    kaggle = images("HAM10000_images_part_1/") | images("copies/ham10000_images_part_1/")
    kaggle |= {"HAM10000_metadata.csv": METADATA, "hmnist_8_8_L.csv": "pixel0000,label\n1,2\n"}
    dataverse = {"part_1.zip": zipped(images()), "masks.zip": zipped(masks)}
    challenge = {
        "Input.zip": zipped(images("Input/") | {"Input/LICENSE.txt": "CC", "Input/LICENSE": "image rights"}),
        "GroundTruth.zip": zipped({"GroundTruth/GroundTruth.csv": ONE_HOT}),
        "LesionGroupings.csv": GROUPINGS,
    }
    export = (
        f"isic_id,diagnosis_3,lesion_id\n{A},Nevus,HAM_1\n{B},Nevus,HAM_1\n"
        f'{C},"Melanoma, NOS",HAM_2\n{D},Solar or actinic keratosis,HAM_3\n'
    )
    folders = [
        lay_out(kaggle),
        lay_out({"archive.zip": zipped(kaggle)}) / "archive.zip",
        lay_out(dataverse | {"HAM10000_metadata": METADATA}),
        lay_out(dataverse | {"HAM10000_metadata.tab": METADATA.replace(",", "\t")}),
        lay_out(challenge),
        lay_out(challenge | {"HAM10000_metadata.csv": METADATA}),
        lay_out(images() | {"metadata.csv": export}),
    ]
    catalogs = [read_catalog(folder) for folder in folders]
    assert len({catalog.fingerprint for catalog in catalogs}) == 1
    assert all(catalog.notes == () for catalog in catalogs)
    assert catalogs[4].name == "isic2018"


def test_fingerprint_follows_content(lay_out, images, jpeg):
    changes = [
        {},
        {f"{A}.jpg": jpeg(9)},
        {"t.csv": METADATA.replace("mel", "df")},
        {"t.csv": METADATA.replace(f"HAM_1,{B}", f"HAM_9,{B}")},
    ]
    folders = [lay_out(images() | {"t.csv": METADATA} | change) for change in changes]
    assert len({read_catalog(folder).fingerprint for folder in folders}) == len(changes)


def test_isic_2019_with_blank_lesions(lay_out, images):
    metadata = f"image,lesion_id\n{A},\n{B},\n{C},BCN_1\n{D},BCN_2\n"
    catalog = read_catalog(lay_out(images() | {"truth.csv": TRUTH_2019, "metadata.csv": metadata}))
    assert (catalog.name, catalog.classes, catalog.columns[-1]) == ("isic2019", ("MEL", "NV", "SCC"), "UNK")
    assert list(catalog.rows["lesion"]) == [A, B, "BCN_1", "BCN_2"]
    assert catalog.ungrouped == {A, B}


def test_groups_chain_through_patients_and_identical_files(lay_out, jpeg):
    table = "image,dx,lesion_id,patient_id\na,nv,1,\nb,nv,2,P\nc,mel,3,P\nd,mel,3,\ne,nv,4,\n"
    files = {f"{name}.jpg": jpeg(seed) for name, seed in zip("abcde", [0, 0, 1, 2, 3], strict=True)}
    catalog = read_catalog(lay_out(files | {"t.csv": table}))
    assert list(catalog.rows["group"]) == list("aaaae")
    assert catalog.name == "custom"


@pytest.mark.parametrize(("name", "image"), [("Task3_Test_GroundTruth.csv", "x"), ("t2.csv", "ISIC_0034321")])
def test_held_out_images_stay_out_of_training(lay_out, images, jpeg, capsys, name, image):
    held_out = {name: f"image_id,dx\n{image},nv\nISIC_0035068,nv\n", f"{image}.jpg": jpeg(9)}
    catalog = read_catalog(lay_out(images() | {"t.csv": METADATA} | held_out))
    assert list(catalog.rows["image"]) == IDS
    assert "2 validation or test images, which are kept out of training" in capsys.readouterr().err
    assert list(read_catalog(lay_out(held_out), skip_missing=True).rows["image"]) == [image]


def test_a_workdir_in_the_data_folder_is_not_truth(lay_out, images):
    outputs = {
        "run/splits.csv": f"image,lesion,label,fold,part\n{A},HAM_1,NV,0,test\n",
        "run/predictions/final.csv": f"{HEADER}{A},0.9,0.1,0.0,0.0,0.0,0.0,0.0\n",
    }
    assert list(read_catalog(lay_out(images() | {"t.csv": METADATA} | outputs)).labels) == [1, 1, 0, 2]


def test_what_is_left_out_is_counted(lay_out, images, jpeg, capsys):
    table = f"{METADATA}HAM_4,gone,nv\nHAM_1,{A},nv\n"
    folder = lay_out(images() | {"t.csv": table, "stray.jpg": jpeg(9)})
    with pytest.raises(InputError, match=r"line 6: gone has a label but no image.*skip_missing=True"):
        read_catalog(folder)
    catalog = read_catalog(folder, skip_missing=True)
    assert (len(catalog.rows), catalog.skipped) == (4, 1)
    said = capsys.readouterr().err
    for words in ("1 labelled rows that have no image", "1 images that have no label", "lists already"):
        assert words in said


def test_conflicts(lay_out, images, jpeg):
    for change, message in [
        ({"u.csv": f"image_id,dx\n{A},mel\n"}, f"Conflicting labels for image {A}"),
        ({"t.csv": METADATA.replace("HAM_2", "HAM_1")}, "Conflicting labels for lesion HAM_1"),
        ({f"{C}.jpg": jpeg(0)}, f"Conflicting labels for identical image files: NV \\({A}.*MEL \\({C}"),
        ({f"more/{A}.jpg": jpeg(9)}, "which are different images"),
        ({"u.csv": TRUTH_2019}, "different data sets"),
        ({"u.csv": GROUPINGS.encode() + b"\xe9,1\n"}, "u.csv is not"),
    ]:
        with pytest.raises(InputError, match=message):
            read_catalog(lay_out(images() | {"t.csv": METADATA} | change))


def test_folders_that_are_not_data(lay_out, images, tmp_path):
    for folder, message in [
        (tmp_path / "absent", "does not exist"),
        (lay_out(images()), "no table of labels"),
        (lay_out(images() | {"t.csv": HEADER}), "no rows"),
        (lay_out({"t.csv": METADATA}) / "t.csv", "is a file"),
        (lay_out({"t.csv": METADATA}), "none of the images"),
        (lay_out(images() | {"t.csv": "image_id,dx,dx_type\nx,wart\n"}), "dx='wart'"),
    ]:
        with pytest.raises(InputError, match=message):
            read_catalog(folder, skip_missing=True)


def test_zips_that_are_not_read(lay_out, images, zipped, capsys):
    for content, message in [
        (zipped(images())[:-40], "images.zip cannot be read"),
        (zipped({"part_1.zip": zipped(images())}), "a zip inside a zip"),
    ]:
        inspect(lay_out({"t.csv": METADATA, "images.zip": content}), as_json=True)
        assert message in json.loads(capsys.readouterr().out)["problems"][0]


@pytest.mark.parametrize("table", [ONE_HOT, f"image,dx,lesion_id\n{A},nv,\n{C},mel,\n"])
def test_ham_images_are_not_split_without_their_lesions(lay_out, images, table):
    catalog = read_catalog(lay_out(images() | {"t.csv": table}))
    with pytest.raises(InputError, match="LesionGroupings"):
        make_splits(catalog, seed=0, shares=(0.6, 0.1, 0.1, 0.2), by="lesion")


def test_select(lay_out, images):
    whole = read_catalog(lay_out(images() | {"t.csv": METADATA}))
    catalog = whole.select(["akiec", "MEL"])
    assert (catalog.classes, catalog.columns) == (("MEL", "AKIEC"), whole.columns)
    assert [file.id for file in catalog.files] == list(catalog.rows["image"]) == [C, D]
    assert list(catalog.labels) == [0, 1]
    assert catalog.notes == ("Left out 2 images of the classes NV.",)
    with pytest.raises(InputError, match="MEL, NV, AKIEC"):
        whole.select(["MEL", "DF"])


def test_inspect_lists_problems_instead_of_raising(lay_out, images, capsys):
    folder = lay_out(
        images()
        | {
            "t.csv": f"{METADATA}HAM_4,gone,nv\nHAM_5,odd,wart\n".replace("dx", "dx,dx_type"),
            f"{D}.jpg": b"cut",
        }
    )
    assert inspect(folder, as_json=True) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["images"], summary["lesions"]) == (4, 3)
    assert summary["classes"] == {"MEL": 1, "NV": 2, "AKIEC": 1}
    for problem, words in zip(summary["problems"], ["wart", "gone", "too small", f"{D}.jpg"], strict=True):
        assert words in problem
    assert inspect(folder, as_json=False) == 0
    assert "4 labelled images of 3 lesions" in capsys.readouterr().out


def test_inspect_with_no_images(lay_out, capsys):
    assert inspect(lay_out({"t.csv": METADATA}), as_json=True) == 0
    summary = json.loads(capsys.readouterr().out)
    assert (summary["images"], summary["missing"], summary["classes"]) == (0, 4, {})


def test_heavy_libraries_are_not_imported():
    code = (
        "import sys, jaxlesion.commands.inspect, jaxlesion.data.cache.prepared;"
        "assert not {'jax', 'tensorflow_datasets'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", code], check=True)


@pytest.mark.slow
@pytest.mark.real_data
def test_real_ham10000(real_data):
    catalog = read_catalog(real_data / "ham10000")
    assert list(catalog.rows["label"].value_counts()[list(catalog.classes)]) == [
        1113,
        6705,
        514,
        327,
        1099,
        115,
        142,
    ]
    assert catalog.rows["lesion"].nunique() == 7470
    assert 7420 < catalog.rows["group"].nunique() < 7460
    known = pd.read_csv(real_data / "tables/ham10000_cross_lesion_duplicates.csv")
    groups = catalog.rows.set_index(catalog.rows["image"] + ".jpg")["group"]
    assert (known["from_img"].map(groups) == known["to_img"].map(groups)).sum() >= 13


@pytest.mark.slow
@pytest.mark.real_data
@pytest.mark.parametrize(("name", "images", "skipped"), [("isic2018", 193, 10_015), ("isic2019", 25, 25_306)])
def test_real_samples(real_data, name, images, skipped):
    catalog = read_catalog(real_data / name, skip_missing=True)
    assert (catalog.name, len(catalog.rows), catalog.skipped) == (name, images, skipped)
