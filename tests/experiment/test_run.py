import dataclasses
import functools
import json
import shutil

import filelock
import numpy as np
import pandas as pd
import pytest
from PIL import Image

import jaxlesion
from jaxlesion.data.generated import draw_dataset
from jaxlesion.main import main
from jaxlesion.model.members import Applied
from tests.runs import contents, forbid, metrics, scores, split


def test_the_workdir_holds_a_grouped_split_and_its_scored_test_subset(finished, capsys):
    splits = pd.read_csv(finished / "splits.csv")
    assert list(splits) == ["image", "lesion", "label", "fold", "part"]
    assert splits.groupby("lesion")["part"].nunique().max() == 1
    assert list(scores(finished)) == ["MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
    assert list(scores(finished).index) == list(splits["image"][splits["part"] == "test"])
    assert metrics(finished)["balanced_accuracy"] > 0.5
    assert (
        main(["score", str(finished / "splits.csv"), str(finished / "predictions/final.csv"), "--json"]) == 0
    )
    scored = json.loads(capsys.readouterr().out)
    for name in ("accuracy", "balanced_accuracy", "macro_f1", "macro_auc"):
        assert scored[name] == pytest.approx(metrics(finished)[name])
        interval = metrics(finished)["splits"][0]["methods"]["final"]["intervals"][name]
        assert scored["intervals"][name] == pytest.approx(interval)


def test_repeating_a_run_computes_nothing_and_changes_nothing(run, workdir, monkeypatch):
    before = contents(workdir)
    forbid(monkeypatch, "training")
    forbid(monkeypatch, "views")
    assert run() == 0
    assert contents(workdir) == before


@pytest.mark.slow
def test_other_pooling_reuses_the_members_and_the_table_but_no_stale_score(
    run, workdir, finished, monkeypatch
):
    forbid(monkeypatch, "training")
    assert run("shifting.mode=all") == 0
    direct = scores(workdir)
    assert not np.allclose(direct, scores(finished))
    assert (
        run(
            "shifting.table", "sweep.enabled", "shifting.partitions=3", "sweep.rhos=4,10", "sweep.strides=1,3"
        )
        == 0
    )
    np.testing.assert_allclose(scores(workdir, "shifted_ensemble_mean"), direct, atol=1e-6)
    np.testing.assert_allclose(scores(workdir), scores(finished), atol=1e-6)
    found = split(workdir)
    assert {"tiny", "tiny_2_shifted_mean", "unshifted_ensemble", "shifted_ensemble_median"} < set(
        found["methods"]
    )
    assert found["partitions"]["shifted_ensemble_mean"]["macro_auc"]["sd"] is not None
    assert [(c["rho"], c["stride"], c["shifts"]) for c in found["sweep"]] == [
        (4, 1, 16),
        (10, 1, 100),
        (10, 3, 4),
    ]

    forbid(monkeypatch, "views")
    assert run("shifting.table", "shifting.mode=all", "shifting.pooling=median") == 0
    pd.testing.assert_frame_equal(scores(workdir), scores(workdir, "shifted_ensemble_median"))
    (workdir / "predictions/mine.csv").write_text("kept")
    assert run("evaluate.test=False") == 0
    assert [path.name for path in workdir.glob("predictions/*")] == ["mine.csv"]
    assert not (workdir / "sweep.csv").exists()


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("train.epochs=9", "train.epochs was 8, now 9"),
        ("data.size=40", "data.size was 32, now 40"),
        ("split.seed=1", "split.seed was 0, now 1"),
        ("data.dir=nowhere", "nowhere does not exist"),
        ("train.epoch=3", "Did you mean config.train.epochs?"),
        ("train.epochs=0", "the shift ensemble needs trained members"),
        ("train.epochs=-1", "greater than or equal to 0"),
        ("train.weights=absent.pth", "There is no file absent.pth"),
        ("split.folds=50", "too small to split"),
    ],
)
def test_bad_input_gets_one_message_and_harms_nothing(run, workdir, capsys, setting, message):
    before = contents(workdir)
    assert run(setting) == 2
    assert message in capsys.readouterr().err.splitlines()[-1]
    assert contents(workdir) == before


def test_changed_images_are_never_scored_from_the_old_run(run, workdir, data, tmp_path, capsys):
    copy = shutil.copytree(data, tmp_path / "copy")
    assert run(f"data.dir={copy}") == 0
    Image.new("RGB", (48, 48)).save(min(copy.rglob("*.jpg")))
    assert run(f"data.dir={copy}") == 2
    assert "data.fingerprint is not the same" in capsys.readouterr().err


def test_bad_input_leaves_no_workdir(run, data, tmp_path, capsys):
    assert run("train.weights=imagenet") == 2
    assert "tiny has no published weights" in capsys.readouterr().err
    copy = shutil.copytree(data, tmp_path / "copy")
    image = min(copy.rglob("*.jpg"))
    image.write_bytes(b"no picture")
    assert run(f"data.dir={copy}") == 2
    assert image.name in capsys.readouterr().err
    assert not (tmp_path / "workdir").exists()


def test_a_workdir_that_is_busy_foreign_or_newer_is_refused(run, workdir, capsys):
    with filelock.FileLock(workdir / ".lock"):
        assert run() == 2
    assert "Another run" in capsys.readouterr().err
    (workdir / "workdir.json").write_text('{"format": 99}')
    assert run() == 2
    assert "format 99" in capsys.readouterr().err
    (workdir / "workdir.json").unlink()
    assert run() == 2
    assert "would be overwritten" in capsys.readouterr().err


@pytest.mark.slow
def test_test_images_reach_nothing_fitted(run, finished, data, tmp_path):
    copy = shutil.copytree(data, tmp_path / "copy")
    splits = pd.read_csv(finished / "splits.csv", index_col="image")
    for path in copy.rglob("*.jpg"):
        if splits["part"][path.stem] == "test":
            Image.fromarray(255 - np.array(Image.open(path))).save(path)
    assert run(f"data.dir={copy}") == 0
    assert not np.allclose(scores(tmp_path / "workdir"), scores(finished))
    assert (tmp_path / "workdir/model.safetensors").read_bytes() == (
        finished / "model.safetensors"
    ).read_bytes()


@pytest.mark.slow
def test_several_splits_have_their_own_predictions_and_one_averaged_model(run, data, tmp_path):
    assert (
        run(
            "split.folds=2",
            "split.shares=0.6,0.2,0,0.2",
            "members=tiny",
            "train.epochs=2",
            "report.enabled",
            "report.images=False",
            *(
                "augment.control",
                "shifting.table",
                "shifting.rho=4",
                "shifting.partitions=2",
                "evaluate.resamples=50",
            ),
        )
        == 0
    )
    workdir = tmp_path / "workdir"
    tested = [image for fold in (0, 1) for image in scores(workdir, f"fold{fold}/final").index]
    assert sorted(tested) == sorted(path.stem for path in data.rglob("*.jpg"))
    each = [own["methods"]["final"]["accuracy"] for own in metrics(workdir)["splits"]]
    assert metrics(workdir)["accuracy"] == pytest.approx(np.mean(each))
    both, pixels = jaxlesion.load(workdir), np.random.RandomState(0).randint(0, 256, (3, 32, 32, 3), np.uint8)
    models = [both, *(dataclasses.replace(both, folds=(fold,)) for fold in both.folds)]
    averaged, *apart = (
        m.outputs(functools.partial(Applied, m, {32: pixels})).scores
        for m in (own.using("all") for own in models)
    )
    np.testing.assert_allclose(averaged, np.mean(apart, 0), atol=1e-6)
    assert "no calibration rows" in both.caveat
    assert [len(names) for names in both.predict(pixels).sets] == [7] * 3
    assert {"summary.csv", "by-split.svg", "fold0", "fold1"} < {p.name for p in workdir.glob("report/*")}

    splits = [own["methods"] for own in metrics(workdir)["splits"]]
    paper = pd.read_csv(workdir / "report/shifts-and-ensembles.csv", index_col=[0, 1, 2])
    assert len(paper) == 2 * 2 * 3
    for augmentation, end in (("on", ""), ("off", "_unaugmented")):
        mcc = [own[f"tiny_shifted_median{end}"]["macro_mcc"] for own in splits]
        row = paper.loc[augmentation, "median", "tiny_shifted"]
        assert [row["MCC"], row["MCC sd"]] == pytest.approx([np.mean(mcc), np.std(mcc, ddof=1)])
    assert not np.allclose(scores(workdir, "fold0/tiny"), scores(workdir, "fold0/tiny_unaugmented"))
    right = [
        sum(np.trace(own[name]["confusion"]) for own in splits)
        for name in ("unshifted_ensemble", "unshifted_ensemble_unaugmented")
    ]
    effects = pd.read_csv(workdir / "report/effects.csv", index_col="Step")
    assert effects.loc["augmentation", "Accuracy"] == pytest.approx(np.subtract(*right) / len(tested))


@pytest.mark.slow
@pytest.mark.real_data
def test_the_isic_2019_sample(run, real_data, tmp_path, capsys):
    settings = [f"data.dir={real_data / 'isic2019'}", "data.classes=MEL,NV", "members=tiny", "train.epochs=1"]
    assert run(*settings) == 2
    assert "skip_missing" in capsys.readouterr().err
    assert run(*settings, "data.skip_missing=True") == 0
    assert metrics(tmp_path / "workdir")["data"]["skipped"] == 25331 - 25
    assert list(scores(tmp_path / "workdir")) == ["MEL", "NV", "BCC", "AK", "BKL", "DF", "VASC", "SCC", "UNK"]


def test_every_file_of_a_run_has_one_auc_and_says_which_decision_it_scores(finished, capsys):
    methods = json.loads((finished / "metrics.json").read_text())["splits"][0]["methods"]
    assert methods["final"]["macro_auc"] == methods["final_for_accuracy"]["macro_auc"]
    assert methods["final"] == methods["shifted_ensemble"]
    for name, decision in (("final", "balanced_class"), ("final_for_accuracy", "class")):
        assert methods[name]["decision"] == decision
        for flags in (
            [f"{finished}/predictions/{name}.csv"],
            [f"{finished}/cases.csv", f"--decision={decision}"],
        ):
            assert main(["score", str(finished / "splits.csv"), *flags, "--json"]) == 0
            scored = json.loads(capsys.readouterr().out)
            assert scored["confusion"] == methods[name]["confusion"]
            assert scored["macro_auc"] == pytest.approx(methods[name]["macro_auc"])


@pytest.mark.slow
def test_training_on_every_image_writes_a_submission(run, data, tmp_path, capsys):
    everything = ("split.shares=1,0,0,0", "train.epochs=2", "members=tiny", "report.enabled")
    assert run(*everything, "whale.enabled") == 2
    assert run(*everything, f"submit.dir={tmp_path / 'absent'}") == 2
    assert not (tmp_path / "workdir").exists()
    assert run(*everything, f"submit.dir={data / 'images'}") == 0
    assert "There is no test part" in capsys.readouterr().out
    splits, submission = (pd.read_csv(tmp_path / f"workdir/{name}.csv") for name in ("splits", "submission"))
    assert set(splits["part"]) == {"train"}
    assert list(submission) == ["image", "MEL", "NV", "BCC", "AKIEC", "BKL", "DF", "VASC"]
    assert list(submission["image"]) == list(splits["image"])
    others = draw_dataset(tmp_path / "others", lesions=60, size=48, seed=1).rglob("*.jpg")
    assert jaxlesion.load(tmp_path / "workdir").predict(sorted(others)).unfamiliar.mean() < 0.1
    assert "balanced_accuracy" not in json.loads((tmp_path / "workdir/metrics.json").read_text())


def test_a_workdirs_own_config_repeats_its_run(workdir, monkeypatch):
    before = (workdir / "metrics.json").read_bytes()
    forbid(monkeypatch, "training", "views")
    assert main([f"--config={workdir / 'config.json'}", f"--workdir={workdir}"]) == 0
    assert (workdir / "metrics.json").read_bytes() == before
