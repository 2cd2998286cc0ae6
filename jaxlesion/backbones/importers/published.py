"""Between our variables and a file's tensors. Every tensor and every leaf must find its partner."""

import dataclasses
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from flax import traverse_util

from jaxlesion.backbones.backbone import STORED_NAMES, Backbone, Variables
from jaxlesion.backbones.classifier import with_new_head
from jaxlesion.backbones.importers.torchfile import read_state_dict
from jaxlesion.errors import InputError, some

_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "variance": "running_var"}
_LEAVES |= {"ls1": "ls1.gamma", "ls2": "ls2.gamma"}
# Our axes in PyTorch's order, by rank: it stores [out, in] and [out, in, height, width].
_TORCH_AXES = {1: (0,), 2: (1, 0), 3: (0, 1, 2), 4: (3, 2, 0, 1)}


@dataclasses.dataclass(frozen=True)
class Published:
    """`source` is a Hugging Face repository, or an address whose file `download` holds to `checks`.

    The first pattern of `modules` that matches one of our modules' paths gives its published name; a
    BatchNorm's path ends in `/bn`. `unused` matches the published tensors that we have no use for.
    """

    source: str
    modules: dict[str, str]
    unused: str = r".*\.num_batches_tracked"
    read: Callable[[Path], dict[str, np.ndarray]] = read_state_dict
    checks: dict[str, Any] = dataclasses.field(default_factory=dict)


def _published_names(modules: Mapping[str, str], variables: Variables) -> dict[tuple[str, ...], str]:
    paths = [path for path in traverse_util.flatten_dict(variables) if "head" in modules or path[1] != "head"]
    batch_norms = {path[1:-1] for path in paths if path[0] == "batch_stats"}
    names = {}
    for path in paths:
        module = "/".join(path[1:-1]) + ("/bn" if path[1:-1] in batch_norms else "")
        matches = ((re.fullmatch(ours, module), theirs) for ours, theirs in modules.items())
        published = next(match.expand(theirs) for match, theirs in matches if match)
        names[path] = f"{published}.{_LEAVES.get(path[-1], path[-1])}".lstrip(".")
    return names


def to_published(backbone: Backbone, variables: Variables) -> dict[str, np.ndarray]:
    """The state dict that the reference library loads."""
    flat = traverse_util.flatten_dict(variables)
    return {
        theirs: np.asarray(flat[path]).transpose(_TORCH_AXES[flat[path].ndim]).copy()
        for path, theirs in _published_names(backbone.weights.modules, variables).items()
    }


def from_published(
    backbone: Backbone, tensors: Mapping[str, np.ndarray], origin: object = "The weights"
) -> Variables:
    """Our variables for a state dict, with its head if it has one, whatever the number of classes."""
    published: Published = backbone.weights
    head = tensors.get(f"{published.modules.get('head')}.bias")
    abstract = backbone.layout.variables
    if head is not None:
        abstract = with_new_head(backbone, abstract, head.size)
    names, leaves = _published_names(published.modules, abstract), traverse_util.flatten_dict(abstract)
    shapes = {key: tuple(leaves[p].shape[a] for a in _TORCH_AXES[leaves[p].ndim]) for p, key in names.items()}
    given = {key: value for key, value in tensors.items() if not re.fullmatch(published.unused, key)}
    if faults := _faults(shapes, given):
        raise InputError(
            f"{origin} cannot be loaded into {backbone.name} ({faults}). "
            f"Use a file laid out like {published.source}."
        )
    return traverse_util.unflatten_dict(
        {
            path: np.ascontiguousarray(
                given[key].transpose(*np.argsort(_TORCH_AXES[given[key].ndim])), np.float32
            )
            for path, key in names.items()
        }
    )


def from_flax(backbone: Backbone, variables: Mapping[str, Any], origin: object) -> Variables:
    """Our variables for a module's own, which are nested or have keys such as `params/Conv_0/kernel`."""
    leaves = traverse_util.flatten_dict(backbone.layout.variables, sep="/")
    given = {}
    for key, value in traverse_util.flatten_dict(dict(variables), sep="/").items():
        kind, *path = key.split("/")
        given["/".join([kind, *(STORED_NAMES.get(name, name) for name in path[:1]), *path[1:]])] = np.asarray(
            value
        )
    if faults := _faults({key: leaf.shape for key, leaf in leaves.items()}, given):
        raise InputError(f"{origin} cannot be loaded into {backbone.name} ({faults}).")
    return traverse_util.unflatten_dict(
        {k: given[k].astype(leaf.dtype) for k, leaf in leaves.items()}, sep="/"
    )


def _faults(shapes: Mapping[str, tuple[int, ...]], given: Mapping[str, np.ndarray]) -> str:
    faults = {
        "missing": [key for key in shapes if key not in given],
        "unused": [key for key in given if key not in shapes],
        "of another shape": [key for key in shapes if key in given and given[key].shape != shapes[key]],
        "not finite": [key for key, value in given.items() if not np.isfinite(value).all()],
    }
    return "; ".join(f"tensors {fault}: {some(keys, 3)}" for fault, keys in faults.items() if keys)
