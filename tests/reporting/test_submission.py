import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from jaxlesion.data.intake.ids import Index
from jaxlesion.errors import InputError
from jaxlesion.evaluation.metrics import UNDECIDED
from jaxlesion.reporting import predictions
from jaxlesion.reporting.submission import write_csv, write_submission

CLASSES = ["MEL", "NV"]


def read_predictions(path, classes):
    return predictions.read_predictions(path, classes, Index({}))


def read(tmp_path, text):
    (tmp_path / "p.csv").write_text(text)
    return read_predictions(tmp_path / "p.csv", CLASSES)


def test_a_submission_has_a_float_in_every_cell(tmp_path):
    path = tmp_path / "new" / "final.csv"
    write_submission(path, ["a", "007"], np.array([[1, 0], [0, 1]]), CLASSES, ["NV", "MEL", "UNK"])
    assert path.read_bytes() == b"image,NV,MEL,UNK\na,0.0,1.0,0.0\n007,1.0,0.0,0.0\n"
    assert list(path.parent.iterdir()) == [path]


@given(st.sampled_from([32, 64]).flatmap(lambda n: arrays(f"float{n}", 4, elements=st.floats(0, 1, width=n))))
def test_scores_come_back_to_the_last_bit(tmp_path_factory, column):
    path = tmp_path_factory.getbasetemp() / "bits.csv"
    scores = np.stack([column, np.nextafter(column, column.dtype.type(1))], -1)
    write_submission(path, list("abcd"), scores, CLASSES, CLASSES)
    np.testing.assert_array_equal(read_predictions(path, CLASSES).scores.astype(scores.dtype), scores)


@pytest.mark.parametrize(("scores", "columns"), [([[np.nan, 1]], CLASSES), ([[0, 1]], ["MEL"])])
def test_a_faulty_submission_leaves_the_old_file(tmp_path, scores, columns):
    (tmp_path / "p.csv").write_text("old")
    with pytest.raises(ValueError, match=r"finite|no column for NV"):
        write_submission(tmp_path / "p.csv", ["a"], np.array(scores), CLASSES, columns)
    assert (tmp_path / "p.csv").read_text() == "old"


def test_formulas_are_written_as_text_and_numbers_as_numbers(tmp_path):
    table = pd.DataFrame({"image": ["=1+1", "a-b"], "@x": [-1.5, 2.0], "class": pd.Categorical(["+", "b"])})
    write_csv(tmp_path / "t.csv", table)
    assert (tmp_path / "t.csv").read_text() == "image,'@x,class\n'=1+1,-1.5,'+\na-b,2.0,b\n"
    assert table["image"][0] == "=1+1"


def test_guarded_names_are_read_back_as_they_were(tmp_path):
    images, classes = ["=1+1", "'=1+1", "'plain", "-3", 'a,"b'], ["+ve", "-ve"]
    write_submission(tmp_path / "p.csv", images, np.ones((5, 2)), classes, classes)
    assert list(read_predictions(tmp_path / "p.csv", classes).lines) == images


def test_classes_are_found_by_name_and_unknown_ones_compete(tmp_path):
    found = read(tmp_path, "nv,Image,UNK,Mel,note\n.1,a.jpg,0,90%,x\n.1,b,.7,.2,\n.5,c,0,.5,\n")
    assert found.lines == {"a": 2, "b": 3, "c": 4}
    assert (found.classes, found.ignored) == (("MEL", "NV", "UNK"), ("note",))
    assert found.scores[0].tolist() == [0.9, 0.1, 0]
    assert found.decisions.tolist() == [0, 2, UNDECIDED]


def test_the_class_column_of_predict_is_the_decision(tmp_path):
    found = read(tmp_path, "image,class,p_MEL,p_NV,shifts\na,mel,0.3,0.7,16\n")
    assert (found.decisions.tolist(), found.scores.tolist(), found.ignored) == ([0], [[0.3, 0.7]], ())


def test_a_class_column_beside_isic_scores_is_not_taken_for_the_decision(tmp_path):
    found = read(tmp_path, "image,class,MEL,NV\na,MEL,0.3,0.7\n")
    assert (found.decisions.tolist(), found.ignored) == ([1], ("class",))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("image,MEL,NV\na,1,0\na.jpg,0,1\n", "line 3: a was already predicted on line 2"),
        ("image,MEL,NV\n,1,0\n", "line 2: the image id is blank"),
        ("image,MEL,NV\na,1,0\nb,0,nan\n", "line 3: the score for NV is 'nan'"),
        ("image,MEL,NV\na,inf,0\n", "line 2: the score for MEL is 'inf'"),
        ("image,MEL,NV\na,high,\n", r"line 2: the score for MEL is 'high' \(2 cells"),
        ("image,BCC\na,1\n", "no column for MEL, NV"),
        ("image,class,p_MEL,p_NV\na,BCC,1,0\n", "line 2: the class is 'BCC'"),
        ("snap,MEL,NV\na,1,0\n", "no image column"),
        ("image,MEL,NV\n", "no predictions"),
    ],
)
def test_a_faulty_file_is_named_with_its_line(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"p\.csv.*{message}"):
        read(tmp_path, text)
