"""Dermoscopy image classification in JAX. For research, not diagnosis."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxlesion.backbones.backbone import Backbone as Backbone
    from jaxlesion.backbones.layers import DropPath as DropPath
    from jaxlesion.config.loading import defaults as defaults
    from jaxlesion.config.loading import load_config as load_config
    from jaxlesion.errors import InputError as InputError
    from jaxlesion.experiment.external import calibrate as calibrate
    from jaxlesion.experiment.external import evaluate as evaluate
    from jaxlesion.experiment.run import run as run
    from jaxlesion.methods.head import Head as Head
    from jaxlesion.model.file import load as load
    from jaxlesion.selection.estimator import WhaleSelector as WhaleSelector
    from jaxlesion.selection.whale import whale_search as whale_search
    from jaxlesion.shifting.offsets import lattice as lattice
    from jaxlesion.shifting.views import shift_scores as shift_scores

__version__ = "0.1.0.dev0"

# Names are imported on first use, so that commands which need no JAX start at once.
_HOMES = {
    "Backbone": "backbones.backbone",
    "DropPath": "backbones.layers",
    "Head": "methods.head",
    "InputError": "errors",
    "WhaleSelector": "selection.estimator",
    "calibrate": "experiment.external",
    "defaults": "config.loading",
    "evaluate": "experiment.external",
    "lattice": "shifting.offsets",
    "load": "model.file",
    "load_config": "config.loading",
    "run": "experiment.run",
    "shift_scores": "shifting.views",
    "whale_search": "selection.whale",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'jaxlesion' has no attribute {name!r}")
    return getattr(importlib.import_module(f"jaxlesion.{_HOMES[name]}"), name)
