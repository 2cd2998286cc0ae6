import pytest

from jaxlesion.data.intake.ids import Index, image_id
from jaxlesion.data.intake.labels import own_listing, parse_groups, require_labels
from jaxlesion.data.intake.tables import read_table
from jaxlesion.errors import InputError

HAM = ("MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC")
ISIC_2019 = ("MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC")


def read_labels(path):
    return require_labels(own_listing(read_table(path), str(path)))


def read_groups(path):
    return parse_groups(read_table(path), str(path), Index({}), {})


@pytest.fixture
def table(lay_out):
    return lambda text: lay_out({"t.csv": text}) / "t.csv"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (" isic_0024306.JPG ", "ISIC_0024306"),
        ("images\\ISIC_0013688_DOWNSAMPLED.jpg", "ISIC_0013688_downsampled"),
        ("Visit.2", "Visit.2"),
        ("te\u0302te", "t\u00eate"),
        ("Visit.2.png", "Visit.2"),
    ],
)
def test_image_id(text, expected):
    assert image_id(text) == expected


def test_ham_metadata(table):
    labels = read_labels(table("lesion_id,image_id,dx\nHAM_1,isic_1.jpg,akiec\nNA,ISIC_2,Nv\n"))
    assert labels.classes == HAM
    assert labels.rows.to_numpy().tolist() == [
        ["ISIC_1", "AKIEC", "HAM_1", "HAM_1"],
        ["ISIC_2", "NV", "", ""],
    ]


def test_one_hot_is_matched_by_name_and_keeps_weights(table):
    labels = read_labels(table("image;NV;UNK;MEL;score_weight\na;0,0;0;1,0;0,0\nb;TRUE;;false;1\n"))
    assert (labels.classes, labels.columns) == (("MEL", "NV"), ("MEL", "NV", "UNK"))
    assert labels.rows[["label", "weight"]].to_numpy().tolist() == [["MEL", 0.0], ["NV", 1.0]]


def test_unk_is_a_class_once_it_has_rows(table):
    assert read_labels(table("image,MEL,UNK\na,0,1\n")).classes == ("MEL", "UNK")


@pytest.mark.parametrize("column", ["diagnosis", "diagnosis_3"])
@pytest.mark.parametrize(
    ("number", "classes", "names"), [(2500, HAM, ["AKIEC", "AKIEC"]), (6000, ISIC_2019, ["AK", "SCC"])]
)
def test_diagnoses_in_words(table, column, number, classes, names):
    labels = read_labels(
        table(
            f"isic_id,diagnosis_2,{column}\n"
            f"ISIC_00{number}0,,Solar or actinic keratosis\n"
            f'ISIC_00{number}1,,"Squamous cell carcinoma, NOS"\n'
            f"ISIC_00{number}2,Benign soft tissue proliferations - Vascular,\n"
            f"ISIC_00{number}3,,seborrheic keratosis\n"
        )
    )
    assert labels.classes == classes
    assert list(labels.rows["label"]) == [*names, "VASC", "BKL"]


def test_splits_list_each_image_once(table):
    text = "image,lesion,label,fold,part\na,L1,NV,0,test\nb,L2,MEL,0,train\na,L1,NV,1,train\n"
    labels = read_labels(table(text))
    assert labels.classes == ("MEL", "NV")
    assert labels.rows.to_numpy().tolist() == [["a", "NV", "L1", "L1"], ["b", "MEL", "L2", "L2"]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,age\na,3\n", "has the columns image, age"),
        ("image,dx\n", "no rows"),
        ("image,dx,dx_type\na,nv\nb,wart\nc,\n", r"line 3: no usable label \(dx='wart'\).*line 4"),
        ("image,dx\n,nv\n", "line 2: no image id"),
        ("image,MEL,NV\na,1,1\n", "line 2: no usable label"),
        ("image,MEL,NV\na,0,0\n", "line 2: no usable label"),
        ("image,MEL,NV\na,0.4,0.6\n", "line 2: no usable label"),
        ("image,MEL,NV,score_weight\na,0,1,-1\n", "line 2: no usable weight"),
        ("isic_id,diagnosis\nISIC_1,nevus\nISIC_2,not melanoma\n", "diagnosis='not melanoma'"),
        ("image,label,class\na,x,1\nb,y,1\n", "label, class could each be the label"),
        ("image,label\na,x\nb,N/A\n", "line 3: no usable label"),
        ("image,dx\na,nv\na.jpg,mel\n", "Conflicting labels for image a: NV.*line 2.*MEL.*line 3"),
    ],
)
def test_bad_truth_names_the_row(table, text, message):
    with pytest.raises(InputError, match=message):
        read_labels(table(text))


def test_groups(table):
    assert read_groups(table("Image ID,Lesion ID\na.jpg,L1\nb,l1\nc,\n")) == {"a": "L1", "b": "L1", "c": "c"}
    with pytest.raises(InputError, match="Conflicting lesions"):
        read_groups(table("image,lesion\na,L1\na,L2\n"))
    with pytest.raises(InputError, match="needs an image column"):
        read_groups(table("image,dx\na,nv\n"))


@pytest.mark.real_data
def test_the_published_tables_agree(real_data):
    def read(name):
        return read_labels(real_data / name).rows.set_index("image")["label"].to_dict()

    ham = read("ham10000/HAM10000_metadata.csv")
    assert len(ham) == 10_015
    assert read("isic2018/ISIC2018_Task3_Training_GroundTruth.zip") == ham
    assert read("tables/isic_archive_metadata.csv") == ham
    counts = (
        read_labels(real_data / "isic2019/ISIC_2019_Training_GroundTruth.csv").rows["label"].value_counts()
    )
    assert list(counts[list(ISIC_2019)]) == [4522, 12875, 3323, 867, 2624, 239, 253, 628]
