import pytest

from jaxlesion.data.intake.class_map import matching, renaming
from jaxlesion.errors import InputError

CLASSES = ("MEL", "NV", "BCC", "BKL")


@pytest.mark.parametrize(
    "given",
    [
        "MEL|BCC=malignant;*=benign",
        " *=benign; melanoma = malignant; bcc=Malignant; ",
        {"MEL": "malignant", "BCC": "malignant", "NV|BKL": "benign"},
    ],
)
def test_a_map_as_it_is_typed(given):
    assert list(renaming(given, CLASSES).values()) == ["malignant", "benign", "malignant", "benign"]


def test_classes_that_a_map_does_not_name_stay():
    assert list(renaming("BKL=NV", CLASSES).values()) == ["MEL", "NV", "BCC", "NV"]
    assert renaming("MEL=malignant; *=benign", ["MEL", "Malignant"])["Malignant"] == "malignant"
    assert renaming("MEL=malignant; *=benign", ["MEL", "unknown"])["unknown"] == "unknown"


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("MEl2=x", "names 'MEl2'"),
        ("MEL=a; MEL=b", "both a and b"),
        ("malignant=MEL|BCC", "Write it like"),
        ("MEL", "Write it like"),
    ],
)
def test_mistakes_are_named(given, message):
    with pytest.raises(InputError, match=message):
        renaming(given, CLASSES)


@pytest.mark.parametrize(
    "label", ["Melanoma in situ", "lentigo maligna melanoma", "melanona", "mela noma", "MEL?"]
)
@pytest.mark.parametrize("named", ["melanoma", "MEL"])
def test_what_may_be_a_named_class_is_not_left_to_the_rest(label, named):
    classes = ["melanoma", "nevus", label]
    try:
        found = renaming(f"{named}=malignant; *=benign", classes)[label]
    except InputError as error:
        found = "asked" if repr(label) in str(error) else error
    assert found in ("asked", "malignant")
    assert renaming(f"{named}|{label}=malignant; *=benign", classes)[label] == "malignant"


def test_classes_that_only_sound_alike_are_among_the_rest():
    classes = [
        "basal cell carcinoma",
        "squamous cell carcinoma",
        "melanocytic nevus",
        "MEL",
        "Breslow 1",
        "Breslow 2",
    ]
    assert list(renaming("BCC|MEL|Breslow 2=a; *=b", classes).values()) == list("abbaba")


def test_names_of_one_diagnosis_match():
    found = [matching(name, CLASSES) for name in ("Melanoma", "nv", "solar lentigo", "scar", "benign")]
    assert found == ["MEL", "NV", "BKL", None, None]
