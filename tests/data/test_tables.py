import io
import tracemalloc

import openpyxl
import pandas as pd
import pytest

from jaxlesion.data.intake.tables import read_table
from jaxlesion.errors import InputError

CLEAN = {"image": ["a", "b"], "mel": ["1.0", "0.25"], "site": ["head, neck", ""]}


@pytest.mark.parametrize(
    ("text", "lines"),
    [
        ('image,mel,site\na,1.0,"head, neck"\nb,0.25,\n', [2, 3]),
        ('\ufeffImage,MEL,Site\r\na,1.0,"head, neck"\r\nb,0.25', [2, 3]),
        ("image;mel;site\ra;1,0;head, neck\rb;0,25;\r", [2, 3]),
        ("sep=;\nimage;mel;site;;\na;1,0;head, neck;;\nb;0,25;;;\n", [3, 4]),
        ("image\tmel\tsite\na\t1.0\thead, neck\nb\t0.25\t\n", [2, 3]),
        (' image , mel , site \n\n a , "1,0", "head, neck"\n,,\nb ,0.25\u00a0,\n\n', [3, 5]),
        ('Clinic,2024,export,final\n\nimage,mel,site\na,1.0,"head, neck"\nb,0.25,\n', [4, 5]),
        (',image,mel,site\n0,a,1.0,"head, neck"\n,image,mel,site\n1,b,0.25,\n', [2, 4]),
    ],
)
def test_saved_forms_give_the_clean_table(lay_out, text, lines):
    table = read_table(lay_out({"t.csv": text}) / "t.csv")
    assert table.to_dict("list") == CLEAN
    assert list(table.index) == lines


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_unicode_text_from_a_spreadsheet(lay_out, encoding):
    content = ("\ufeff" * (encoding != "utf-16") + "image\tlabel\r\na\tNävus\r\n").encode(encoding)
    assert read_table(lay_out({"t.txt": content}) / "t.txt").to_dict("list") == dict(
        image=["a"], label=["Nävus"]
    )


def test_records_keep_their_ids_and_blanks(lay_out):
    lines = (
        '{"file_name": "007", "label": 1, "age": 45}\n\n{"file_name": "8", "label": 0, "date": "2020-01"}\n'
    )
    expected = dict(file_name=["007", "8"], label=["1", "0"], age=["45", ""], date=["", "2020-01"])
    typed = pd.DataFrame(expected).assign(label=[1, 0], age=pd.array([45, None]))
    folder = lay_out({"t.jsonl": lines, "t.parquet": typed.to_parquet(), "bad.jsonl": "{"})
    assert read_table(folder / "t.jsonl").to_dict("list") == expected
    assert read_table(folder / "t.parquet").to_dict("list") == expected
    with pytest.raises(InputError, match="does not hold one record"):
        read_table(folder / "bad.jsonl")


def test_a_merged_cell_fills_its_rows_wherever_the_table_stands(lay_out):
    book, content = openpyxl.Workbook(), io.BytesIO()
    rows = [["Cases"], ["patient", "image"], [17, "a"], [None, "b"], [None, "c"], ["P2", "d"], [None, 0.5]]
    for row in [[], [], *([None, None, *row] for row in rows)]:
        book.active.append(row)
    for cells in "C3:D3", "C5:C6", "C8:C20", "A1:A9":
        book.active.merge_cells(cells)
    book.save(content)
    table = read_table(lay_out({"t.xlsx": content.getvalue()}) / "t.xlsx")
    assert table["patient"].to_dict() == {5: "17", 6: "17", 7: "", 8: "P2", 9: "P2"}
    assert list(table["image"]) == ["a", "b", "c", "d", "0.5"]


@pytest.mark.parametrize("top", ["", "Truth\n\n", "Image;Label\n"])
def test_a_file_that_may_have_no_header(lay_out, top):
    table = read_table(
        lay_out({"t.csv": top + "a;benign\nb;malignant\n"}) / "t.csv", header=["image", "label"]
    )
    assert table.to_dict("list") == dict(image=["a", "b"], label=["benign", "malignant"])


def test_empty_columns_are_never_laid_out(lay_out):
    path = lay_out({"t.csv": "image,label" + "," * 100_000 + "\n" + "a,nv\n" * 2_000}) / "t.csv"
    tracemalloc.start()
    shape, (_, peak) = read_table(path).shape, tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert shape == (2_000, 2)
    assert peak < 100_000 * 2_000


def test_line_numbers_count_breaks_inside_cells(lay_out):
    table = read_table(lay_out({"t.csv": 'image,note\na,"two\nlines"\nb,NA\n'}) / "t.csv")
    assert table["note"].to_dict() == {2: "two\nlines", 4: "NA"}


def test_zip_of_one_table(lay_out, zipped):
    files = {"x/LICENSE.txt": "CC", "x/t.csv": "image\na\n", "__MACOSX/x/._t.csv": b"\0\5"}
    assert read_table(lay_out({"t.zip": zipped(files)}) / "t.zip").to_dict("list") == {"image": ["a"]}
    with pytest.raises(InputError, match="holds 2 tables"):
        read_table(lay_out({"t.zip": zipped(files | {"u.csv": "image\n"})}) / "t.zip")


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("\n\n", "is empty"),
        ("image,site\na,t\u00eate\n".encode("latin-1"), "not UTF-8"),
        ("image,mel\na,1.0\nb,0,5\n", "line 3: 3 cells under a header of 2"),
        (",".join(map(str, range(6_000))), "more than 5,000 columns"),
        (",".join(map(str, range(4_000))) + "\n1" * 8_000, "more than 30 million cells"),
        ("image,dx,DX\na,nv,mel\n", "two columns are named dx"),
        ('image,dx,site\na,nv,"back\nb,mel,face\nc,nv,back\n', "line 2: a quote is left open"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_tables_name_the_cause(lay_out, content, message):
    with pytest.raises(InputError, match=message):
        read_table(lay_out({"t.csv": content}) / "t.csv")


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "t.csv")
