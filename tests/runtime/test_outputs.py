"""No command replaces what someone else wrote or changed, or leaves half a file."""

import gc
import os
import shutil
import signal
import time

import pandas as pd
import pytest

import jaxlesion
from jaxlesion.experiment import predictions
from jaxlesion.main import main
from jaxlesion.model.model import Model
from jaxlesion.runtime.outputs import Outputs
from tests.runs import contents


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

    monkeypatch.setattr(Model, "predict_blocks", slow)
    assert predict(tmp_path / "out.csv") == 130


def test_sigterm_leaves_no_unfinished_file_and_no_handler(predict, tmp_path, monkeypatch):
    def half_written(path, _):
        path.write_text("image")
        signal.raise_signal(signal.SIGTERM)

    handler = signal.getsignal(signal.SIGTERM)
    monkeypatch.setattr(predictions, "write_csv", half_written)
    assert predict(tmp_path / "out.csv") == 143
    assert (os.listdir(tmp_path), signal.getsignal(signal.SIGTERM)) == ([], handler)
