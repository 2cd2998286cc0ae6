import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import jaxlesion


def assert_onnx_runtime_agrees(workdir, data, tmp_path):
    """Gives our own prediction."""
    # In a process of its own, since the converter patches JAX.
    flags = [f"--model={workdir}", f"--output={tmp_path}", "--format=onnx"]
    done = subprocess.run(
        [sys.executable, "-m", "jaxlesion.main", "export", *flags], capture_output=True, text=True
    )
    assert (done.returncode, "Traceback" in done.stderr) == (0, False), done.stderr
    card, files = json.loads((tmp_path / "model.json").read_text()), sorted(data.glob("images/*.jpg"))[:30]
    inputs = {
        name: np.stack(
            [Image.open(file).resize((size, size), Image.BICUBIC, reducing_gap=3) for file in files]
        )
        for name, size in zip(card["predictor"]["inputs"], card["preprocessing"]["sizes"], strict=True)
    }
    (found,) = onnxruntime.InferenceSession(tmp_path / card["predictor"]["file"]).run(None, inputs)
    wanted = jaxlesion.load(workdir).predict(files)
    np.testing.assert_allclose(found, wanted.probabilities, atol=1e-4)
    return wanted


@pytest.mark.slow
def test_the_shift_ensemble_early_stop_and_all(tuned, data, tmp_path):
    assert len(set(assert_onnx_runtime_agrees(tuned, data, tmp_path).shifts)) > 1


@pytest.mark.slow
@pytest.mark.slowest
def test_a_method_on_features(run, workdir, data, tmp_path):
    short = ("whale.whales=6", "whale.iterations=4", "whale.repeats=1", "whale.classifiers=False")
    assert (
        run("whale.enabled", "evaluate.final=whale", "evaluate.test=False", "whale.controls=False", *short)
        == 0
    )
    assert not assert_onnx_runtime_agrees(workdir, data, tmp_path).shifts.any()
