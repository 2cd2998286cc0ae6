import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

from jaxlesion.commands.score import score
from jaxlesion.data.published import CLASSES_2018
from jaxlesion.errors import InputError
from jaxlesion.reporting.submission import write_csv, write_submission

TRUTH = "image,MEL,NV\na,1.0,0.0\nb,1.0,0.0\nc,0.0,1.0\nd,0.0,1.0\n"
GUESS = "image,MEL,NV\na,0.9,0.1\nb,0.4,0.6\nc,0.2,0.8\nd,0.1,0.9\n"


def splits(*tests):
    rows = [
        f"{image},L{image},{label},{fold},{'test' if image in test else 'train'}\n"
        for fold, test in enumerate(tests)
        for image, label in dict(a="MEL", b="MEL", c="NV", d="NV", e="MEL", f="NV").items()
    ]
    return "image,lesion,label,fold,part\n" + "".join(rows)


def only(images, text=GUESS):
    header, *rows = text.splitlines(keepends=True)
    return header + "".join(row for row in rows if row[0] in images)


@pytest.fixture
def run(tmp_path, capsys):
    """Scores files, given as paths or as their text."""

    def scored(truth=TRUTH, predictions=GUESS, as_json=True, **options):
        files = dict(truth=truth, predictions=predictions, **options)
        for name, text in files.items():
            if isinstance(text, str) and name != "decision":
                files[name] = tmp_path / f"{name}.csv"
                files[name].write_text(text)
        assert score(**files, as_json=as_json) == 0
        printed = capsys.readouterr().out
        return json.loads(printed) if as_json else printed

    return scored


def test_shuffled_and_weighted_files_score_as_in_scikit_learn(run):
    generator = np.random.default_rng(0)
    classes, images = ["MEL", "NV", "BCC"], [f"ISIC_{number:07}" for number in range(60)]
    labels, scores = generator.integers(3, size=60), generator.dirichlet(np.ones(3), 60)
    weights = generator.integers(3, size=60) / 2
    truth = pd.DataFrame(np.eye(3)[labels], images, classes).assign(score_weight=weights)
    guess = pd.DataFrame(scores, images, classes).iloc[::-1, ::-1].rename(columns=str.lower)
    result = run(truth.to_csv(index_label="image"), guess.to_csv(index_label="image"))
    given, options = (labels, scores.argmax(1)), dict(sample_weight=weights)
    expected = {
        "accuracy": metrics.accuracy_score(*given, **options),
        "balanced_accuracy": metrics.balanced_accuracy_score(*given, **options),
        "macro_f1": metrics.f1_score(*given, average="macro", **options),
        "macro_auc": metrics.roc_auc_score(labels, scores, multi_class="ovr", **options),
    }
    assert {name: result[name] for name in expected} == pytest.approx(expected)


@pytest.mark.parametrize("row", ["", "ISIC_0035068,0.0,1.0\n"])
def test_the_image_that_isic_withdrew_has_no_weight(run, row):
    result = run(TRUTH + "ISIC_0035068,1.0,0.0\n", GUESS + row)
    assert (result["balanced_accuracy"], result["images"]) == (0.75, 4)


def test_a_subset_of_a_metadata_table_is_scored_and_the_rest_counted(run):
    truth = "lesion_id,image_id,dx\nx,a,mel\nx,b,mel\ny,c,nv\nz,d,nv\nu,e,df\nv,f,nv\n"
    guess = pd.DataFrame(np.eye(7)[[0, 1, 1]], list("abc"), CLASSES_2018)
    result = run(truth, guess.to_csv(index_label="image"))
    assert (result["images"], result["without_prediction"], result["balanced_accuracy"]) == (3, 3, 0.75)
    assert (result["lesions"], result["lesions_from"]) == (2, "truth")


def test_groups_replace_lone_images(run):
    alone, grouped = run(), run(groups="image,lesion_id\na,x\nb,x\nc,\nd,\n")
    assert (alone["lesions_from"], grouped["lesions_from"]) == ("images", "groups")
    assert grouped["intervals"]["accuracy"][0] < alone["intervals"]["accuracy"][0]
    assert grouped["lesions"] == 3


@pytest.mark.parametrize(
    ("tests", "predicted", "scored"),
    [(["bc"], "abcd", 2), (["ac", "bd"], "bd", 2), (["ac", "bd"], "abcd", 4), (["ac", "ad"], "ad", 2)],
)
def test_against_splits_only_whole_test_parts_are_scored(run, tests, predicted, scored):
    result = run(splits(*tests), only(predicted))
    assert result["images"] == scored
    assert any("not test images: 2" in note for note in result["notes"]) == (len(predicted) > scored)


def test_our_own_files_match_up_with_names_like_formulas(run, tmp_path):
    images, classes = ["=a", "-b"], ["+VE", "-VE"]
    table = pd.DataFrame(dict(image=images, lesion=["@x", "@y"], label=classes, fold=0, part="test"))
    write_csv(tmp_path / "splits.csv", table)
    write_submission(tmp_path / "final.csv", images, np.eye(2), classes, [*classes, "UNK"])
    result = run(tmp_path / "splits.csv", tmp_path / "final.csv", groups=tmp_path / "splits.csv")
    assert (result["accuracy"], result["macro_f1"], result["classes"]) == (1, 1, [*classes, "UNK"])


def test_the_difference_is_paired_across_formats(run):
    other = "image,class,p_NV,p_UNK,p_MEL\nd,NV,1,0,0\nc,UNK,1,0,0\nb,NV,0,0,1\na,MEL,0,0,1\n"
    difference = run(against=other)["difference"]
    assert (difference["balanced_accuracy"], difference["macro_auc"]) == (0.25, 0)
    assert [difference["per_class"][name]["sensitivity"] for name in ("MEL", "NV")] == [0, 0.5]


@pytest.mark.parametrize(
    ("labels", "column"),
    [
        ("1100", "target"),
        (["malignant"] * 2 + ["benign"] * 2, "TARGET"),
        (["wart"] * 2 + ["mole"] * 2, "p_wart"),
    ],
)
def test_one_column_scores_the_positive_of_two_classes(run, labels, column):
    truth = "image_name,target\n" + "".join(f"{i},{label}\n" for i, label in zip("abcd", labels, strict=True))
    result = run(truth, f"image_name,{column}\na,0.9\nb,3e-30\nc,2e-30\nd,1e-30\n")
    assert (result["macro_auc"], result["accuracy"], result["decision"]) == (1, 0.75, "above 0.5")
    assert result["per_class"][labels[0]]["sensitivity"] == 0.5


def with_columns(text, **columns):
    return pd.read_csv(io.StringIO(text)).assign(**columns).to_csv(index=False)


@pytest.mark.parametrize("scale", [1, 0.5])
@pytest.mark.parametrize("extra", [dict(fold=[0, 0, 1, 1]), dict(age=[50, 60, 7, 8], note=list("wxyz"))])
def test_other_columns_are_named_and_do_not_compete(run, scale, extra):
    result = run(
        predictions=with_columns(GUESS, MEL=lambda t: t.MEL * scale, NV=lambda t: t.NV * scale, **extra)
    )
    assert (result["classes"], result["accuracy"]) == (["MEL", "NV"], 0.75)
    assert f"columns not read: {', '.join(extra)}." in result["notes"][-1]


def test_a_further_column_is_a_class_if_the_scores_need_it_to_add_up(run):
    assert run(predictions=with_columns(GUESS, confidence=[0.95, 0.7, 0.9, 0.99]))["accuracy"] == 0.75
    short = GUESS.replace("0.9,0.1", "0.2,0.1")
    result = run(predictions=with_columns(short, wart=[0.7, 0, 0, 0], fold=[0, 1, 0, 1]))
    assert (result["classes"], result["accuracy"]) == (["MEL", "NV", "WART"], 0.5)
    with pytest.raises(InputError, match="is wart the score of a class"):
        run(predictions=with_columns(short, wart=[0.5, 0, 0, 0]))


def test_lesions_that_are_numbered_within_patients_stay_apart(run):
    truth, patients, lesions = "image,label\na,MEL\nb,MEL\nc,NV\nd,NV\n", list("pqrs"), [1, 1, 1, 1]
    for files in (
        dict(truth=with_columns(truth, patient=patients, lesion=lesions)),
        dict(truth=truth, groups=with_columns(truth, patient=patients, lesion=lesions)),
        dict(truth=with_columns(truth, patient=patients), groups=with_columns(truth, lesion=lesions)),
    ):
        result = run(**files)
        assert (result["lesions"], result["intervals"]) == (4, run()["intervals"])
    notes = run(with_columns(truth, lesion=lesions, Chart=patients))["notes"]
    assert "Lesion 1 has several labels" in notes[1]
    assert notes[2].endswith("truth.csv, columns not read: Chart.")


def test_files_without_a_header(run):
    truth, guess = (
        "".join(f"ISIC_{n},{v}\n" for n, v in enumerate(own)) for own in ("0101", [0.1, 0.9, 0.6, 0.7])
    )
    result = run(truth, guess)
    assert (result["images"], result["accuracy"], result["macro_auc"]) == (4, 0.75, 1)


def test_classes_match_however_their_words_are_joined(run):
    truth = "image,label\na,blue nevus\nb,wart\n"
    result = run(truth, "Image,Class,P Wart,P Blue_Nevus\na,blue\xa0nevus,0.6,0.4\nb,Wart,0.9,0.1\n")
    assert (result["decision"], result["accuracy"], result["macro_auc"]) == ("class", 1, 1)


def test_either_decision_of_predict_is_scored_with_one_auc(run):
    table = with_columns(GUESS.replace("MEL,NV", "p_MEL,p_NV"), **{"class": ["MEL", "NV", "NV", "NV"]})
    table = with_columns(table, balanced_class=["MEL", "MEL", "NV", "NV"])
    results = [run(predictions=table), run(predictions=table, decision="balanced_class")]
    assert [(r["decision"], r["accuracy"], r["macro_auc"]) for r in results] == [
        ("class", 0.75, 1),
        ("balanced_class", 1, 1),
    ]


def test_the_terminal_gives_the_figures_and_the_notes(run, tmp_path):
    printed = run(TRUTH, GUESS.replace("0.4,0.6", "0.5,0.5"), False, against=tmp_path / "predictions.csv")
    for expected in (
        "0.750 [0.",
        "+0.000 [",
        "the largest score",
        "0 had no prediction",
        "its own lesion",
        "wrong: 1.",
    ):
        assert expected in printed


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (dict(predictions=GUESS + "z,1,0\n"), r"predictions\.csv, line 6: .* no label for 'z'"),
        (dict(predictions=only("abd")), r"missing 1 of the 4 images .*: c \(line 4\)"),
        (dict(truth=splits("abce")), r"missing 1 of the 4 test images .*: e \(line 6\)"),
        (dict(truth=splits("ac", "bd"), predictions=only("abc")), "missing 1 of the 2 test images .*: d"),
        (dict(truth=splits("ef")), "missing 2 of the 2 test images"),
        (dict(truth=splits("")), "nothing in .* to score"),
        (dict(against=only("ac")), "Only one of .* predicts b, d"),
        (dict(groups="image,lesion_id\na,x\n"), r"groups\.csv has no row for b, c, d"),
        (dict(decision="balanced_class"), "has no column balanced_class"),
        (dict(predictions="image,MEL\na,2\nb,1\nc,0\nd,0\n"), "must hold probabilities"),
        (dict(predictions="image,score,prob\na,1,1\n"), "one or both classes"),
        (dict(truth=GUESS), r"truth\.csv, line 2"),
    ],
)
def test_files_that_do_not_match_are_refused(run, files, message):
    with pytest.raises(InputError, match=message):
        run(**files)


def test_scoring_does_not_import_jax(pytestconfig):
    program = "import sys, jaxlesion.commands.score; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", program], cwd=pytestconfig.rootpath).returncode == 0
