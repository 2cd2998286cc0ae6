import io
import sys

import numpy as np
import pytest

from jaxlesion.evaluation.intervals import evaluate
from jaxlesion.reporting import terminal

LONG = "mobilenet_v2_shifted_medians"


@pytest.fixture(scope="module")
def results():
    generator = np.random.default_rng(0)
    scores = {name: generator.random((40, 3)) for name in ("[/bold] :smile:", LONG)}
    labels = np.minimum(np.arange(40) // 19, 2)
    return evaluate(labels, scores, np.arange(40), ["[red]", "nævus", "DF"], against=next(iter(scores)))


@pytest.mark.parametrize("columns", ["30", "80"])
def test_every_figure_is_whole_at_any_width(results, columns, capsys, monkeypatch):
    monkeypatch.setenv("COLUMNS", columns)
    terminal.comparison(results, title="[i]Test", against="[/bold] :smile:")
    lines = capsys.readouterr().out.splitlines()
    assert lines[0] == "[i]Test"
    assert "Paired difference from [/bold] :smile:" in lines
    assert max(map(len, lines)) <= 80
    own, difference = (line.split()[1:] for line in lines if line.startswith(LONG))
    for cells, result in (own, results[LONG]), (difference, results[LONG]["difference"]):
        expected = [result["balanced_accuracy"], *result["intervals"]["balanced_accuracy"]]
        expected += [result["accuracy"], result["macro_f1"], result["macro_auc"]]
        assert [float(cell.strip("[],")) for cell in cells] == pytest.approx(expected, abs=5.1e-4)


def test_the_class_table_survives_an_ascii_terminal(results, monkeypatch):
    output = io.TextIOWrapper(io.BytesIO(), "ascii", write_through=True)
    monkeypatch.setattr(sys, "stdout", output)
    terminal.per_class(results[LONG], title="Classes")
    printed = output.buffer.getvalue().decode()
    assert "[red]" in printed
    assert r"n\xe6vus" in printed
