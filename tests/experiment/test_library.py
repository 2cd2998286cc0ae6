"""`jaxlesion.run`, as a notebook calls it."""

import gc
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest

import jaxlesion
from jaxlesion.main import parse
from tests.runs import ROOT, flags_for, metrics, scores

SHORT = flags_for("members=tiny", "train.epochs=1", "shifting.mode=none")


def config_of(arguments):
    flags = parse(arguments)[1]
    return jaxlesion.load_config(flags["config"], flags["overrides"])


def process_state():
    return {
        **{f"signal {number}": signal.getsignal(number) for number in signal.valid_signals()},
        **{f"jax {name}": value for name, value in jax.config.values.items()},
        "gc": gc.get_threshold(),
        "environment": dict(os.environ),
        "hooks": (sys.unraisablehook, sys.excepthook),
    }


def assert_leaves_the_process_alone(arguments, workdir, *, in_thread):
    before = process_state()
    if in_thread:
        with ThreadPoolExecutor(1) as pool:
            result = pool.submit(jaxlesion.run, config_of(arguments), workdir).result()
    else:
        result = jaxlesion.run(config_of(arguments), workdir)
    after = process_state()
    assert {name: (own, after[name]) for name, own in before.items() if own != after[name]} == {}
    assert result.metrics.splits[0].training["tiny"]["loss"]


def test_the_results_are_typed_and_are_the_commands(arguments, finished, workdir, data):
    result, stored, wanted = jaxlesion.run(config_of(arguments), workdir), metrics(finished), scores(finished)
    assert result.workdir == str(workdir)
    assert result.metrics.balanced_accuracy == stored["balanced_accuracy"]
    assert result.metrics.macro_auc == result.metrics["macro_auc"] == stored["macro_auc"]
    (split,) = result.metrics.splits
    assert (split.images, split.localization) == (stored["splits"][0]["images"], None)
    found = result.model.predict([data / f"images/{name}.jpg" for name in wanted.index])
    np.testing.assert_allclose(found.scores, wanted[list(found.classes)], atol=1e-6)


def test_bad_input_raises_and_leaves_no_workdir(arguments, tmp_path):
    config = config_of(arguments)
    config.train.dropout = 2
    with pytest.raises(jaxlesion.InputError, match=r"config\.train\.dropout is 2"):
        jaxlesion.run(config, tmp_path / "workdir")
    assert not (tmp_path / "workdir").exists()


@pytest.mark.slow
@pytest.mark.parametrize("in_thread", [False, True])
def test_the_process_is_left_as_it_was(arguments, tmp_path, in_thread):
    earlier = gc.get_threshold()
    # Not the value that the commands set, which earlier tests have left here.
    gc.set_threshold(54_321)
    try:
        assert_leaves_the_process_alone([*arguments, *SHORT], tmp_path, in_thread=in_thread)
    finally:
        gc.set_threshold(*earlier)


@pytest.mark.slow
@pytest.mark.slowest
def test_so_is_a_new_process_in_which_the_run_makes_the_imports(arguments, tmp_path):
    program = (
        "import sys; from tests.experiment.test_library import assert_leaves_the_process_alone as check; "
        "check(sys.argv[2:], sys.argv[1], in_thread=False)"
    )
    environment = {name: value for name, value in os.environ.items() if "_CACHE_" not in name}
    command = [sys.executable, "-c", program, tmp_path, *arguments, *SHORT, "--config.report.enabled"]
    subprocess.run(command, cwd=ROOT, env=environment, check=True)
