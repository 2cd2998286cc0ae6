"""No command replaces what someone else wrote or changed, and nothing damaged or stale is used."""

import gc
import json
import os
import shutil
import signal
import time

import pandas as pd
import pytest

import jaxlesion
from jaxlesion.commands import predict as predict_command
from jaxlesion.main import main
from jaxlesion.pipeline import members, model
from jaxlesion.pipeline.store import Store
from jaxlesion.pipeline.workdir import Workdir
from jaxlesion.runtime.outputs import Outputs

WEIGHTS = "members/fold0/tiny/weights.safetensors"


def contents(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file() and path.name[0] != "."}


def zero(path, start=0.5):
    content = bytearray(path.read_bytes())
    place = int(start * len(content))
    content[place : place + 64] = bytes(64)
    path.write_bytes(content)


@pytest.fixture(autouse=True)
def no_training(finished, monkeypatch):
    monkeypatch.setattr(members, "fit", lambda *_: pytest.fail("A member was trained again"))


@pytest.fixture
def predict(finished, data):
    image = min(data.rglob("*.jpg"))
    return lambda output, *flags: main(
        ["predict", f"--model={finished}", str(image), f"--output={output}", *flags]
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda path: pd.read_csv(path).assign(mine=1).to_csv(path, index=False), "has been changed"),
        (lambda path: path.chmod(0o444), "is read-only"),
        (lambda path: path.symlink_to(path.rename(path.with_name("target.csv"))), "is a symbolic link"),
    ],
)
def test_predict_replaces_its_own_table_until_someone_changes_it(predict, tmp_path, capsys, change, cause):
    output = tmp_path / "out.csv"
    assert [predict(output), predict(output, "--format=isic")] == [0, 0]
    change(output)
    before, linked = contents(tmp_path), output.is_symlink()
    assert predict(output) == 2
    assert cause in capsys.readouterr().err
    assert contents(tmp_path) == before
    assert predict(output, "--force") == 0
    assert ("class" in pd.read_csv(output), output.is_symlink()) == (True, linked)
    assert {path.name for path in tmp_path.iterdir()} <= {"out.csv", "target.csv"}


def test_predict_leaves_a_table_that_only_looks_like_its_own(predict, workdir, tmp_path):
    (tmp_path / "header.csv").write_text("image,class\n")
    assert predict(tmp_path / "ours.csv") == 0
    theirs = [shutil.copy(tmp_path / "ours.csv", tmp_path / "kept.csv"), tmp_path / "header.csv"]
    for output in (
        *theirs,
        workdir / "cases.csv",
        workdir / "predictions/final.csv",
        tmp_path / "ours.csv/a.csv",
    ):
        assert predict(output) == 2


def test_a_file_that_changes_during_the_work_is_kept(tmp_path):
    def write():
        with Outputs().writing() as stage:
            stage(tmp_path / "a").write_text("ours")
            (tmp_path / "a").write_text("theirs")

    with pytest.raises(jaxlesion.InputError, match="not on record"):
        write()
    assert [path.read_text() for path in tmp_path.iterdir()] == ["theirs"]


def test_a_kill_between_the_record_and_the_file_blocks_nothing(tmp_path):
    outputs = Outputs(workdir=tmp_path)
    with outputs.writing() as stage:
        stage(tmp_path / "a").write_text("first")
    for never_arrived in ("1" * 64, "2" * 64):
        outputs.record(tmp_path / "a", never_arrived)
        assert outputs.obstacle(tmp_path / "a") == ""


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

        return Store(Workdir(tmp_path)).cached("x", settings, {"data": inputs}, version, compute)["call"]

    default = jaxlesion.defaults().whale.l2
    assert [cached({}), cached({}), cached({"whale": {"l2": default}})] == [0, 0, 0]
    assert [cached({"whale.l2": 2 * default}), cached({}, "b"), cached({}, "b", 2)] == [1, 2, 3]


def test_a_signal_inside_the_garbage_collector_still_stops_the_command(predict, tmp_path, monkeypatch):
    def callback(*_):
        gc.callbacks.remove(callback)
        signal.raise_signal(signal.SIGINT)

    def slow(*_):
        gc.callbacks.append(callback)
        gc.collect()
        for _ in range(1000):
            time.sleep(0.01)
        pytest.fail("The signal was lost")

    monkeypatch.setattr(model.Model, "predict_blocks", slow)
    assert predict(tmp_path / "out.csv") == 130


def test_sigterm_leaves_no_unfinished_file_and_no_handler(predict, tmp_path, monkeypatch):
    def half_written(path, _):
        path.write_text("image")
        signal.raise_signal(signal.SIGTERM)

    handler = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(predict_command, "write_csv", half_written)
    assert predict(tmp_path / "out.csv") == 143
    assert (os.listdir(tmp_path), signal.getsignal(signal.SIGTERM)) == ([], handler)
