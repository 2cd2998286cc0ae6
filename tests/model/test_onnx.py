import json
import subprocess
import sys

import numpy as np
import onnxruntime
import pytest
from PIL import Image

import jaxlesion


@pytest.mark.slow
def test_onnx_runtime_gives_our_probabilities_early_stop_and_all(tuned, data, tmp_path):
    # In a process of its own, since the converter patches JAX.
    flags = [f"--model={tuned}", f"--output={tmp_path}", "--format=onnx"]
    subprocess.run([sys.executable, "-m", "jaxlesion.main", "export", *flags], check=True)
    card, files = json.loads((tmp_path / "model.json").read_text()), sorted(data.glob("images/*.jpg"))[:30]
    inputs = {
        name: np.stack(
            [Image.open(file).resize((size, size), Image.BICUBIC, reducing_gap=3) for file in files]
        )
        for name, size in zip(card["predictor"]["inputs"], card["preprocessing"]["sizes"], strict=True)
    }
    (found,) = onnxruntime.InferenceSession(tmp_path / card["predictor"]["file"]).run(None, inputs)
    wanted = jaxlesion.load(tuned).predict(files)
    assert len(set(wanted.shifts)) > 1
    np.testing.assert_allclose(found, wanted.probabilities, atol=1e-4)
