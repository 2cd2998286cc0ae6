"""What ties images together, and what is not known to."""

import openpyxl
import pandas as pd
import pytest

from jaxlesion.data.intake.labels import own_listing, require_labels
from jaxlesion.data.intake.placeholders import placeholders
from jaxlesion.data.intake.tables import read_table
from jaxlesion.data.survey import read_catalog

COUNT = 24


@pytest.fixture
def clinic(with_images):
    """A folder whose table has these columns, each a function of the row's number."""

    def make(tables=None, **columns):
        cells = {"image": lambda n: f"c{n}", "label": lambda n: "ab"[n // 12]} | columns
        table = pd.DataFrame({name: map(cell, range(COUNT)) for name, cell in cells.items()})
        tables = {"t.csv": table.to_csv(index=False)} | (tables or {})
        return with_images([f"c{n}.jpg" for n in range(COUNT)], tables)

    return make


@pytest.mark.parametrize(
    "blank",
    ["", "0", "-", "--", "?", "n/a", "N.A.", "unknown", "Not recorded", "-1", "9999", "TBD", "P000", "xxx"],
)
def test_a_placeholder_joins_no_one_and_leaves_the_leak_unknown(clinic, inspected, blank):
    found = inspected(clinic(patient=lambda n: blank if n % 3 else f"P{n + 1}"))
    assert (found["groups"], found["patients"], found["ungrouped"], found["leak"]) == (24, 8, 16, None)


@pytest.mark.parametrize(
    ("ids", "expected"),
    [
        ("0 0 1 1 2 2 3", []),
        ("P0 P0 P1 P2 P2", []),
        ("97 98 99 99 100", []),
        ("ADA ADA ADA BO CY", []),
        ("ADA ADA ADA BO CY R2", []),
        ("0 0 0 0 0 1 2 3", ["0"]),
        ("0 0 880001 880002 880002", ["0"]),
        ("1 2 3 4 999 999", ["999"]),
        ("P1 P2 P3 UNBEKANNT UNBEKANNT UNBEKANNT", ["UNBEKANNT"]),
        ("0 0 0", ["0"]),
    ],
)
def test_a_code_is_an_id_if_it_belongs_to_the_series(ids, expected):
    assert placeholders(pd.Series(ids.split())) == expected


def test_known_ids_give_a_known_leak(clinic, inspected):
    folder = clinic(lesion=lambda n: n // 2)
    found = inspected(folder)
    assert (found["groups"], found["patients"], found["leak"], found["problems"]) == (12, None, 0, [])
    assert inspected(folder, split__by="image")["leak"] > 0


@pytest.mark.parametrize("name", ["MRN", "Subject ID", "participant", "Medical record number"])
def test_a_patient_column_under_another_usual_name(clinic, inspected, name):
    found = inspected(clinic(**{name: lambda n: 5000 + n // 2}))
    assert (found["groups"], found["patients"], found["columns"]["patient"]) == (12, 12, name)


@pytest.mark.parametrize(
    ("name", "cell"),
    [
        ("Case number", lambda n: n // 2),
        ("case_id", lambda n: f"K{n // 2}"),
        ("Surname", lambda n: "ABCDEFGHIJKL"[n // 2] + "son"),
        ("PatNr", lambda n: 7 * (n // 2)),
        ("Akte", lambda n: f"H-{311 * (n // 2)}"),
        ("dossier", lambda n: 40_000 + 37 * (n // 2)),
        ("Fall", lambda n: 1 + n // 2),
    ],
)
def test_an_unused_column_of_repeated_ids_is_a_question(clinic, inspected, name, cell):
    folder = clinic(lesion=lambda n: f"L{n}", **{name: cell})
    (question,) = inspected(folder)["problems"]
    assert all(words in question for words in (name, "columns.patient=", "columns.ignore="))
    for setting, groups in [("columns__patient", 12), ("columns__ignore", 24)]:
        found = inspected(folder, **{setting: name})
        assert (found["groups"], found["problems"]) == (groups, [])


def test_other_columns_raise_no_question(clinic, inspected):
    columns = {
        "diameter_mm": lambda n: 1 + n // 2,
        "taken": lambda n: f"2021-03-{10 + n // 2}",
        "fitzpatrick": lambda n: 1 + n % 6,
        "clinic_id": lambda n: f"C{n % 2}",
        "row_id": lambda n: 9000 + n,
        "specimen_no": lambda n: f"S{n // 2}",
    }
    found = inspected(clinic(lesion=lambda n: f"L{n // 2}", **columns))
    assert (found["problems"], found["unused_columns"]) == ([], list(columns))


def test_two_patient_columns_that_differ_are_a_question(clinic, inspected):
    (question,) = inspected(clinic(subject=lambda n: n, MRN=lambda n: 100 + n // 2))["problems"]
    assert "columns.patient=subject or --config.columns.patient=MRN" in question
    assert inspected(clinic(subject=lambda n: n // 2, MRN=lambda n: 100 + n // 2))["problems"] == []


def test_lesion_ids_that_repeat_across_patients_are_different_lesions(clinic, inspected):
    # Each id has one label, so only the patients show how they are numbered.
    folder = clinic(patient=lambda n: f"P{n // 2}" if n > 1 else "", lesion=lambda n: 1 + n // 12)
    found = inspected(folder)
    assert (found["lesions"], found["groups"], found["ungrouped"]) == (13, 13, 2)
    truth = require_labels(own_listing(read_table(folder / "t.csv"), "t.csv")).rows
    assert truth["group"].tolist()[:5] == ["", "", "patient P1", "patient P1", "patient P2"]


def test_patients_from_a_table_of_lesions_and_ages_from_one_of_patients(clinic):
    tables = {
        "a_patients.csv": "patient,age,diagnosis\n" + "".join(f"P{n},{30 + n},eczema\n" for n in range(6)),
        "lesions.csv": "lesion,patient\n" + "".join(f"L{n},P{n // 2}\n" for n in range(12)),
    }
    catalog = read_catalog(clinic(tables, lesion=lambda n: f"L{n // 2}"))
    assert (catalog.rows["group"].nunique(), catalog.patients, catalog.classes) == (6, 6, ("a", "b"))
    assert catalog.metadata.loc["c23", "age"] == 35


def test_folders_that_are_named_for_patients_and_lesions(with_images):
    names = ["x/patient_01/lesion 1/a", "x/patient_01/lesion 1/b", "y/Patient 1/lesion 1/c", "y/patient_2/d"]
    catalog = read_catalog(with_images([f"{name}.jpg" for name in names]))
    assert (catalog.rows["group"].tolist(), catalog.rows["lesion"].nunique()) == (list("aaad"), 3)
    assert (catalog.patients, catalog.ungrouped) == (2, frozenset())


def test_labels_by_patient_for_a_folder_each(with_images):
    folder = with_images(["P1/a.jpg", "P1/b.jpg", "P2/a.jpg"], {"t.csv": "patient,label\nP1,x\nP2,y\n"})
    rows = read_catalog(folder).rows
    assert rows[["image", "label"]].to_numpy().tolist() == [["P1/a", "x"], ["P2/a", "y"], ["b", "x"]]
    assert rows["group"].nunique() == 2


@pytest.mark.parametrize(
    "copies",
    [
        ["{}_jpg.rf.0a1b2c3d", "{}_jpg.rf.9f8e7d6c"],
        ["{}", "{}_aug1", "{}_aug_02"],
        ["{}", "aug_3_{}", "augmented_{}"],
        ["{}", "{} - Copy", "{} - Copy (2)", "{} copy 3", "Copy of {}", "{} (1)"],
        ["{}_rot90", "{}_hflip_rot180", "{}-flipped"],
        ["{}", "x_original_{}.jpg_0f8fad5b-d9cb-469f-a165-70867728950e"],
    ],
)
def test_copies_are_grouped_by_their_names(with_images, copies):
    names = [f"{label}/{copy.format(f'IMG_{n}')}.jpg" for label in "xy" for n in (1, 2) for copy in copies]
    catalog = read_catalog(with_images(names))
    assert catalog.rows.groupby("group").size().tolist() == [len(copies)] * 4


def test_names_that_are_only_alike_are_not_copies(with_images):
    names = ["x/x.jpg", "x/x (1).jpg", "x/x (2).jpg", "y/IMG_1.jpg", "y/IMG_1_2.jpg", "y/IMG_1_august.jpg"]
    assert read_catalog(with_images(names)).rows["group"].is_unique


def test_copies_on_both_sides_of_a_given_split_are_refused(with_images, inspected):
    folder = with_images(["train/x/a_jpg.rf.01.jpg", "test/x/a_jpg.rf.02.jpg", "train/y/b.jpg"])
    assert "shares copies of one photograph between parts" in inspected(folder)["problems"][0]


def test_merged_cells_group_their_rows(with_images):
    folder, book = with_images([f"c{n}.jpg" for n in range(6)]), openpyxl.Workbook()
    for row in [["patient", "image", "label"], *([f"P{n // 3}", f"c{n}", "ab"[n % 2]] for n in range(6))]:
        book.active.append(row)
    for cells in ("A2:A4", "A5:A7"):
        book.active.merge_cells(cells)
    book.save(folder / "t.xlsx")
    assert read_catalog(folder).rows["group"].tolist() == ["c0"] * 3 + ["c3"] * 3


@pytest.mark.parametrize("role", ["patient", "lesion"])
@pytest.mark.parametrize("ditto", ["", '"', "same"])
def test_an_id_that_is_written_once_for_several_rows_is_a_question(clinic, inspected, role, ditto):
    folder = clinic(**{role: lambda n: ditto if n % 3 else f"N{n + 1}"})
    [question] = inspected(folder)["problems"]
    assert f"line 3: {role} is written once" in question
    answered = inspected(folder, **{f"columns__{role}": role})
    assert (answered["problems"], answered["leak"], question in answered["notes"]) == ([], None, True)


@pytest.mark.parametrize(
    "columns",
    [
        dict(patient=lambda n: f"P{n}" if n % 3 == 1 else ""),
        dict(patient=lambda n: "" if n % 3 == 2 else f"P{n // 3}"),
        dict(patient=lambda n: "" if n % 3 else f"P{n}", sex=lambda n: "fm"[n % 2]),
        dict(lesion=lambda n: "" if n % 3 else f"L{n}", label=lambda n: "ab"[n % 2]),
        dict(lesion=lambda n: "" if n % 3 else f"L{n}", patient=lambda n: n // 3),
    ],
)
def test_other_blanks_raise_no_question(clinic, inspected, columns):
    assert inspected(clinic(**columns))["problems"] == []


def test_a_patient_is_one_however_the_id_is_typed(with_images):
    ids = ["P-07", "p7", "P 7", "P70", "1-12", "11-2"]
    table = "image,label,patient\n" + "".join(f"{n},x,{own}\n" for n, own in zip("abcdef", ids, strict=True))
    catalog = read_catalog(with_images([f"{n}.jpg" for n in "abcdef"], {"t.csv": table}))
    assert (catalog.rows["group"].tolist(), catalog.patients) == (list("aaadef"), 4)


@pytest.mark.parametrize(
    ("path", "patients"),
    [("patient{}_img{}", 8), ("PAT_{}_3_{}", 8), ("P{:03}/{}", 8), ("P{}0{}", None), ("patch{}_{}", None)],
)
def test_paths_that_name_patients(with_images, path, patients):
    catalog = read_catalog(with_images([f"{'xy'[n // 8]}/{path.format(n // 2, n)}.jpg" for n in range(16)]))
    assert (catalog.patients, catalog.rows["group"].nunique()) == (patients, patients or 16)
