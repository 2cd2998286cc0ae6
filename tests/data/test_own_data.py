"""A researcher's own folder: any classes, any usual table, and a split of their own."""

import io
import json

import openpyxl
import pytest

from jaxlesion.data.intake import tables
from jaxlesion.data.masks import match_masks
from jaxlesion.data.splits import make_splits
from jaxlesion.data.survey import read_catalog
from jaxlesion.errors import InputError
from jaxlesion.main import main

CLEAN = (
    "image,label,lesion,age,sex,site\n"
    "007,Wart,1,45,male,back\n008,Wart,1,45,male,back\nTête,Spitz nevus,2,7.5,female,face\nd,Wart,3,,,\n"
)
ROWS = [line.split(",") for line in CLEAN.splitlines()]


def workbook(**sheets):
    book, content = openpyxl.Workbook(), io.BytesIO()
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(content)
    return content.getvalue()


@pytest.fixture
def photos(jpeg):
    names = ("007.jpg", "008.JPG", "Te\u0302te.jpeg", "d.jpg")
    return {f"photos/{name}": jpeg(seed) for seed, name in enumerate(names)}


def split(catalog, **options):
    return make_splits(catalog, **{"seed": 0, "shares": (0.6, 0.1, 0.1, 0.2), "by": "lesion"} | options)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        (
            "t.csv",
            "\ufeffClinic export, March\r\n\r\n"
            + CLEAN.replace(",", " ; ").replace(".", ",").replace("\n", "\r\n"),
        ),
        ("t.tsv", CLEAN.replace(",", "\t") + "\t\t\n\n"),
        ("t.txt", CLEAN.replace(",", "\t")),
        ("t.csv", CLEAN.replace("007", "7").replace("008", "8.0").replace("Tête", "TÊTE")),
        ("t.csv", CLEAN.replace("007", "C:\\clinic\\007.jpg").replace("008", "photos/008.png")),
        (
            "t.csv",
            CLEAN.replace("008,Wart,1,45,male", "008,WART,01,45 years,M").replace("Spitz n", "Spitz  n"),
        ),
        (
            "t.csv",
            CLEAN.replace("image,label,lesion,age,sex", "File Name,Diagnosis,LesionID,Age (years),Gender"),
        ),
        ("t.csv", CLEAN.replace("image,label", "ID,dx")),
        (
            "t.csv",
            CLEAN.replace("label", "Wart,Spitz nevus")
            .replace(",Wart,1", ",1,0,1")
            .replace(",Wart,3", ",1,,3")
            .replace("e,Spitz nevus", "e,0,1"),
        ),
        (
            "t.xlsx",
            workbook(
                notes=[["See the next sheet"]],
                cases=[["Cases"], [], ROWS[0], [7, "Wart", 1, 45, "male", "back"], *ROWS[2:]],
            ),
        ),
    ],
    ids=lambda value: value if len(value) < 8 else "",
)
def test_a_table_as_people_save_it_gives_the_clean_result(lay_out, photos, name, content):
    catalog = read_catalog(lay_out(photos | {name: content}))
    assert catalog.rows.to_numpy().tolist() == [
        ["007", "1", "007", "Wart"],
        ["008", "1", "007", "Wart"],
        ["Tête", "2", "Tête", "Spitz nevus"],
        ["d", "3", "d", "Wart"],
    ]
    assert (catalog.name, catalog.columns, catalog.notes) == ("custom", ("Spitz nevus", "Wart"), ())
    assert catalog.metadata.loc[["008", "Tête"]].to_numpy().tolist() == [
        [45, "male", "back"],
        [7.5, "female", "face"],
    ]
    assert catalog.metadata.loc["d"].isna().all()


def test_other_columns_are_named_in_the_config(lay_out, photos, capsys):
    folder = lay_out(photos | {"t.csv": CLEAN.replace("image,label,lesion", "Aufnahme,Befund,Herd")})
    assert main(["inspect", str(folder)]) == 2
    assert '--config.columns.image="aufnahme"' in capsys.readouterr().err
    named = ["--config.columns.image=Aufnahme", "--config.columns.label=Befund"]
    assert main(["inspect", str(folder), "--json", *named]) == 0
    assert json.loads(capsys.readouterr().out)["ungrouped"] == 4
    assert main(["inspect", str(folder), "--json", *named, "--config.columns.lesion=Herd"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["lesions"], found["ungrouped"], found["classes"]) == (3, 0, {"Spitz nevus": 1, "Wart": 3})
    with pytest.raises(InputError, match=r"columns.lesion names 'Hrd'"):
        read_catalog(folder, columns={"image": ["Aufnahme"], "label": ["Befund"], "lesion": ["Hrd"]})


def test_what_is_ambiguous_names_its_cause(lay_out, photos, jpeg, monkeypatch):
    for files, message in [
        ({"t.csv": CLEAN, "more/d.jpg": jpeg(9)}, "line 5: 'd' could be more/d or photos/d"),
        ({"t.csv": CLEAN.replace("007", "7"), "07.jpg": jpeg(9)}, "'7' could be 007 or 07"),
        ({"t.csv": CLEAN + "7,Wart,4\n"}, "7 has a label but no image"),
        (
            {"t.csv": CLEAN.replace("\nd,", "\nphotos/d,") + "gone/d,Wart,4\n"},
            "gone/d has a label but no image",
        ),
        ({"t.xlsx": workbook(a=ROWS, b=ROWS)}, "on the sheets a, b"),
        ({"t.xlsx": workbook(a=ROWS)[:-30]}, "not a readable workbook"),
        ({"t.xls": b"old"}, "not a readable workbook"),
    ]:
        with pytest.raises(InputError, match=message):
            read_catalog(lay_out(photos | files))
    monkeypatch.setattr(tables, "MAX_BYTES", 50)
    with pytest.raises(InputError, match="is larger than"):
        read_catalog(lay_out(photos | {"t.csv": CLEAN}))


@pytest.mark.parametrize("layout", ["{}/{}", "all/images/{}/{}", "{}/visit 1/{}"])
def test_class_folders(lay_out, jpeg, layout):
    names = [("Benign", "1.jpg"), ("Benign", "2.jpg"), ("=odd", "1.jpg")]
    files = {layout.format(*name): jpeg(seed) for seed, name in enumerate(names)}
    files |= {layout.format("Benign", "1_segmentation.png"): jpeg(7), "masks/2.png": jpeg(8)}
    catalog = read_catalog(lay_out(files | {"lesions.csv": "image,lesion\n2,L\n"}))
    assert sorted(catalog.rows["label"]) == ["=odd", "Benign", "Benign"]
    assert catalog.rows["image"].is_unique
    assert "L" in set(catalog.rows["lesion"])
    masked = match_masks(catalog.masks, catalog.files).files
    assert list(catalog.rows["label"][list(masked)]) == ["Benign"] * 2


def test_a_file_name_that_is_not_unicode_and_an_age_in_other_digits(lay_out, jpeg):
    files = {"x/\udce9.jpg": jpeg(0), "x/?.jpg": jpeg(1), "y/a.jpg": jpeg(2), "y/b.jpg": jpeg(3)}
    catalog = read_catalog(lay_out(files | {"t.csv": "image,age\na,\uff16\uff11\nb,6.1E+1\n"}))
    assert catalog.rows["image"].nunique() == 4
    assert catalog.metadata["age"].tolist() == [61, 61]


def test_folders_that_are_no_classes(lay_out, jpeg):
    with pytest.raises(InputError, match="no folder for each class"):
        read_catalog(lay_out({"part_1/a.jpg": jpeg(0), "part_2/b.jpg": jpeg(1)}))
    with pytest.raises(InputError, match="Conflicting labels for image a"):
        read_catalog(lay_out({"x/a.jpg": jpeg(0), "y/a.jpg": jpeg(0)}))


def test_earlier_predictions_are_not_labels(lay_out, photos):
    predicted = "image,class,p_Wart,p_Spitz nevus,set,shifts\nd,Spitz nevus,0.1,0.9,Wart,8\n"
    assert (
        read_catalog(lay_out(photos | {"t.csv": CLEAN, "p.csv": predicted})).rows["label"].iloc[-1] == "Wart"
    )


def test_lesions_that_are_numbered_within_each_patient(lay_out, photos):
    table = "image,label,patient,lesion\n7,x,P,1\n8,y,P,2\nTête,y,Q,1\nd,y,Q,1\n"
    rows = read_catalog(lay_out(photos | {"t.csv": table})).rows
    assert list(rows["lesion"]) == ["P/1", "P/2", "Q/1", "Q/1"]
    assert rows["group"].nunique() == 2


@pytest.fixture
def cases():
    return [(f"i{n}", "xy"[n % 2], "Test" if n < 6 else "training") for n in range(26)]


@pytest.mark.parametrize("way", ["column", "tables", "folders"])
def test_a_given_split_is_kept_and_completed(lay_out, jpeg, cases, way):
    def table(part):
        return "image,label,split\n" + "".join(
            f"{i},{c},{'' if part else p}\n" for i, c, p in cases if part in p
        )

    files = {
        f"{p}/{c}/{i}.jpg" if way == "folders" else f"{i}.jpg": jpeg(n) for n, (i, c, p) in enumerate(cases)
    }
    files |= {
        "column": {"t.csv": table("")},
        "tables": {"test.csv": table("Test"), "train.csv": table("train")},
    }.get(way, {})
    folder = lay_out(files)
    parts = split(read_catalog(folder)).groupby("part")["image"].agg(set)
    assert parts["test"] == {f"i{n}" for n in range(6)}
    assert parts.map(len).to_dict() == {"calibration": 3, "test": 6, "train": 14, "validation": 3}
    assert (
        set(split(read_catalog(folder, given_split=False)).query("part == 'test'")["image"]) != parts["test"]
    )
    with pytest.raises(InputError, match="comes with one split"):
        split(read_catalog(folder), folds=3)


def test_a_given_split_that_leaks_is_refused_by_name(lay_out, jpeg, cases):
    images = {f"{image}.jpg": jpeg(n) for n, (image, _, _) in enumerate(cases)}
    table = "image,label,split,lesion\n" + "".join(f"{i},{c},{p},L{i}\n" for i, c, p in cases)
    for change, message in [
        (
            {"t.csv": table.replace("Li10", "Li0")},
            r"lesions between parts: LI0 \(i0 in test and i10 in train",
        ),
        ({"t.csv": table + "i0,x,train,Li0\n"}, r"images between parts: \(i0 in test and i0 in train"),
        ({"i10.jpg": jpeg(0)}, r"identical images between parts: \(i0 in test and i10 in train"),
        ({"i10.jpg": jpeg(0) + b"\0"}, r"near-duplicate images between parts: \(i0 in test and i10 in train"),
        ({"t.csv": table.replace("i1,y,Test", "i1,y,tset")}, "line 3: split is 'tset'"),
    ]:
        with pytest.raises(InputError, match=message):
            split(read_catalog(lay_out(images | {"t.csv": table} | change)))
