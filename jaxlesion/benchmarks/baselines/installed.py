"""Which peers are installed."""

import importlib.util

INSTALL = 'Install the baselines with: pip install ".[peers]"'
PYTORCH = ("torch", "torchvision", "timm")
ALL = (*PYTORCH, "onnx", "onnxruntime")
# In no extra, since pip would bring its telemetry package.
OPENVINO, INSTALL_OPENVINO = ("openvino",), "pip install --no-deps openvino"


def missing(needed: tuple[str, ...] = ALL) -> list[str]:
    return [name for name in needed if not importlib.util.find_spec(name)]
