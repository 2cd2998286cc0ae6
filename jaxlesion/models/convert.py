"""Between our variables and a published state dict. Every tensor and every leaf must find its partner."""

import functools
import re
from collections.abc import Mapping

import jax
import numpy as np
from flax import traverse_util

from jaxlesion.errors import InputError, some
from jaxlesion.models.network import Network, Variables
from jaxlesion.models.zoo import ARCHITECTURES, PUBLISHED

_LEAVES = {"kernel": "weight", "scale": "weight", "mean": "running_mean", "variance": "running_var"}
# Our axes in PyTorch's order, by rank: it stores [out, in] and [out, in, height, width].
_TORCH_AXES = {1: (0,), 2: (1, 0), 4: (3, 2, 0, 1)}


@functools.cache
def abstract_variables(name: str, classes: int) -> Variables:
    """The shapes and types of a network's variables, without computing them."""
    images = jax.ShapeDtypeStruct((1, 32, 32, 3), np.float32)
    return jax.eval_shape(Network(ARCHITECTURES[name], classes).init, jax.random.key(0), images)


def _published_names(name: str, variables: Variables) -> dict[tuple[str, ...], str]:
    has_head = "head" in PUBLISHED[name].modules
    paths = [path for path in traverse_util.flatten_dict(variables) if has_head or path[1] != "head"]
    batch_norms = {path[1:-1] for path in paths if path[0] == "batch_stats"}
    names = {}
    for path in paths:
        module = "/".join(path[1:-1]) + ("/bn" if path[1:-1] in batch_norms else "")
        matches = ((re.fullmatch(ours, module), theirs) for ours, theirs in PUBLISHED[name].modules.items())
        published = next(match.expand(theirs) for match, theirs in matches if match)
        names[path] = f"{published}.{_LEAVES.get(path[-1], path[-1])}"
    return names


def to_published(name: str, variables: Variables) -> dict[str, np.ndarray]:
    """The state dict that the reference library loads."""
    flat = traverse_util.flatten_dict(variables)
    return {
        theirs: np.asarray(flat[path]).transpose(_TORCH_AXES[flat[path].ndim]).copy()
        for path, theirs in _published_names(name, variables).items()
    }


def from_published(name: str, tensors: Mapping[str, np.ndarray], origin: object = "The weights") -> Variables:
    """Our variables for a state dict, with its head if it has one, whatever the number of classes."""
    head = tensors.get(f"{PUBLISHED[name].modules.get('head')}.bias", np.empty(1000))
    abstract = abstract_variables(name, head.size)
    names, leaves = _published_names(name, abstract), traverse_util.flatten_dict(abstract)
    shapes = {key: tuple(leaves[p].shape[a] for a in _TORCH_AXES[leaves[p].ndim]) for p, key in names.items()}
    given = {key: value for key, value in tensors.items() if not re.fullmatch(PUBLISHED[name].unused, key)}
    faults = {
        "missing": [key for key in shapes if key not in given],
        "unused": [key for key in given if key not in shapes],
        "of another shape": [key for key in shapes if key in given and given[key].shape != shapes[key]],
        "not finite": [key for key, value in given.items() if not np.isfinite(value).all()],
    }
    if found := [f"tensors {fault}: {some(keys, 3)}" for fault, keys in faults.items() if keys]:
        raise InputError(
            f"{origin} cannot be loaded into {name} ({'; '.join(found)}). "
            f"Use a file laid out like {PUBLISHED[name].source}."
        )
    return traverse_util.unflatten_dict(
        {
            path: np.ascontiguousarray(
                given[key].transpose(np.argsort(_TORCH_AXES[given[key].ndim])), np.float32
            )
            for path, key in names.items()
        }
    )
