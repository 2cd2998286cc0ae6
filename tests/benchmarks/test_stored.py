import json

import pytest

from jaxlesion.main import main
from tests.runs import forbid, split


@pytest.mark.slow
@pytest.mark.slowest
def test_benchmarks_take_their_inputs_from_the_run(both, capsys, monkeypatch):
    forbid(monkeypatch, "features")
    assert main(["benchmark", "localization", "selection", f"--model={both}", "--images=8", "--json"]) == 0
    *located, selected = json.loads(capsys.readouterr().out)
    assert [row["difference"] < 0.01 for row in located] == [True, True]
    assert f"{sum(map(split(both)['images'].get, ('train', 'validation')))} x 64 fused" in selected["work"]
