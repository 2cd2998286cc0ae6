"""Runs that are stopped, damaged, short of room, side by side or in a bucket."""

import json
import os
import resource
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import filelock
import fsspec
import numpy as np
import pytest
from fsspec.implementations.memory import MemoryFileSystem

import jaxlesion
from jaxlesion.data.cache import builder
from jaxlesion.experiment import subset
from jaxlesion.experiment.store import trained
from jaxlesion.experiment.store.cache import over_blocks
from jaxlesion.main import main
from jaxlesion.model import scorer
from jaxlesion.runtime import buckets
from jaxlesion.training import finetuning, loop, sampling
from jaxlesion.training.step import make_step
from tests.runs import forbid

SHORT = ("members=tiny", "train.epochs=3", "evaluate.resamples=0", "shifting.mode=none")


def results(workdir):
    return {
        path.name: path.read_bytes()
        for path in [*workdir.rglob("predictions/**/*.csv"), workdir / "model.safetensors"]
    }


@pytest.fixture(scope="module")
def short(arguments):
    return lambda workdir, *flags: main(
        [*arguments, f"--workdir={workdir}", *(f"--config.{s}" for s in SHORT), *flags]
    )


@pytest.fixture(scope="module")
def wanted(short, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("unstopped")
    assert short(workdir) == 0
    return results(workdir)


@pytest.fixture
def at_call(monkeypatch):
    """Does something just before one call of a function, and gives the list of its calls."""

    def arrange(owner, name, number, action):
        calls, original = [], getattr(owner, name)

        def call(*arguments, **keywords):
            calls.append(arguments)
            if len(calls) == number:
                action()
            return original(*arguments, **keywords)

        monkeypatch.setattr(owner, name, call)
        return calls

    return arrange


def terminate():
    signal.raise_signal(signal.SIGTERM)


@pytest.mark.slow
@pytest.mark.parametrize("damage", [None, "cut", "changed"])
def test_sigterm_saves_and_a_damaged_checkpoint_costs_only_its_steps(
    short, wanted, at_call, tmp_path, capsys, damage
):
    at_call(finetuning, "_validation_metrics", 1, terminate)
    assert short(tmp_path) == 143
    older, newest = sorted(tmp_path.glob("members/*/*/checkpoints/*"), key=lambda path: int(path.name))
    assert int(newest.name) == int(older.name) + 1
    if damage:
        file = max(
            (path for path in newest.rglob("*") if path.is_file()), key=lambda path: path.stat().st_size
        )
        content, middle = file.read_bytes(), file.stat().st_size // 2
        file.write_bytes(content[:middle] + (b"" if damage == "cut" else bytes(64) + content[middle + 64 :]))
    assert short(tmp_path) == 0
    assert f"resuming from step {(older if damage else newest).name}" in capsys.readouterr().err
    assert results(tmp_path) == wanted


@pytest.mark.slow
def test_the_localizer_and_a_scoring_pass_resume_part_way(short, at_call, tmp_path, monkeypatch):
    flags = ("--config.localize.enabled", "--config.localize.steps=12")
    monkeypatch.setattr(subset, "over_blocks", lambda *given: over_blocks(*given[:-1], 16))
    steps = []

    def counting(objective):
        start, step = make_step(objective)

        def counted(*inputs):
            steps.append(objective)
            if len(steps) == interrupted:
                signal.raise_signal(signal.SIGINT)
            return step(*inputs)

        return start, counted

    monkeypatch.setattr(loop, "make_step", counting)
    blocks, interrupted = at_call(scorer, "statistics", 0, terminate), None
    assert short(tmp_path / "whole", *flags) == 0
    assert steps.count(steps[0]) == 12, "the localizer's steps come first"
    count, whole, interrupted = len(blocks), len(steps), 5
    steps.clear()
    again = at_call(scorer, "statistics", 4, terminate)
    assert [short(tmp_path / "cut", *flags) for _ in range(3)] == [130, 143, 0]
    assert (len(steps), len(again)) == (whole, count + 1)
    assert results(tmp_path / "cut") == results(tmp_path / "whole")
    assert not list(tmp_path.rglob("*.parts"))


@pytest.mark.slow
def test_truncated_caches_are_made_again(short, wanted, tmp_path, monkeypatch):
    assert short(tmp_path / "run") == 0
    cache = shutil.copytree(
        os.environ["JAXLESION_CACHE"], tmp_path / "cache", ignore=shutil.ignore_patterns("xla")
    )
    monkeypatch.setenv("JAXLESION_CACHE", str(cache))
    for file in [
        *tmp_path.glob("run/scores/*"),
        *cache.glob("duplicates/*"),
        *cache.glob("prepared/*/*/*/*record*"),
    ]:
        file.write_bytes(file.read_bytes()[: file.stat().st_size // 2])
    assert short(tmp_path / "run") == 0
    assert results(tmp_path / "run") == wanted


@pytest.mark.slow
@pytest.mark.parametrize(
    ("owner", "name", "number"), [(finetuning, "_validation_metrics", 3), (trained, "save_tree", 1)]
)
def test_a_full_disk_is_named_and_loses_nothing(
    short, wanted, at_call, tmp_path, capsys, owner, name, number
):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    at_call(owner, name, number, lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (30_000, limits[1])))
    try:
        status = short(tmp_path)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert status == 2
    assert "make room" in capsys.readouterr().err
    assert short(tmp_path) == 0
    assert "resuming from step" in capsys.readouterr().err
    assert results(tmp_path) == wanted


@pytest.mark.slow
def test_a_read_only_workdir_is_named(arguments, tmp_path):
    (tmp_path / "run").mkdir(0o555)
    # The superuser may write anywhere, unless it gives that up.
    modest = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"] * (os.geteuid() == 0)
    command = [*modest, sys.executable, "-m", "jaxlesion.main", *arguments, f"--workdir={tmp_path / 'run'}"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 2
    assert "cannot be written (Permission denied)" in done.stderr


def test_changed_settings_keep_the_finished_results(short, wanted, tmp_path, capsys):
    assert short(tmp_path) == 0
    assert short(tmp_path, "--config.train.checkpoint_steps=9") == 0
    assert not (tmp_path / "earlier").exists()
    assert short(tmp_path, "--config.evaluate.rule=accuracy") == 0
    (earlier,) = (tmp_path / "earlier").iterdir()
    assert str(earlier) in capsys.readouterr().err
    assert results(earlier) == wanted
    assert json.loads((earlier / "config.json").read_text())["evaluate"]["rule"] == "balanced_accuracy"
    assert (tmp_path / "predictions/final.csv").read_bytes() != wanted["final.csv"]


@pytest.mark.slow
def test_splits_run_side_by_side_and_are_gathered(short, tmp_path, monkeypatch, capsys):
    flags, jobs = ("--config.split.repeats=2", "--config.train.epochs=1"), tmp_path / "jobs"
    assert short(tmp_path / "whole", *flags) == 0
    jobs.mkdir()
    with filelock.FileLock(jobs / ".lock-fold0"):
        assert short(jobs, *flags, "--fold=1") == 0
        assert [short(jobs, *flags, *fold) for fold in (["--fold=0"], [])] == [2, 2]
        assert "Another run" in capsys.readouterr().err
    assert not (jobs / "metrics.json").exists()
    assert short(jobs, *flags, "--fold=0") == 0
    forbid(monkeypatch, "training", "views", "statistics")
    assert short(jobs, *flags) == 0
    assert (jobs / "metrics.json").read_bytes() == (tmp_path / "whole/metrics.json").read_bytes()


@pytest.fixture
def bucket(monkeypatch):
    """`gs://` addresses lead to this process's memory."""

    class StandIn(MemoryFileSystem):
        protocol = "gs"
        store, pseudo_dirs = {}, [""]

        @classmethod
        def _strip_protocol(cls, path):
            return MemoryFileSystem._strip_protocol(str(path).removeprefix("gs://"))

    monkeypatch.setitem(sys.modules["fsspec.registry"]._registry, "gs", StandIn)
    monkeypatch.setattr(buckets, "RENEWAL_SECONDS", 0.1)
    return fsspec.filesystem("gs")


@pytest.mark.slow
def test_a_run_in_a_bucket_goes_on_on_a_machine_that_has_nothing(
    short, wanted, bucket, data, at_call, tmp_path, monkeypatch, capsys
):
    bucket.put(str(data), "gs://b/data", recursive=True)
    flags = ("--config.data.dir=gs://b/data", "--config.data.prepared=gs://b/prepared")
    at_preemption = {}
    at_call(sampling, "epoch_batches", 3, lambda: at_preemption.update(bucket.store))
    monkeypatch.setenv("JAXLESION_CACHE", str(tmp_path / "first"))
    assert short("gs://b/run", *flags) == 0
    bucket.store.clear()
    bucket.store.update(at_preemption)

    monkeypatch.setenv("JAXLESION_CACHE", str(tmp_path / "second"))
    monkeypatch.setattr(builder, "try_decode", lambda *_: pytest.fail("The images were decoded again"))
    assert short("gs://b/run", *flags) == 0
    said = capsys.readouterr().err
    assert "is alive" in said
    assert "resuming from step" in said
    assert bucket.cat_file("gs://b/run/predictions/final.csv") == wanted["final.csv"]
    assert not [name for name in bucket.find("gs://b/run") if "checkpoints" in name or ".lock" in name]
    assert len(jaxlesion.load("gs://b/run").predict(np.zeros((8, 8, 3), np.uint8)).labels) == 1
    assert not Path("gs:").exists()


def test_a_live_run_holds_its_bucket(short, bucket, tmp_path, capsys):
    mirror = buckets.Mirror("gs://b/run", tmp_path)
    with mirror.leased([".lock"]):
        assert short("gs://b/run") == 2
        assert "Another run is using gs://b/run" in capsys.readouterr().err
        for _ in range(30):
            bucket.pipe_file("gs://b/run/.lock", b"a usurper")
            time.sleep(0.01)
        with pytest.raises(jaxlesion.InputError, match="taken over"):
            mirror.push()
