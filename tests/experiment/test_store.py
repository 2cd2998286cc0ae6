"""A run keeps what someone has edited, and nothing damaged or stale is used."""

import json

import pytest

import jaxlesion
from jaxlesion.experiment.store.cache import Store
from jaxlesion.experiment.store.workdir import Workdir
from jaxlesion.main import main
from tests.runs import contents, forbid

WEIGHTS = "members/fold0/tiny/weights.safetensors"


def zero(path, start=0.5):
    content = bytearray(path.read_bytes())
    place = int(start * len(content))
    content[place : place + 64] = bytes(64)
    path.write_bytes(content)


@pytest.fixture(autouse=True)
def no_training(finished, monkeypatch):
    forbid(monkeypatch, "training")


@pytest.mark.slow
@pytest.mark.parametrize("name", ["cases.csv", "splits.csv", "predictions/final.csv", "metrics.json"])
def test_a_rerun_keeps_an_edited_result(arguments, run, workdir, capsys, name):
    original = (workdir / name).read_bytes()
    (workdir / name).write_bytes(edited := original.replace(b"\n", b",mine\n"))
    before = contents(workdir)
    assert run() == 2
    assert f"{name} has been changed" in capsys.readouterr().err
    assert contents(workdir) == before
    assert main([*arguments, f"--workdir={workdir}", "--force"]) == 0
    assert (workdir / name).read_bytes() == original
    assert edited in [path.read_bytes() for path in workdir.glob(f"earlier/*/{name}")]


def test_a_submission_stays_only_with_its_model(run, workdir, data):
    assert [run(f"submit.dir={min(data.rglob('*.jpg'))}"), run()] == [0, 0]
    submission = (workdir / "submission.csv").read_bytes()
    assert run("shifting.mode=none") == 0
    assert not (workdir / "submission.csv").exists()
    assert [path.read_bytes() for path in workdir.glob("earlier/*/submission.csv")] == [submission]


@pytest.mark.slow
@pytest.mark.parametrize("start", [0, 0.01, 0.5, 0.99])
@pytest.mark.parametrize("name", ["model.safetensors", WEIGHTS, "scores/fold0-test-shifted-adaptive.npz"])
def test_zeroed_bytes_are_noticed_and_made_good(run, workdir, capsys, name, start):
    before = contents(workdir)
    zero(workdir / name, start)
    if name == "model.safetensors":
        with pytest.raises(jaxlesion.InputError, match=r"model\.safetensors is damaged"):
            jaxlesion.load(workdir)
    assert run() == 0
    assert contents(workdir).items() >= before.items()


def test_weights_that_cannot_be_restored_are_refused_by_name(run, workdir, capsys):
    zero(workdir / WEIGHTS)
    (workdir / "model.safetensors").unlink()
    assert run() == 2
    assert f"{WEIGHTS} is damaged" in capsys.readouterr().err


@pytest.mark.parametrize("text", ['{"name": "mine"}', "[1]", "{}", '{"format": "1", "split": {}}', "\0"])
def test_a_foreign_record_is_named_and_kept(run, tmp_path, capsys, text):
    (tmp_path / "workdir").mkdir()
    (tmp_path / "workdir/workdir.json").write_text(text)
    assert run() == 2
    assert "workdir.json is damaged, or is not jaxlesion's" in capsys.readouterr().err
    assert (tmp_path / "workdir/workdir.json").read_text() == text


def test_a_lost_history_is_restored_or_left_out(run, workdir):
    history, before = workdir / "members/fold0/tiny/history.json", contents(workdir)
    history.unlink()
    assert run() == 0
    assert contents(workdir) == before
    for path in [*workdir.glob("members/*/*/history.json"), workdir / "metrics.json"]:
        path.unlink()
    assert run("report.enabled", "evaluate.test=False") == 0
    assert json.loads((workdir / "metrics.json").read_text())["splits"][0]["training"] == {}


def test_the_store_computes_again_only_for_another_key(tmp_path):
    computed = []

    def cached(settings, inputs="a", version=1):
        def compute(_):
            computed.append(len(computed))
            return {"call": computed[-1]}

        return Store(Workdir(tmp_path), {}, 0).cached("x", settings, {"data": inputs}, version, compute)[
            "call"
        ]

    default = jaxlesion.defaults().whale.l2
    assert [cached({}), cached({}), cached({"whale": {"l2": default}})] == [0, 0, 0]
    assert [cached({"whale.l2": default + 1}), cached({}, "b"), cached({}, "b", 2)] == [1, 2, 3]
