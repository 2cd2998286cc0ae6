import json

import jax
import numpy as np
import pytest

from jaxlesion.benchmarks import arithmetic, suite, timing
from jaxlesion.benchmarks.baselines import installed
from jaxlesion.benchmarks.cases import startup
from jaxlesion.benchmarks.cases.training import AUGMENT
from jaxlesion.benchmarks.inputs import unseen
from jaxlesion.errors import InputError
from jaxlesion.kernels.convolution import convolve
from jaxlesion.main import main
from jaxlesion.training.augment import DRAWS, augment

needs_peers = pytest.mark.skipif(bool(installed.missing()), reason="needs the peers extra")


def rows(capsys, *arguments):
    assert main(["benchmark", *arguments, "--json"]) == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.slow
def test_the_lattice_case_agrees_with_each_installed_baseline(capsys):
    found = rows(capsys, "lattice", f"--networks={unseen.NAME}", "--size=32", "--no-compile")
    wanted = ["plain XLA vmap"] if installed.missing() else ["ONNX Runtime", "PyTorch"]
    assert [row["peer"] for row in found if row["peer"] != "OpenVINO"] == wanted
    for row in found:
        assert row["speedup"] == row["peer_seconds"] / row["seconds"]
        assert 0 < row["difference"] < 1e-4
        assert min(row["cold_seconds"], row["gflops"], row["ceiling_gflops"]) > 0


@needs_peers
def test_the_training_case_starts_from_pytorchs_logits(capsys):
    row, *_ = rows(capsys, "training", "--networks=mobilenet_v2", "--size=64", "--images=16", "--no-compile")
    assert row["difference"] < 1e-3


@needs_peers
@pytest.mark.parametrize("cpu", [True, False])
def test_pytorch_augments_as_we_do(monkeypatch, cpu):
    import torch

    from jaxlesion.benchmarks.baselines import training

    monkeypatch.setattr(training, "on_cpu", lambda: cpu)
    y, x, channel = np.indices((96, 96, 3))
    images, key = np.stack([(y + x * channel / 2 + 30).astype(np.uint8)] * 16), jax.random.key(0)
    theirs = training.augment(
        torch.tensor(images), np.array(jax.random.uniform(key, (16, DRAWS))), AUGMENT, 64
    )
    np.testing.assert_allclose(theirs.permute(0, 2, 3, 1), augment(key, images, AUGMENT, 64), atol=6)


@needs_peers
def test_preparation_gives_torchvisions_pixels(capsys):
    (row,) = rows(capsys, "preparation", "--size=64", "--images=20")
    assert row["difference"] < 0.01


def test_a_run_that_ends_before_its_first_step_is_not_timed(tmp_path, capsys):
    with pytest.raises(InputError, match=r"status 2.*epochs"):
        startup._first_step(["--config=demo", "--config.train.epochs=0"], tmp_path)


def test_arithmetic_by_hand():
    image, kernel = np.zeros((8, 8, 3), np.float32), np.zeros((1, 1, 3, 5), np.float32)

    def apply(x):
        return convolve(x, kernel).mean((1, 2)) @ np.zeros((5, 2), np.float32)

    assert arithmetic.flops(apply, image, 3) == 2 * 3 * (64 * 15 + 10)
    assert arithmetic.flops(apply, image, 3, np.array([[0, 0], [0, 1], [1, 0]])) == 2 * (64 * 15 + 3 * 10)


@pytest.fixture
def lattice_gives(monkeypatch):
    def give(work, seconds, theirs=1.0):
        times, results = {timing.OURS: seconds, "slow": 9.0, "quick": 3.0}, {timing.OURS: 1.0, "slow": 1.0}
        measured = timing.rows("lattice", work, times, results | {"quick": theirs}, 1e-4)
        monkeypatch.setattr(suite.Suite, "lattice", lambda _: [measured])

    return give


def test_update_rewrites_only_the_lines_that_were_measured(tmp_path, lattice_gives):
    page = tmp_path / "page.md"
    page.write_text(
        "Before\n\n<!-- lattice -->\n\nBetween\n\n<!-- training -->\n| Work | JAX |\n|---|---|\n| a | 1 |\n"
    )
    for work, seconds in (("first", 1.0), ("second", 2.0), ("first", 0.5)):
        lattice_gives(work, seconds)
        assert main(["benchmark", "lattice", f"--update={page}"]) == 0
    lines = page.read_text().splitlines()
    assert [line.split(" | ")[2:5] for line in lines[5:7]] == [
        ["0.5 s", "quick 3 s; slow 9 s", "6.00"],
        ["2 s", "quick 3 s; slow 9 s", "1.50"],
    ]
    assert lines[7:] == ["", "Between", "", "<!-- training -->", "| Work | JAX |", "|---|---|", "| a | 1 |"]


def test_a_baseline_that_disagrees_fails_the_command_and_is_not_published(tmp_path, lattice_gives, capsys):
    (page := tmp_path / "page.md").write_text("<!-- lattice -->\n")
    lattice_gives("work", 1.0, theirs=1.01)
    assert main(["benchmark", "lattice", f"--update={page}"]) == 1
    assert "quick differs from ours by 9.9e-03" in capsys.readouterr().err
    assert page.read_text() == "<!-- lattice -->\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["latice"], "lattice, adaptive, training"),
        (["lattice", "--networks=resnet18+vgg"], "has no vgg"),
        (["lattice", "--size=224,8"], "from 32"),
        (["lattice", "--update=LICENSE"], "no line such as"),
    ],
)
def test_bad_arguments_are_refused(capsys, arguments, cause):
    assert main(["benchmark", *arguments]) == 2
    assert cause in capsys.readouterr().err
