"""A user's backbone, method, loss and Optax rule, and what follows an edit that keeps a file's length."""

import json
import shutil

import numpy as np
import pytest

import jaxlesion
from jaxlesion.main import main
from jaxlesion.model import scorer
from jaxlesion.model.parts import find_backbone
from tests.runs import (
    BACKBONE,
    HEAD,
    OWN,
    assert_predict_and_export_agree,
    contents,
    edit,
    flags_for,
    forbid,
    scores,
    split,
)

pytestmark = pytest.mark.usefixtures("plugins")
PIXELS = np.random.RandomState(0).randint(0, 256, (3, 40, 40, 3), np.uint8)
BACKBONE_EDITS = [("net.py", "1.0 * GAIN", "2.0 * GAIN"), ("scales.py", "1.0", "2.0")]
RECIPE_EDITS = [("recipe.py", "100.0", "200.0"), ("recipe.py", "clip(1.0)", "clip(2.0)")]


@pytest.fixture
def workdir(own, tmp_path):
    return shutil.copytree(own, tmp_path / "workdir")


@pytest.mark.slow
def test_the_backbone_learns_by_the_users_loss_and_every_method_is_reported(own):
    found = split(own)
    for member in ("net-attention", "tiny"):
        first, *_, last = found["training"][member]["loss"]
        assert 100 < last < first - 0.3
    for name in ("net-attention", "shifted_ensemble", "probe", "Centroids"):
        assert found["methods"][name]["balanced_accuracy"] > 0.4, name


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "flags"),
    [("shifted_ensemble", []), ("probe", ["--method=probe"]), ("Centroids", [f"--method={HEAD}"])],
)
def test_members_of_two_sizes_agree_in_run_predict_and_export(own, data, tmp_path, name, flags):
    card = assert_predict_and_export_agree(own, name, data, tmp_path, f"--backbone={BACKBONE}", *flags)
    assert {name: member["size"] for name, member in card["members"].items()} == {
        "net-attention": 40,
        "tiny": 32,
    }


@pytest.mark.slow
def test_members_of_two_sizes_agree_on_crops(run, data, tmp_path):
    assert run(*OWN, "localize.enabled", "localize.steps=100", "localize.crop") == 0
    for name, method in (("shifted_ensemble", "shifting"), ("probe", "probe")):
        flags = (f"--backbone={BACKBONE}", f"--method={method}")
        # A crop's pixel that lies between two levels may be rounded to either.
        card = assert_predict_and_export_agree(
            tmp_path / "workdir", name, data, tmp_path / name, *flags, atol=1e-3
        )
        assert sorted(card["preprocessing"]["sizes"]) == [32, 40, 64]


@pytest.mark.slow
def test_a_model_never_runs_the_code_that_it_names(own, data, capsys):
    flags = ["predict", f"--model={own}", str(min(data.rglob("*.jpg"))), "--output=out.csv"]
    assert main(flags) == 2
    assert f"--backbone={BACKBONE}" in capsys.readouterr().err
    assert main([*flags, f"--backbone={BACKBONE}", "--method=Centroids"]) == 2
    assert "--method=FILE.py:Centroids" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("change", BACKBONE_EDITS, ids=lambda change: change[0])
def test_an_edited_backbone_opens_no_model_and_is_served_no_stale_program(own, change):
    model = jaxlesion.load(own, backbones=[BACKBONE])
    variables = model.folds[0].weights.members["net-attention"]
    before = scorer.features(model.members["net-attention"].backbone, variables, PIXELS)
    edit(*change)
    with pytest.raises(jaxlesion.InputError, match="Restore its source"):
        jaxlesion.load(own, backbones=[BACKBONE])
    after = scorer.features(find_backbone(BACKBONE).sized(40), variables, PIXELS)
    assert np.abs(before).max() > 0.1
    np.testing.assert_allclose(after, 2 * before, atol=1e-5)


@pytest.mark.slow
@pytest.mark.parametrize("change", BACKBONE_EDITS + RECIPE_EDITS, ids=lambda change: " ".join(change[:2]))
def test_members_are_not_reused_after_an_edit(run, workdir, capsys, change):
    before = contents(workdir)
    edit(*change)
    assert run(*OWN) == 2
    assert "source.fingerprint is not the same" in capsys.readouterr().err
    assert contents(workdir) == before


@pytest.mark.slow
def test_an_edited_method_is_fitted_again_on_the_same_members(run, own, workdir, monkeypatch):
    def means(workdir):
        return jaxlesion.load(workdir, backbones=[BACKBONE], methods=[HEAD]).folds[0].heads["Centroids"].means

    forbid(monkeypatch, "training", "views", "features")
    before = contents(workdir)
    assert run(*OWN) == 0
    assert contents(workdir) == before
    edit("heads.py", "1.0 *", "2.0 *")
    assert run(*OWN) == 0
    np.testing.assert_array_equal(means(workdir), 2 * means(own))
    assert not np.allclose(scores(workdir, "Centroids"), scores(own, "Centroids"), atol=0.01)


@pytest.mark.slow
def test_functions_in_a_config_file_count_and_the_rest_of_the_file_does_not(
    arguments, tmp_path, monkeypatch, capsys
):
    workdir, short = tmp_path / "workdir", flags_for("members=tiny", "train.epochs=1", "shifting.mode=none")
    flags = [*arguments, "--config=recipe.py", f"--workdir={workdir}", *short]
    assert main(flags) == 0
    assert split(workdir)["training"]["tiny"]["loss"][0] > 100
    forbid(monkeypatch, "training")
    edit("recipe.py", "coverage = 0.9", "coverage = 0.8")
    edit("recipe.py", "import optax\n", "import optax\n\n# Every function moves down.\n")
    assert main(flags) == 0
    assert json.loads((workdir / "config.json").read_text())["confidence"]["coverage"] == 0.8
    for file, old, new in RECIPE_EDITS:
        edit(file, old, new)
        assert main(flags) == 2
        assert "source.fingerprint is not the same" in capsys.readouterr().err
        edit(file, new, old)


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("members=absent.py:attention", "There is no file absent.py"),
        ("members=net.py:absent", "defines no absent"),
        ("members=net.py:Attention", "is not a backbone"),
        ("methods=net.py:Attention", "is not a method"),
        ("train.loss=focal", "a function or FILE.py:NAME"),
    ],
)
def test_a_wrong_name_shows_before_any_work(run, tmp_path, capsys, setting, message):
    assert run(setting) == 2
    assert message in capsys.readouterr().err
    assert not (tmp_path / "workdir").exists()
