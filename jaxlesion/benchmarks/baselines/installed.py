"""Which peers are installed."""

import importlib.util

INSTALL = 'Install the baselines with: pip install ".[peers]"'
PYTORCH = ("torch", "torchvision", "timm")
ALL = (*PYTORCH, "onnx", "onnxruntime")


def missing(needed: tuple[str, ...] = ALL) -> list[str]:
    return [name for name in needed if not importlib.util.find_spec(name)]
