"""The published sets, with their real headers and made-up rows."""

import io
import json

import openpyxl
import pytest

from jaxlesion.data.intake.diagnoses import archive_class
from jaxlesion.data.masks import match_masks
from jaxlesion.data.survey import read_catalog
from jaxlesion.errors import InputError

IDS = [f"ISIC_900000{n}" for n in range(4)]
A, B, C, D = IDS
JPEGS = [f"{name}.jpg" for name in IDS]
BINARY = ["benign", "malignant", "benign", "malignant"]
HEADER_2020 = "image_name,patient_id,sex,age_approx,anatom_site_general_challenge"
TRAIN_2020 = f"{HEADER_2020},diagnosis,benign_malignant,target\n" + "".join(
    f"{name},IP_{n // 2},male,45.0,torso,{('unknown', 'melanoma')[n % 2]},{BINARY[n]},{n % 2}\n"
    for n, name in enumerate(IDS)
)


def rows(header, *cells):
    return f"{header}\n" + "".join(f"{name},{own}\n" for name, own in zip(IDS, cells, strict=True))


def labels(catalog):
    return catalog.rows["label"].tolist()


@pytest.mark.parametrize("restyle", [str, str.upper, lambda text: text.replace(",", ";") + "\n;\n"])
@pytest.mark.parametrize(
    ("name", "tables", "expected"),
    [
        (
            "ham10000",
            {
                "m.csv": rows(
                    "image_id,dx,dx_type",
                    "melanocytic_Nevi,histo",
                    "benign_keratosis-like_lesions,histo",
                    "actinic_keratoses,histo",
                    "Vascular lesions,histo",
                )
            },
            ["NV", "BKL", "AKIEC", "VASC"],
        ),
        ("isic2016", {"ISBI2016_ISIC_Part3_Training_GroundTruth.csv": rows("", *BINARY).lstrip()}, BINARY),
        ("isic2016", {"ISBI2016_ISIC_Part3_Test_GroundTruth.csv": rows("", 0.0, 1.0, 0.0, 1.0)}, BINARY),
        (
            "isic2017",
            {"t.csv": rows("image_id,melanoma,seborrheic_keratosis", "0.0,0.0", "1.0,0.0", "0.0,1.0", "0,0")},
            ["nevus", "melanoma", "seborrheic_keratosis", "nevus"],
        ),
        ("isic2020", {"train.csv": TRAIN_2020}, BINARY),
        (
            "isic2024",
            {
                "ISIC_2024_Training_GroundTruth.csv": rows("isic_id,malignant", 0.0, 1.0, 0.0, 1.0),
                "ISIC_2024_Training_Supplement.csv": rows("isic_id,lesion_id,iddx_1", *[",Benign"] * 4),
                "metadata.csv": rows(
                    "isic_id,patient_id,diagnosis_3", "IP_1,", "IP_1,Melanoma in situ", ",", ","
                ),
            },
            BINARY,
        ),
        (
            "isic2024",
            {
                "train-metadata.csv": rows(
                    "isic_id,target,iddx_1", *(f"{n % 2},{BINARY[n]}" for n in range(4))
                ),
                "sample_submission.csv": "isic_id,target\nISIC_1,0.3\n",
            },
            BINARY,
        ),
        (
            "isic-archive",
            {"m.csv": rows("isic_id,diagnosis", "nevus", "melanoma metastasis", "scar", "solar lentigo")},
            ["NV", "MEL", "UNK", "BKL"],
        ),
        ("isic-archive", {"m.csv": rows("isic_id,diagnosis_1", *BINARY)}, BINARY),
    ],
)
def test_a_challenge_or_an_export_as_published(with_images, restyle, name, tables, expected):
    catalog = read_catalog(with_images(JPEGS, {file: restyle(text) for file, text in tables.items()}))
    assert catalog.name == name
    assert [label.lower() for label in labels(catalog)] == [label.lower() for label in expected]


def test_kaggles_isic_2020(with_images, inspected):
    tables = {
        "train.csv": TRAIN_2020,
        "test.csv": f"{HEADER_2020}\nISIC_1,IP_9,male,40,torso\n",
        "sample_submission.csv": "image_name,target\nISIC_1,0\n",
        **{f"train/{name}.dcm": name for name in IDS},
    }
    folder = with_images([*(f"jpeg/train/{name}" for name in JPEGS), "jpeg/test/ISIC_1.jpg"], tables)
    found = inspected(folder)
    assert (found["classes"], found["patients"], found["split"]) == ({"benign": 2, "malignant": 2}, 2, {})
    assert found["left_out"] == {
        "images that are there in another format too": 4,
        "images that have no label": 1,
    }
    assert found["unused_files"] == ["sample_submission.csv"]
    assert inspected(folder, columns__label="target")["classes"] == {"0": 2, "1": 2}


@pytest.mark.parametrize(
    ("name", "value"),
    [("SampleSubmission.csv", "a"), ("submission.csv", 0), ("test.csv", -1), ("p.csv", 0.5)],
)
def test_a_sample_submission_is_never_truth(with_images, name, value):
    tables = {"train.csv": f"image,target\n{A},0\n{B},1\n", name: f"image,target\n{C},{value}\n{D},{value}\n"}
    assert read_catalog(with_images(JPEGS, tables)).rows["image"].tolist() == [A, B]


@pytest.mark.parametrize(
    ("group", "diagnosis", "expected"),
    [
        ("Malignant soft tissue proliferations - Vascular", "Kaposi sarcoma", "UNK"),
        ("Malignant soft tissue proliferations - Vascular", "", "UNK"),
        ("Flat melanotic pigmentations - not melanocytic nevus", "Lentigo NOS", "UNK"),
        ("Benign epidermal proliferations", "Epidermal nevus", "UNK"),
        ("Benign adnexal epithelial proliferations - Sebaceous", "Nevus sebaceus", "UNK"),
        ("Benign melanocytic proliferations", "Lentigo simplex", "UNK"),
        (
            "Malignant soft tissue proliferations - Fibro-histiocytic",
            "Dermatofibrosarcoma protuberans",
            "UNK",
        ),
        ("Benign soft tissue proliferations - Vascular", "Hemangioma", "VASC"),
        ("Malignant melanocytic proliferations (Melanoma)", "", "MEL"),
        ("", "Squamous cell carcinoma, Invasive", "SCC"),
        ("Benign melanocytic proliferations", "", None),
        ("", "", None),
    ],
)
def test_a_diagnosis_is_looked_up_whole(group, diagnosis, expected):
    assert archive_class(group, diagnosis, "") == expected


def test_an_export_with_other_diagnoses_and_none(with_images, inspected):
    cells = ("Benign,Nevus,Trunk", 'Malignant,"Melanoma, NOS",Trunk', "Malignant,Kaposi sarcoma,", "Benign,,")
    folder = with_images(
        JPEGS, {"metadata.csv": rows("isic_id,diagnosis_1,diagnosis_3,anatom_site_1", *cells)}
    )
    found = inspected(folder)
    assert (found["classes"], found["columns"]["site"]) == ({"MEL": 1, "NV": 1, "UNK": 1}, "anatom_site_1")
    assert found["left_out"] == {"images that have no label": 1}
    assert inspected(folder, data__classes="MEL,NV")["classes"] == {"MEL": 1, "NV": 1}
    assert inspected(folder, columns__label="diagnosis_1")["classes"] == {"Benign": 2, "Malignant": 2}


def test_identical_files_with_two_labels(with_images, jpeg):
    truth = rows(
        "image,MEL,NV,BCC,AK,BKL,DF,VASC,SCC,UNK", *(f"{n % 2},{1 - n % 2}{',0' * 7}" for n in range(4))
    )
    published = read_catalog(with_images(JPEGS, {"t.csv": truth, f"{B}.jpg": jpeg(0)}))
    assert published.rows["image"].tolist() == [C, D]
    assert f"{A}, {B}" in " ".join(published.notes)
    own = with_images(JPEGS, {"t.csv": rows("image,label", *BINARY), f"{B}.jpg": jpeg(0)})
    with pytest.raises(InputError, match=r"identical image files.*data\.skip_conflicts=True"):
        read_catalog(own)
    assert read_catalog(own, skip_conflicts=True).rows["image"].tolist() == [C, D]


def test_milk10k_is_labelled_by_lesion_and_can_be_filtered(with_images, inspected):
    kinds = ("clinical: close-up", "dermoscopic")
    tables = {
        "MILK10k_Training_GroundTruth.csv": "lesion_id,"
        "AKIEC,BCC,BEN_OTH,BKL,DF,INF,MAL_OTH,MEL,NV,SCCKA,VASC\n"
        "IL_0,0,0,1,0,0,0,0,0,0,0,0\nIL_1,0,0,0,0,0,0,0,1,0,0,0\n",
        "MILK10k_Training_Metadata.csv": rows(
            "isic_id,lesion_id,image_type", *(f"IL_{n // 2},{kinds[n % 2]}" for n in range(4))
        ),
        "MILK10k_Training_Supplement.csv": rows("isic_id,diagnosis_full", *["Nevus"] * 4),
    }
    folder = with_images([f"IL_{n // 2}/{name}" for n, name in enumerate(JPEGS)], tables)
    whole = read_catalog(folder)
    assert (whole.name, labels(whole)) == ("milk10k", ["BEN_OTH", "BEN_OTH", "MEL", "MEL"])
    for condition, kept in [
        ("image_type=Dermoscopic", [B, D]),
        ("image_type!=dermoscopic;lesion_id=IL_1", [C]),
    ]:
        assert read_catalog(folder, filter=condition).rows["image"].tolist() == kept
    left_out = inspected(folder, data__filter="image_type=clinical: close-up")["left_out"]
    assert left_out == {"images that do not meet data.filter": 2}
    for condition, message in [
        ("image_type=derm", "'dermoscopic'"),
        ("kind=a", "image_type"),
        ("a", "COLUMN="),
    ]:
        with pytest.raises(InputError, match=message):
            read_catalog(folder, filter=condition)


def ph2_workbook():
    book, content = openpyxl.Workbook(), io.BytesIO()
    for row in [
        ["Legend", "Asymmetry", "0", "Fully symmetric"],
        ["Image Name", None, "Clinical Diagnosis", None, None, None, "Colors"],
        [
            "Image Name",
            "Histological Diagnosis",
            "Common Nevus",
            "Atypical Nevus",
            "Melanoma",
            "Streaks",
            "Red",
        ],
        ["IMD001", None, "X", None, None, "A", "X"],
        ["IMD002", "Dysplastic Nevus", None, "X", None, "P", None],
        ["IMD003", "Melanoma", None, None, "X", "P", "X"],
    ]:
        book.active.append(row)
    book.save(content)
    return content.getvalue()


PH2_TEXT = (
    "||   Name || Histological Diagnosis || Clinical Diagnosis || Asymmetry | Streaks ||  Colors ||\n"
    "|| IMD001 ||                        ||                  0 ||         0 |       A ||       4 ||\n"
    "|| IMD002 ||       Dysplastic Nevus ||                  1 ||         1 |       P ||    3  4 ||\n"
    "|| IMD003 ||               Melanoma ||                  2 ||         2 |       P || 1  4  5 ||\n"
    "\n\nLegend:\n\nClinical Diagnosis:\n\t0 - Common Nevus;\n\t1 - Atypical Nevus;\n\t2 - Melanoma.\n"
)


@pytest.mark.parametrize("suffixes", [["txt"], ["xlsx"], ["txt", "xlsx"]])
def test_ph2(with_images, suffixes):
    names = [
        f"{name}/{name}_{file}"
        for name in ("IMD001", "IMD002", "IMD003")
        for file in (
            f"Dermoscopic_Image/{name}.bmp",
            f"lesion/{name}_lesion.bmp",
            f"roi/{name}_R1_Label4.bmp",
        )
    ]
    tables = {
        f"PH2_dataset.{suffix}": ph2_workbook() if suffix == "xlsx" else PH2_TEXT for suffix in suffixes
    }
    catalog = read_catalog(with_images(names, tables))
    assert (catalog.name, labels(catalog)) == ("ph2", ["Common Nevus", "Atypical Nevus", "Melanoma"])
    assert len(match_masks(catalog.masks, catalog.files).files) == 3
    assert list(catalog.left_out) == ["superpixels or overlays"]


def test_pad_ufes_20(with_images):
    cases = [("PAT_1", 7, "BCC"), ("PAT_2", 7, "BCC"), ("PAT_2", 8, "ACK")]
    names = [f"{patient}_{lesion}_1.png" for patient, lesion, _ in cases]
    table = "patient_id,lesion_id,smoke,age,gender,region,diagnostic,itch,img_id,biopsed\n" + "".join(
        f"{patient},{lesion},False,55,FEMALE,NECK,{label},UNK,{name},True\n"
        for (patient, lesion, label), name in zip(cases, names, strict=True)
    )
    catalog = read_catalog(with_images(names, {"metadata.csv": table}))
    assert (catalog.name, catalog.classes, catalog.patients) == ("pad-ufes-20", ("ACK", "BCC"), 2)
    assert (catalog.rows["lesion"].nunique(), catalog.rows["group"].nunique()) == (3, 2)
    assert catalog.metadata.iloc[0].tolist() == [55, "female", "neck"]


def test_hugging_faces_names_are_relative_to_their_table(with_images):
    tables = {
        "train/metadata.csv": "file_name,label\n0.jpg,a\nmore/0.jpg,b\n",
        "test/metadata.jsonl": json.dumps({"file_name": "0.jpg", "label": "b"}),
    }
    names = ["train/0.jpg", "train/more/0.jpg", "test/0.jpg", "test/1.jpg"]
    catalog = read_catalog(with_images(names, tables))
    assert dict(zip(catalog.rows["image"], labels(catalog), strict=True)) == {
        "train/0": "a",
        "more/0": "b",
        "test/0": "b",
    }
    assert catalog.parts == {"train/0": "train", "more/0": "train", "test/0": "test"}
    tables["train/metadata.csv"] += "1.jpg,a\n"
    with pytest.raises(InputError, match=r"line 4: .*1\.jpg has a label but no image"):
        read_catalog(with_images(names, tables))
