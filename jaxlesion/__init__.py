"""Dermoscopy image classification in JAX. For research, not diagnosis."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxlesion.errors import InputError
    from jaxlesion.pipeline.config import defaults, load_config
    from jaxlesion.pipeline.model import load
    from jaxlesion.shifting.offsets import lattice
    from jaxlesion.shifting.views import shift_scores

__all__ = ["InputError", "defaults", "lattice", "load", "load_config", "shift_scores"]

# Names are imported on first use, so that commands which need no JAX start at once.
_HOMES = {
    "InputError": "errors",
    "defaults": "pipeline.config",
    "lattice": "shifting.offsets",
    "load": "pipeline.model",
    "load_config": "pipeline.config",
    "shift_scores": "shifting.views",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxlesion' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxlesion.{_HOMES[name]}"), name)
