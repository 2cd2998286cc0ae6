"""The launch scripts, against stand-ins for gcloud, srun and Python that only record their arguments."""

import json
import os
import shlex
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest

LAUNCH = Path(__file__).parents[1] / "launch"
ARGUMENTS = [
    "--config=demo",
    '--workdir=gs://b/it\'s $(touch run) `touch run`; "x" *\n',
    "--config.data.dir=é &",
]
# From gcloud's reference pages and srun's manual. A stand-in refuses any other flag.
FLAGS = {
    "gcloud compute tpus queued-resources create": "node-id accelerator-type runtime-version spot",
    "gcloud compute tpus queued-resources list": "format",
    "gcloud compute tpus queued-resources delete": "force quiet",
    "gcloud compute tpus tpu-vm scp": "worker",
    "gcloud compute tpus tpu-vm ssh": "worker command",
    "srun": "kill-on-bad-exit label cpus-per-task",
}
STAND_IN = """#!{python} -S
import itertools, json, os, pathlib, shutil, subprocess, sys, time
here, name, words = pathlib.Path(__file__).parent, os.path.basename(sys.argv[0]), sys.argv[1:]
with open(here / "calls", "a") as calls:
    print(json.dumps([name, os.environ.get("JAXLESION_CLUSTER"), *words]), file=calls)
if name == "srun":
    own = list(itertools.takewhile(lambda word: word.startswith("--"), words))
    assert {{word[2:].partition("=")[0] for word in own}} <= set({flags}[name].split())
    os.execvp(words[len(own)], words[len(own):])
if name == "gcloud":
    given = dict(word[2:].partition("=")[::2] for word in words if word.startswith("--"))
    assert given.pop("zone") and given.pop("project")
    assert set(given) <= set({flags}[" ".join([name, *words[:4]])].split())
    # Each call about the resource meets the next of the states.
    if words[2] == "queued-resources":
        state, _, later = (here / "states").read_text().partition(" ")
        (here / "states").write_text(later or state)
    if words[3] == "create" and state != "none":
        sys.exit("ALREADY_EXISTS")
    if words[3] == "delete":
        allowed = ["ACCEPTED", "WAITING_FOR_RESOURCES", "SUSPENDED", "FAILED"]
        allowed += ["ACTIVE"] * ("force" in given)
        if state not in allowed:
            sys.exit(f"DeleteQueuedResource is not supported when state is {{state}}")
    if words[3] == "list":
        print("pod-2\\tFAILED", *[f"pod\\t{{state}}"] * (state != "none"), sep="\\n")
        sys.exit(state == "error")
    if words[3] == "scp":
        shutil.copy(words[4], here / "home")
    if words[3] == "ssh":
        sys.exit(subprocess.run(["sh", "-c", given["command"]], cwd=here / "home").returncode)
if name == "python3":
    target = pathlib.Path(words[words.index("--target") + 1], "bin")
    target.mkdir(parents=True, exist_ok=True)
    shutil.copy(__file__, target / "uv")
if name == "python":
    time.sleep(float(os.environ.get("LASTS", 0)))
    sys.exit(int(os.environ.get("JAXLESION_CLUSTER") == os.environ.get("FAILS")) * 3)
"""


@pytest.fixture
def launch(tmp_path):
    (tmp_path / "home").mkdir()
    for name in ("gcloud", "srun", "python", "python3"):
        (tmp_path / name).write_text(STAND_IN.format(python=sys.executable, flags=FLAGS))
        (tmp_path / name).chmod(0o755)

    def call(script, *arguments, states="ACTIVE", status=0, **variables):
        (tmp_path / "states").write_text(states)
        (tmp_path / "calls").write_text("")
        environment = {
            "PATH": f"{tmp_path}:{os.defpath}",
            "PYTHON": str(tmp_path / "python"),
            **dict(TPU_NAME="pod", ZONE="z", PROJECT="p", ACCELERATOR_TYPE="v4-16", RUNTIME_VERSION="r"),
            **dict(POLL_SECONDS="0", PORT="1234", **variables),
        }
        done = subprocess.run(
            [LAUNCH / script, *arguments], env=environment, cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == status, done.stderr
        return done.stdout + done.stderr

    return call


def calls(folder, name, count=0):
    """Waits for `count` of them, since a pod's run starts in the background."""
    for _ in range(100):
        found = [
            own[1:] for own in map(json.loads, (folder / "calls").read_text().splitlines()) if own[0] == name
        ]
        if len(found) >= count:
            break
        time.sleep(0.1)
    return found


def verbs(folder):
    return " ".join(own[4] for own in calls(folder, "gcloud"))


@pytest.mark.skipif(not shutil.which("shellcheck"), reason="needs shellcheck on PATH")
def test_shellcheck():
    subprocess.run(["shellcheck", "-x", *LAUNCH.glob("*.sh"), ".ci/run"], cwd=LAUNCH.parent, check=True)


@pytest.mark.parametrize(
    "command",
    [["processes.sh", "2"], ["host.sh", "run"], ["slurm.sh"], ["tpu.sh", "resume"]],
    ids=lambda c: c[0],
)
def test_a_dry_run_prints_the_command_and_runs_nothing(launch, tmp_path, command):
    words = shlex.split(launch(command[0], "--dry-run", *command[1:], *ARGUMENTS))
    assert ARGUMENTS[1] in (shlex.split(words[-1]) if command[0] == "tpu.sh" else words)
    assert (tmp_path / "calls").read_text() == ""


def test_local_processes(launch, tmp_path):
    launch("processes.sh", "2", *ARGUMENTS)
    assert sorted(calls(tmp_path, "python")) == [
        [f"{index}/2@127.0.0.1:1234", "-m", "jaxlesion.main", *ARGUMENTS] for index in (0, 1)
    ]
    assert "status 3" in launch("processes.sh", "2", *ARGUMENTS, status=3, FAILS="1/2@127.0.0.1:1234")


def test_a_slurm_array_gives_each_job_a_split(launch, tmp_path):
    launch("slurm.sh", *ARGUMENTS, SLURM_ARRAY_TASK_ID="0", SLURM_CPUS_PER_TASK="8")
    assert calls(tmp_path, "python") == [["slurm", "-m", "jaxlesion.main", *ARGUMENTS, "--fold=0"]]


@pytest.mark.skipif(not shutil.which("flock"), reason="the stand-in pod needs flock, as Linux has it")
def test_a_preempted_pod_is_made_again_and_runs_once(launch, tmp_path):
    states = "SUSPENDING SUSPENDING SUSPENDED SUSPENDED none WAITING_FOR_RESOURCES ACTIVE"
    launch("tpu.sh", "resume", *ARGUMENTS, states=states, SPOT="1", LASTS="20")
    assert calls(tmp_path, "python", 1) == [["auto", "-m", "jaxlesion.main", *ARGUMENTS]]
    assert verbs(tmp_path) == "list list list delete create list list scp ssh ssh"
    assert "--spot" in calls(tmp_path, "gcloud")[4]
    assert (tmp_path / "home/jaxlesion/configs/ham.py").exists()
    assert not list(tmp_path.rglob("run"))
    assert "already going" in launch("tpu.sh", "resume", *ARGUMENTS)
    assert verbs(tmp_path) == "list ssh"
    launch("tpu.sh", "stop")
    subprocess.run(["flock", "--wait=5", tmp_path / "home/jaxlesion/run.lock", "true"], check=True)


def test_a_pod_is_not_deleted_when_its_state_is_unknown_nor_run_without_a_bucket(launch, tmp_path):
    launch("tpu.sh", "resume", *ARGUMENTS, states="error", status=1)
    assert verbs(tmp_path) == "list"
    assert "gs://" in launch("tpu.sh", "run", "--config=demo", "--workdir=runs/a", status=2)
    assert "FAILED" in launch("tpu.sh", "create", states="none FAILED", status=2)


@pytest.mark.parametrize(
    ("states", "wanted", "status"),
    [
        ("ACTIVE", "list delete", 0),
        ("none", "list", 0),
        ("DELETING none", "list list", 0),
        ("CREATING PROVISIONING ACTIVE", "list list list delete", 0),
        ("WAITING_FOR_RESOURCES PROVISIONING PROVISIONING ACTIVE", "list delete list list delete", 0),
        ("ACTIVE SUSPENDING SUSPENDED", "list delete list delete", 0),
        ("ACTIVE error ACTIVE", "list delete list", 2),
        ("error", "list", 1),
    ],
)
def test_a_pod_is_deleted_once_the_api_allows_it(launch, tmp_path, states, wanted, status):
    launch("tpu.sh", "delete", states=states, status=status)
    assert verbs(tmp_path) == wanted


def test_resume_waits_for_a_deletion_that_is_under_way(launch, tmp_path):
    launch("tpu.sh", "resume", *ARGUMENTS, states="DELETING DELETING none none FAILED", status=2)
    assert verbs(tmp_path) == "list list list create list"
