"""Plain rules for columns, tables and folders, and the questions where they do not settle it."""

import pytest
from PIL import Image

from jaxlesion.config.checks import checked
from jaxlesion.config.loading import load_config
from jaxlesion.data.intake.files import find_images
from jaxlesion.data.intake.metadata import METADATA, metadata_in, read_listing
from jaxlesion.data.survey import read_catalog
from jaxlesion.errors import InputError
from jaxlesion.experiment.planning import plan

JPEGS = ["a.jpg", "b.jpg", "c.jpg"]


def labelled(folder, **options):
    return read_catalog(folder, **options).rows["label"].tolist()


@pytest.mark.parametrize(
    ("table", "choices", "answer"),
    [
        ("image,label,MEL,NV\na,x,1,0\nb,x,0,1\nc,y,0,1\n", ["MEL,NV", "label"], {"label": ["label"]}),
        ("image,MEL,NV,class\na,1,0,mel\nb,1,0,mel\nc,0,1,bcc\n", ["MEL,NV", "class"], None),
        ("image,dx,dx_type,class\na,nv,,x\nb,mel,,x\nc,mel,,y\n", ["dx", "class"], {"label": ["class"]}),
        (
            "isic_id,diagnosis,label\na,nevus,x\nb,scar,x\nc,scar,y\n",
            ["diagnosis", "label"],
            {"ignore": ["diagnosis"]},
        ),
        ("image,label,Histology\na,x,x\nb,x,y\nc,y,\n", ["label", "Histology"], {"ignore": ["histology"]}),
        ("photo,file,label\na,c,x\nb,a,x\nc,b,y\n", ["photo", "file"], {"image": ["photo"]}),
        (
            "image,label,site,location\na,x,Bonn,arm\nb,x,Bonn,leg\nc,y,Ulm,leg\n",
            ["site", "location"],
            {"site": ["location"]},
        ),
    ],
)
def test_columns_that_differ_are_all_named(with_images, table, choices, answer):
    folder = with_images(JPEGS, {"t.csv": table})
    with pytest.raises(InputError) as raised:
        read_catalog(folder)
    assert all(f"={choice}" in str(raised.value) for choice in choices)
    assert not answer or labelled(folder, columns=answer) == ["x", "x", "y"]


@pytest.mark.parametrize(
    "table",
    [
        "a.jpg,x\nb.jpg,x\nc.jpg,y\n",
        "a;x\nb;x\nc;y\n",
        "image,x,y\na,X,\nb,x,\nc,,X\n",
        "image,x,y\na,yes,no\nb,yes,no\nc,no,yes\n",
        "image,target,label\na,0,x\nb,0,x\nc,1,y\n",
        "image,label,histology,biopsy,reader\na,x,x,yes,y\nb,x,,no,y\nc,y,y,yes,x\n",
    ],
)
def test_tables_that_leave_no_doubt(with_images, table):
    assert labelled(with_images(JPEGS, {"t.csv": table})) == ["x", "x", "y"]


def test_tables_that_differ_are_named_and_one_can_be_ignored(with_images):
    tables = {"new.csv": "image,label\na,x\nb,x\nc,y\n", "old/t.csv": "image,label\na,y\n"}
    folder = with_images(JPEGS, tables)
    with pytest.raises(InputError, match=r"new\.csv.*t\.csv.*data\.ignore"):
        read_catalog(folder)
    for pattern in ("old", "t.csv", "old/*.csv"):
        assert labelled(folder, ignore=[pattern]) == ["x", "x", "y"]
    with pytest.raises(InputError, match="nothing of that name"):
        read_catalog(folder, ignore=["older"])
    with pytest.raises(InputError, match="different classes"):
        read_catalog(with_images(JPEGS, {"1.csv": "image,label\na,x\nb,y\n", "2.csv": "image,label\nc,0\n"}))


def test_a_table_that_contradicts_the_class_folders(with_images):
    folder = with_images(["x/a.jpg", "y/b.jpg", "y/c.jpg"], {"t.csv": "image,label\na,x\nb,x\nc,y\n"})
    with pytest.raises(InputError, match=r"b \(x, in y\).*columns\.label=label.*data\.class_level=-1"):
        read_catalog(folder)
    assert labelled(folder, columns={"label": ["label"]}) == ["x", "x", "y"]
    assert labelled(folder, class_level=-1) == ["x", "y", "y"]


def test_unknown_is_a_class_only_if_it_is_named(with_images):
    folder = with_images([*JPEGS, "d.jpg"], {"t.csv": "image,label\na,x\nb,Unknown\nc,y\n"})
    with pytest.raises(InputError, match=r'data\.classes="x,y"'):
        read_catalog(folder)
    assert labelled(folder, classes=["x", "y", "unknown"]) == ["x", "Unknown", "y"]
    blank = with_images(JPEGS, {"t.csv": "image,label\na,x\nb,\nc,y\n"})
    assert labelled(blank, classes=["x", "y"]) == ["x", "y"]


@pytest.mark.parametrize("path", ["P{}/i{}.jpg", "{}/visit/i{}.jpg", "D:\\clinic\\P{}\\i{}.jpg"])
def test_a_row_never_labels_a_file_in_another_folder(with_images, path):
    files = [path.format(n, n).replace("D:\\clinic\\", "").replace("\\", "/") for n in range(3)]
    table = "image,label\n" + "".join(f"{path.format(f, n)},x\n" for f, n in [(0, 0), (1, 1), (7, 2)])
    with pytest.raises(InputError, match=r"line 4: .*i2\.jpg has a label but no image"):
        read_catalog(with_images(files, {"t.csv": table}))


def test_tables_named_for_parts_find_the_folders_of_those_parts(with_images):
    tables = {"train.csv": "image,label\n0,x\n1,y\n", "test.csv": "image,label\n0,y\n"}
    catalog = read_catalog(with_images(["train/0.jpg", "train/1.jpg", "test/0.jpg"], tables))
    assert catalog.parts == {"train/0": "train", "1": "train", "test/0": "test"}


@pytest.mark.parametrize(
    ("train", "test"),
    [
        ("base_dir/train_dir/{}", "base_dir/test_dir/{}"),
        ("Training Set/{}", "Testing-images/{}"),
        ("{}/x_train", "{}/x_test"),
        ("ISIC-2017_Training_Data/{}", "ISIC-2017_Test_Data/{}"),
        ("train/images/{}", "test/{}"),
        ("skin_train/{}", "skin_test/{}"),
        ("{}_train", "{}_test"),
        ("test_data/train/{}", "test_data/test/{}"),
        ("train/P1/{}", "test/P2/{}"),
    ],
)
def test_folders_of_parts_are_no_classes(with_images, train, test):
    folders = [path.format(name) for path in (train, test) for name in ("wart", "mole")]
    catalog = read_catalog(with_images([f"{folder}/{n}.jpg" for n, folder in enumerate(folders)]))
    assert catalog.rows["label"].tolist() == ["wart", "mole"] * 2
    assert list(catalog.parts.values()) == ["train", "train", "test", "test"]


@pytest.mark.parametrize("outer", [("", "data/"), ("", "Skin cancer/copy/"), ("one/", "two/")])
def test_a_set_that_is_there_twice_counts_once(lay_out, jpeg, outer):
    names = ["train/wart/1.jpg", "train/mole/2.jpg", "test/mole/3.jpg"]
    catalog = read_catalog(lay_out({top + name: jpeg(n) for top in outer for n, name in enumerate(names)}))
    assert catalog.rows["label"].tolist() == ["wart", "mole", "mole"]
    assert len(catalog.left_out["exact copies"]) == 3


@pytest.mark.parametrize(
    ("folders", "level"),
    [
        (["Bonn/wart", "Bonn/mole", "Ulm/wart", "Ulm/mole"], 2),
        (["Ada/nevus", "Bo/melanoma"], 2),
        (["nevus", "melanoma", "extra/nevus"], -1),
    ],
)
def test_two_levels_of_folders_are_a_question(with_images, folders, level):
    folder = with_images([f"{path}/{n}.jpg" for n, path in enumerate(folders)])
    with pytest.raises(InputError, match=f"class_level=1.*class_level={level}"):
        read_catalog(folder)
    assert labelled(folder, class_level=level) == [path.rpartition("/")[2] for path in folders]


def test_every_file_is_accounted_for(with_images, inspected, capsys):
    names = ["x/a.jpg", "x/a_mask.png", "x/a_superpixels.png", "y/b", "y/.c.jpg", ".old/d.jpg", "run/roc.png"]
    folder = with_images(names, {"scans.tar": "?", "x/IM1": "?", "y/._b.jpg": "?", "run/workdir.json": "{}"})
    found = inspected(folder)
    assert (found["classes"], found["masks"]) == ({"x": 1, "y": 1}, 1)
    assert found["unused_files"] == ["scans.tar", "x/IM1"]
    assert found["left_out"] == {"superpixels or overlays": 1, "figures of a run": 1, "hidden images": 2}
    assert [file.id for file in find_images([folder])] == ["a", "b"]
    said = capsys.readouterr().err
    for name in ("a_mask.png", "a_superpixels.png", ".c.jpg", "d.jpg", "scans.tar", "IM1"):
        assert name in said


@pytest.mark.parametrize(
    ("settings", "starts"),
    [
        ({}, True),
        ({"split__pooled_below": "0"}, False),
        ({"data__classes": "x,y"}, True),
        ({"data__classes": "x,w"}, False),
        ({"data__ignore": "z"}, True),
        ({"split__shares": "0.5,0.5,0,0", "split__by": "image"}, True),
        ({"data__classes": "x,y", "split__folds": "5"}, False),
        ({"data__classes": "x,y", "confidence__positive": "z"}, False),
        ({"data__classes": "x,y", "localize__enabled": "True"}, False),
    ],
)
def test_inspect_finds_a_problem_exactly_when_a_run_would(with_images, inspected, settings, starts):
    names = [f"{label}/{n}.jpg" for n, label in enumerate("xxxxyyyyzz")]
    folder = with_images(names, {"x/0_mask.png": "not a picture"})
    settings = {"localize__enabled": "False"} | settings
    problems = inspected(folder, **settings)["problems"]
    overrides = {key.replace("__", "."): value for key, value in settings.items()}
    config = checked(load_config("custom", overrides | {"data.dir": str(folder)}))
    assert (not problems) == starts
    if starts:
        assert set(plan(config).splits["part"]) > {"train"}
    else:
        with pytest.raises(InputError) as raised:
            plan(config)
        assert str(raised.value) == problems[0]


def labels_table(*labels):
    return {"t.csv": "image,label\n" + "".join(f"{n},{own}\n" for n, own in zip("abc", labels, strict=True))}


@pytest.mark.parametrize("other", ["blue_nevus", "Blue-Nevus", "blue\xa0nevus."])
def test_a_class_is_one_however_its_words_are_joined(with_images, other):
    assert read_catalog(with_images(JPEGS, labels_table("blue nevus", other, "y"))).labels.tolist() == [
        0,
        0,
        1,
    ]


@pytest.mark.parametrize("labels", [("+ve", "-ve", "ve"), ("melanoma", "melanoma in situ", "non-melanoma")])
def test_classes_that_are_only_alike_stay_apart(with_images, labels):
    assert labelled(with_images(JPEGS, labels_table(*labels))) == list(labels)


@pytest.mark.parametrize(
    ("labels", "question"),
    [
        (("MEL", "melanoma", "nevus"), "'MEL' and 'melanoma' are names of one diagnosis"),
        (("0", "1", "-1"), "'-1' may stand for images that have no label"),
    ],
)
def test_classes_that_may_be_none_are_kept_only_if_named(with_images, labels, question):
    folder = with_images(JPEGS, labels_table(*labels))
    with pytest.raises(InputError, match=question):
        read_catalog(folder)
    assert labelled(folder, classes=labels) == list(labels)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (",scan,finding\n0,a.jpg,x\n1,b.jpg,x\n2,c.jpg,y\n", 'columns.image="scan"'),
        ("image,label\na,\nb,\nc,\n", r"image, label \(blank\)"),
    ],
)
def test_a_table_that_gives_no_labels_says_why(with_images, table, message):
    with pytest.raises(InputError, match=message):
        read_catalog(with_images(JPEGS, {"t.csv": table}))


def test_metadata_is_read_as_typed_and_unread_ages_are_named(with_images, capsys):
    table = "image,label,age,sex,site\na,x,85+,F.,Lower\xa0leg\nb,x,40 y,female,lower leg\nc,y,n/a,M,\n"
    folder = with_images(JPEGS, {"t.csv": table})
    for details in (
        read_catalog(folder).metadata,
        metadata_in(read_listing(folder / "t.csv", find_images([folder]), {}, METADATA), list("abc")),
    ):
        assert details.fillna({"age": -1, "site": ""}).to_numpy().tolist() == [
            [-1, "female", "lower leg"],
            [40, "female", "lower leg"],
            [-1, "male", ""],
        ]
    note = "line 2: 1 ages are not a number of years, and are taken as not known: '85+'."
    assert capsys.readouterr().err.count(note) == 2


def test_a_class_in_other_formats_is_read_or_named(with_images, inspected):
    folder = with_images(["x/a.jpg", "y/b.jfif"], {"y/c.jxl": b"\xff\x0a"})
    Image.open(folder / "x/a.jpg").rotate(90).save(folder / "y/d.avif")
    found = inspected(folder)
    assert found["classes"] == {"x": 1, "y": 3}
    assert [problem for problem in found["problems"] if "image, " in problem] == [
        f"{folder}/y/c.jxl is a JPEG XL image, which is not read. Save it as JPEG or PNG, or remove it."
    ]
