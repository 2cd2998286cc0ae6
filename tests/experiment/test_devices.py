"""Every stage on one device, on four, and in two processes. No count of rows or whales divides evenly."""

import json
import os
import signal
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from jaxlesion.main import main
from tests.runtime.lowered import precisions

SETTINGS = (
    *("members=tiny", "train.epochs=6", "train.batch_size=15", "train.optimizer=sgd", "train.weight_decay=0"),
    *("localize.enabled", "localize.steps=20", "confidence.modes=all", "evaluate.resamples=0"),
    *("whale.enabled", "whale.whales=5", "whale.iterations=3", "whale.controls=False"),
    *("whale.classifiers=False", "whale.repeats=1", "evaluate.final=shifting"),
)
COMMAND = [sys.executable, "-m", "jaxlesion.main"]


@pytest.fixture(scope="module")
def flags(arguments):
    return lambda workdir: [*arguments, f"--workdir={workdir}", *(f"--config.{s}" for s in SETTINGS)]


@pytest.fixture(scope="module")
def assert_as_on_one_device(flags, tmp_path_factory):
    one = tmp_path_factory.mktemp("one")
    assert main(flags(one)) == 0

    def check(workdir):
        assert (workdir / "splits.csv").read_bytes() == (one / "splits.csv").read_bytes()
        for file in [*one.glob("predictions/*"), one / "cases.csv", one / "localization.csv"]:
            pd.testing.assert_frame_equal(
                pd.read_csv(workdir / file.relative_to(one)), pd.read_csv(file), atol=2e-3
            )
        ours, wanted = (json.loads((own / "metrics.json").read_text())["splits"][0] for own in (workdir, one))
        np.testing.assert_allclose(
            ours["training"]["tiny"]["loss"], wanted["training"]["tiny"]["loss"], atol=1e-4
        )
        fitness = [own["selection"]["searches"]["whale"]["history"]["fitness"] for own in (ours, wanted)]
        np.testing.assert_allclose(*fitness, atol=1e-3)
        return json.loads((workdir / "metrics.json").read_text())["devices"]

    return check


@pytest.mark.slow
def test_four_devices(flags, assert_as_on_one_device, tmp_path):
    """This process has JAX's own default precision, so its programs also show what an accelerator gets."""
    dumped, workdir = tmp_path / "programs", tmp_path / "workdir"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4"}
    environment |= {"JAX_DUMP_IR_TO": str(dumped), "JAX_INCLUDE_DEBUG_INFO_IN_DUMPS": "false"}
    subprocess.run([*COMMAND, *flags(workdir)], env=environment, check=True)
    assert assert_as_on_one_device(workdir)["count"] == 4
    found = {path.name: precisions(path.read_text()) for path in dumped.glob("*.mlir")}
    assert sum(map(bool, found.values())) >= 8
    assert not [name for name, own in found.items() if own - {("f32", "HIGHEST")}]


@pytest.mark.slow
def test_two_processes(flags, assert_as_on_one_device, tmp_path):
    launcher = Path(__file__).parents[2] / "launch/processes.sh"
    environment = os.environ | {"JAX_PLATFORMS": "cpu", "PYTHON": sys.executable}
    done = subprocess.run(
        [launcher, "2", *flags(tmp_path)], env=environment, check=True, stdout=subprocess.PIPE, text=True
    )
    assert done.stdout.count("For research") == 1
    assert assert_as_on_one_device(tmp_path)["processes"] == 2


@pytest.mark.slow
@pytest.mark.slowest
def test_two_processes_stop_together_survive_a_death_and_resume_as_one(
    flags, assert_as_on_one_device, tmp_path
):
    def steps():
        return [
            int(path.name) for path in tmp_path.glob("members/*/*/checkpoints/*") if path.name.isdecimal()
        ]

    def second_process_gets(number):
        """The exit statuses and the first one's messages, for a signal that comes after a new checkpoint."""
        with socket.create_server(("127.0.0.1", 0)) as free:
            port, before = free.getsockname()[1], max(steps(), default=0)
        children = [
            subprocess.Popen(
                [
                    *COMMAND,
                    *flags(tmp_path),
                    "--config.train.checkpoint_steps=2",
                    "--config.localize.enabled=False",
                ],
                env=os.environ | {"JAX_PLATFORMS": "cpu", "JAXLESION_CLUSTER": f"{index}/2@127.0.0.1:{port}"},
                stderr=subprocess.PIPE,
                text=True,
            )
            for index in (0, 1)
        ]
        try:
            while max(steps(), default=0) <= before and children[0].poll() is None:
                time.sleep(0.02)
            children[1].send_signal(number)
            said = [child.communicate(timeout=120)[1] for child in children]
            return [child.returncode for child in children], said[0]
        finally:
            for child in children:
                child.kill()

    statuses, said = second_process_gets(signal.SIGTERM)
    assert statuses == [143, 143], said
    stopped_at = max(steps())
    statuses, said = second_process_gets(signal.SIGKILL)
    assert f"resuming from step {stopped_at}" in said
    assert "contact with another process" in said
    assert statuses == [1, -signal.SIGKILL]
    assert main(flags(tmp_path)) == 0
    assert_as_on_one_device(tmp_path)
