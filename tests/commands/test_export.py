import json
import re
import subprocess
import sys

import numpy as np
import pytest

import jaxlesion
from jaxlesion.main import main
from jaxlesion.model import file as model_file
from jaxlesion.model.export import predictor
from jaxlesion.model.file import load
from jaxlesion.model.parts import stack
from tests.runs import ROOT


@pytest.mark.slow
def test_an_export_predicts_the_same_with_and_without_jaxlesion(finished, data, tmp_path, capsys):
    output, images = tmp_path / "exported", sorted(data.rglob("*.jpg"))[:40]
    assert main(["export", f"--model={finished}", f"--output={output}"]) == 0
    card, wanted = json.loads((output / "model.json").read_text()), jaxlesion.load(finished).predict(images)
    assert (card["format"], tuple(card["classes"])) == (5, wanted.classes)
    assert "Drawn by code" in card["licence"]
    np.testing.assert_array_equal(jaxlesion.load(output).predict(images).probabilities, wanted.probabilities)

    (program,) = re.findall(r"```python\n(.*?)```", (ROOT / "docs/export.md").read_text(), re.DOTALL)
    program += "\nimport sys\nassert 'jaxlesion' not in sys.modules\nnp.savez('found.npz', **found)"
    program = program.replace('["a.jpg", "b.jpg"]', repr(list(map(str, images))))
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    found = np.load(tmp_path / "found.npz")
    assert len(set(wanted.shifts)) > 2
    for name in ("probabilities", "scores", "shifts", "disagreement", "unfamiliar"):
        np.testing.assert_allclose(found[name], getattr(wanted, name), atol=1e-4)
    assert tuple(np.take(wanted.classes, found["balanced_label"])) == wanted.balanced_labels
    assert [set(np.array(wanted.classes)[row]) for row in found["set"]] == list(map(set, wanted.sets))

    assert main(["export", f"--model={finished}", f"--output={finished}"]) == 2
    assert "would overwrite" in capsys.readouterr().err
    other = jaxlesion.load(finished)
    other.folds[0].weights.members["tiny"]["params"]["head"]["bias"] += 1
    model_file.save(other, tmp_path / "model.safetensors")
    assert main(["export", f"--model={tmp_path}", f"--output={output}"]) == 2
    assert "holds another model" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize("method", ["shifting", "whale"])
def test_the_exported_predictor_crops_and_fuses_as_the_model_does(both, data, method):
    fitted, images = load(both).using(method=method), sorted(data.rglob("*.jpg"))[:6]
    found = predictor(fitted)(*stack([fitted.decode(image) for image in images]).values())
    np.testing.assert_allclose(found["probabilities"], fitted.predict(images).probabilities, atol=1e-4)
