"""All workers and their subprocesses share one cache of programs, and each finished run."""

import collections
import contextlib
import os
import shutil
import statistics
import tempfile
from pathlib import Path

import filelock
import jax
import pytest
from hypothesis import settings

from jaxlesion.data.generated import draw_dataset
from jaxlesion.main import main
from tests import speed
from tests.runs import BOTH, OWN, PLUGINS, TUNED, draw_site, flags_for

collect_ignore = ["plugins"]

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")
# Accelerators otherwise multiply float32 with fewer digits than the tests' tolerances allow.
jax.config.update("jax_default_matmul_precision", "highest")


def pytest_configure(config):
    """Workers and subprocesses inherit this environment."""
    if not hasattr(config, "workerinput"):
        folder = tempfile.TemporaryDirectory(prefix="jaxlesion-tests-")
        config.add_cleanup(folder.cleanup)
        os.environ["JAXLESION_CACHE"] = f"{folder.name}/cache"
        # Compiled programs are keyed by their content, so they can serve the next run of the tests too.
        speed.set_environment(config.cache.mkdir("jax") if hasattr(config, "cache") else folder.name)
    speed.apply_environment()


def pytest_collection_modifyitems(items):
    """Files with the largest share of slow tests start first, so that both workers end together."""
    slow = collections.defaultdict(list)
    for item in items:
        slow[item.path].append(bool(item.get_closest_marker("slow")))
    items.sort(key=lambda item: (-statistics.mean(slow[item.path]), item.path))


@pytest.fixture(scope="session", autouse=True)
def shared_training_programs():
    with pytest.MonkeyPatch.context() as patch:
        speed.share_training_programs(patch)
        yield


@pytest.fixture(scope="session")
def real_data():
    """The folder that holds ham10000/, isic2018/, isic2019/ and tables/."""
    folder = os.environ.get("JAXLESION_TEST_DATA")
    if not folder:
        pytest.skip("JAXLESION_TEST_DATA is not set")
    return Path(folder)


@pytest.fixture(scope="session")
def shared(request, tmp_path_factory):
    """A folder that all workers see."""
    base = tmp_path_factory.getbasetemp()
    return base.parent if hasattr(request.config, "workerinput") else base


@pytest.fixture(scope="session")
def data(shared):
    return draw_dataset(shared / "lesions/data", lesions=150, size=48, seed=0)


@pytest.fixture(scope="session")
def arguments(data):
    """A short demo with adaptive shifting alone. Later arguments win."""
    off = ("shifting.table", "sweep.enabled", "localize.enabled", "whale.enabled", "report.enabled")
    short = (f"data.dir={data}", "data.size=32", "train.epochs=8", "train.batch_size=16")
    return ["--config=demo", *flags_for(*short, *(f"{name}=False" for name in off))]


@pytest.fixture(scope="session")
def run_in(arguments):
    """The exit status of that demo, with more settings."""
    return lambda workdir, *settings: main([*arguments, f"--workdir={workdir}", *flags_for(*settings)])


@pytest.fixture(scope="session")
def shared_run(run_in, shared):
    """The workdir of a run that the first worker to ask makes. No test may change it."""

    def made(name, *settings):
        with filelock.FileLock(shared / f"{name}.lock"):
            if not (done := shared / f"{name}.done").exists():
                assert run_in(shared / name, *settings) == 0
                done.touch()
        return shared / name

    return made


@pytest.fixture(scope="session")
def finished(shared_run):
    return shared_run("finished")


@pytest.fixture(scope="session")
def both(shared_run):
    return shared_run("both", *BOTH)


@pytest.fixture(scope="session")
def tuned(shared_run):
    return shared_run("tuned", *TUNED)


@pytest.fixture(scope="session")
def own(shared_run):
    with contextlib.chdir(PLUGINS):
        return shared_run("own", *OWN)


@pytest.fixture
def plugins(tmp_path, monkeypatch):
    """The current folder is a copy of the user's files, free to change."""
    monkeypatch.chdir(shutil.copytree(PLUGINS, tmp_path / "plugins"))


@pytest.fixture
def workdir(finished, tmp_path):
    """A copy of `finished`, free to change. `run` goes on in it."""
    return shutil.copytree(finished, tmp_path / "workdir")


@pytest.fixture
def run(run_in, tmp_path):
    return lambda *settings: run_in(tmp_path / "workdir", *settings)


@pytest.fixture
def again(both, tmp_path):
    """A copy of `both`, free to change."""
    return shutil.copytree(both, tmp_path / "again")


@pytest.fixture
def run_both(run_in):
    return lambda workdir, *settings: run_in(workdir, *BOTH, *settings)


@pytest.fixture(scope="session")
def site(data, finished, shared):
    """Another clinic: new lesions, and a few images that `finished` was trained on."""
    folder = shared / "site"
    with filelock.FileLock(shared / "site.lock"):
        if not (folder / "labels.csv").exists():
            draw_site(folder, data, finished)
    return folder
