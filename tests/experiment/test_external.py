"""A finished model at another site."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import jaxlesion
from jaxlesion.data.intake.files import find_images
from jaxlesion.main import main
from tests.runs import flags_for, metrics, split

QUICK = flags_for("report.enabled=False", "evaluate.resamples=50")
MAP = "data.class_map=MEL|BCC|AKIEC=malignant; *=benign"


@pytest.fixture(scope="module")
def table(site):
    return pd.read_csv(site / "labels.csv", index_col="image_id")


@pytest.fixture(scope="module")
def predicted(finished, site, tmp_path_factory):
    output = tmp_path_factory.mktemp("predicted") / "all.csv"
    assert main(["predict", f"--model={finished}", str(site), f"--output={output}"]) == 0
    return pd.read_csv(output, index_col="image")


def evaluate(model, folder, output, *flags):
    return main(["evaluate", f"--model={model}", str(folder), f"--output={output}", *QUICK, *flags])


def test_evaluate_agrees_with_predict_and_score(finished, site, table, predicted, tmp_path, capsys):
    assert evaluate(finished, site, tmp_path / "out") == 0
    new = table[~table["seen"]]
    assert set(pd.read_csv(tmp_path / "out/cases.csv")["image"]) == set(new.index)
    assert list(split(tmp_path / "out")["cohort"]["left_out"].values()) == [table["seen"].sum()]
    new[["dx", "lesion_id", "patient"]].to_csv(tmp_path / "truth.csv")
    predicted.loc[new.index].to_csv(tmp_path / "new.csv")
    capsys.readouterr()
    files = [str(tmp_path / name) for name in ("truth.csv", "new.csv")]
    assert main(["score", *files, "--decision=balanced_class", "--json"]) == 0
    scored, found = json.loads(capsys.readouterr().out), metrics(tmp_path / "out")
    for name in ("balanced_accuracy", "accuracy", "macro_auc"):
        assert found[name] == pytest.approx(scored[name])


def test_a_class_map_adds_probabilities_and_models_are_paired(
    finished, tuned, site, table, predicted, tmp_path
):
    columns = flags_for(MAP, "evaluate.subgroups=camera", "evaluate.readers=Clinician")
    assert evaluate(finished, site, tmp_path, f"--model={tuned}", *columns) == 0
    found, new = split(tmp_path), table[~table["seen"]]
    risk = predicted.loc[new.index, ["p_MEL", "p_BCC", "p_AKIEC"]].sum(axis=1)
    truth = new["dx"].isin(["mel", "bcc", "akiec"])
    assert metrics(tmp_path)["macro_auc"] == pytest.approx(roc_auc_score(truth, risk))
    patients = risk.groupby([new["patient"], new["lesion_id"]]).mean().groupby(level=0).max()
    assert found["positive"]["units"]["patient"]["auc"]["value"] == pytest.approx(
        roc_auc_score(truth.groupby(new["patient"]).any(), patients)
    )
    assert "threshold" not in found["confidence"]
    final, other = (found["methods"][name] for name in ("final", str(tuned)))
    assert other["difference"]["macro_auc"] == pytest.approx(other["macro_auc"] - final["macro_auc"])
    cameras = {row["value"]: row["images"] for row in found["subgroups"] if row["by"] == "camera"}
    assert cameras == new["Camera"].value_counts().to_dict()
    said, reader = new["clinician"].dropna(), found["readers"]["Clinician"]["reader"]
    right = said.isin(["mel", "bcc", "akiec"]) == truth[said.index]
    assert (reader["images"], reader["accuracy"]) == (len(said), pytest.approx(right.mean()))


def test_classes_that_the_model_lacks_are_shown_and_not_scored(finished, site, table, tmp_path, capsys):
    folder = shutil.copytree(site, tmp_path / "site")
    table.replace({"dx": {"bcc": "scar", "mel": "Melanoma"}}).to_csv(folder / "labels.csv")
    assert evaluate(finished, folder, tmp_path / "out", "--config.report.enabled") == 0
    for words in ("external validation", "Called BCC", "most confident mistakes", "which was not changed"):
        assert words in (tmp_path / "out/report.html").read_text()
    found, counts = split(tmp_path / "out"), table[~table["seen"]]["dx"].value_counts()
    assert sum(found["unknown_classes"]["scar"]["called"].values()) == (table["dx"] == "bcc").sum()
    classes = found["methods"]["final"]["per_class"]
    assert (classes["MEL"]["images"], classes["BCC"]["images"]) == (counts["mel"], 0)
    assert "Classes that the model lacks" in capsys.readouterr().out

    table.assign(dx=np.where(table["dx"] == "mel", "bad", "good")).to_csv(folder / "labels.csv")
    assert evaluate(finished, folder, tmp_path / "other") == 2
    assert "class_map" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("flag", "message"),
    [("train.epochs=3", "setting of a run"), ("evaluate.subgroups=skin", "names the column 'skin'")],
)
def test_settings_that_cannot_be_followed_are_refused(finished, site, tmp_path, capsys, flag, message):
    assert evaluate(finished, site, tmp_path, *flags_for(flag)) == 2
    assert message in capsys.readouterr().err


def test_results_go_neither_among_the_data_nor_into_a_workdir(workdir, site):
    before = (workdir / "metrics.json").read_bytes()
    assert evaluate(workdir, site, site / "out") == evaluate(workdir, site, workdir, "--force") == 2
    assert ((site / "out").exists(), (workdir / "metrics.json").read_bytes()) == (False, before)


def test_calibrate_fits_the_site_and_is_never_judged_on_it(
    finished, site, table, predicted, tmp_path, capsys
):
    command = ["calibrate", f"--model={finished}", str(site), f"--output={tmp_path / 'model'}"]
    assert (
        main([*command, *flags_for("confidence.positive=MEL,BCC,AKIEC", "confidence.sensitivity=0.8")]) == 0
    )
    model, new = jaxlesion.load(tmp_path / "model"), table[~table["seen"]]
    result = model.predict([site / f"{image}.jpg" for image in new.index])
    truth = pd.Index(model.classes).get_indexer(new["dx"].str.upper())
    before = predicted.loc[new.index, [f"p_{name}" for name in model.classes]].to_numpy()
    losses = [-np.log(own[np.arange(len(truth)), truth]).mean() for own in (result.probabilities, before)]
    assert losses[0] < losses[1]
    assert model.posterior.prevalence == pytest.approx(np.bincount(truth) / len(truth), abs=0.01)
    assert model.positive == "MEL or BCC or AKIEC"
    assert result.over_threshold[new["dx"].isin(["mel", "bcc", "akiec"])].mean() >= 0.8
    assert evaluate(tmp_path / "model", site, tmp_path / "out") == 2
    assert "was fitted on all" in capsys.readouterr().err
    assert main(command) == 2


@pytest.mark.parametrize("by", ["lesion", "patient", "folder"])
def test_predict_by(finished, site, table, predicted, tmp_path, by):
    ids = [] if by == "folder" else [f"--metadata={site / 'labels.csv'}"]
    assert (
        main(
            [
                "predict",
                f"--model={finished}",
                str(site),
                f"--by={by}",
                *ids,
                f"--output={tmp_path / 'by.csv'}",
            ]
        )
        == 0
    )
    found, risk = pd.read_csv(tmp_path / "by.csv", index_col=by), predicted["p_MEL"]
    lesions = risk.groupby([table["patient"], table["lesion_id"].str.upper()]).mean()
    wanted = {
        "lesion": lesions.droplevel(0),
        "patient": lesions.groupby(level=0).max(),
        "folder": {str(site): risk.mean()},
    }
    assert found["p_MEL"].to_dict() == pytest.approx(dict(wanted[by]))
    assert found["images"].sum() == len(table)
    assert list(found["class"]) == [name[2:] for name in found.filter(like="p_").idxmax(axis=1)]


def test_embed_and_explain(finished, site, tmp_path):
    model, files = jaxlesion.load(finished), sorted(site.glob("*.jpg"))[:3]
    flags = [f"--model={finished}", *map(str, files)]
    assert main(["embed", *flags, f"--output={tmp_path / 'f.npz'}"]) == 0
    stored, pixels = np.load(tmp_path / "f.npz"), np.stack([model.decode(file)[model.size] for file in files])
    wanted = [
        own.backbone.features(model.folds[0].weights.members[name], pixels)
        for name, own in model.members.items()
    ]
    assert list(stored["image"]) == [file.stem for file in files]
    np.testing.assert_allclose(stored["features"], np.hstack(wanted), atol=1e-4)
    np.testing.assert_array_equal(model.embed(files), stored["features"])

    assert main(["explain", *flags, f"--output={tmp_path}"]) == 0
    assert Image.open(tmp_path / f"{files[0].stem}_heat_map.png").size == Image.open(files[0]).size
    maps = model.explain(files)
    assert maps.shape == (3, model.size, model.size)
    assert 0 <= maps.min() < maps.max() <= 1
    shutil.copy(files[0], tmp_path)
    assert len(find_images([tmp_path])) == 1
