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
        ("image,dx,DX\na,nv,mel\n", "two columns are named dx"),
        ('image,dx,site\na,nv,"back\nb,mel,face\nc,nv,back\n', "line 2: a quote is left open"),
    ],
)
def test_bad_tables_name_the_cause(lay_out, content, message):
    with pytest.raises(InputError, match=message):
        read_table(lay_out({"t.csv": content}) / "t.csv")


def test_missing_file(tmp_path):
    with pytest.raises(InputError, match="does not exist"):
        read_table(tmp_path / "t.csv")
