import json

import pytest

from jaxlesion.benchmarks import peers
from jaxlesion.main import main


def rows(capsys, case):
    assert main(["benchmark", case, "--networks=mobilenet_v2", "--size=32", "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_the_lattice_case_agrees_with_each_installed_peer(capsys):
    found = rows(capsys, "lattice")
    assert [row["peer"] for row in found] == [
        "plain XLA vmap",
        *([] if peers.missing() else ["ONNX Runtime", "PyTorch"]),
    ]
    for row in found:
        assert row["speedup"] == row["peer_seconds"] / row["seconds"]
        assert 0 < row["difference"] < 1e-4


@pytest.mark.skipif(bool(peers.missing()), reason="needs the peers extra")
def test_the_training_case_starts_from_pytorchs_loss(capsys):
    (row,) = rows(capsys, "training")
    assert row["difference"] < 1e-3


def test_an_unknown_case_is_refused(capsys):
    assert main(["benchmark", "latice"]) == 2
    assert "lattice, adaptive, training" in capsys.readouterr().err
