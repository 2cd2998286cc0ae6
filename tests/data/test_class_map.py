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


def test_names_of_one_diagnosis_match():
    found = [matching(name, CLASSES) for name in ("Melanoma", "nv", "solar lentigo", "scar", "benign")]
    assert found == ["MEL", "NV", "BKL", None, None]
