"""Nested dicts of arrays as one safetensors file, which holds no code."""

import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import jax
import numpy as np
import safetensors
import safetensors.numpy
from flax import traverse_util

from jaxlesion.errors import DamagedError
from jaxlesion.runtime.files import replacing
from jaxlesion.runtime.quantization import packed, unpacked

CHECKSUM = "checksum"

# Arrays by name, in dicts that may be nested.
Arrays = dict[str, Any]


def save_tree(
    path: Path, tree: dict, description: Mapping[str, Any] | None = None, *, pack: bool = False
) -> None:
    flat = packed(flattened(tree)) if pack else flattened(tree)
    description = {**(description or {}), CHECKSUM: checksum(flat, description or {})}
    # Under one key, since safetensors writes several in an order that varies.
    with replacing(path) as temporary:
        temporary.write_bytes(safetensors.numpy.save(flat, {"jaxlesion": json.dumps(description)}))


def load_tree(path: Path) -> tuple[dict, dict[str, Any]]:
    """The tree and its description. Files of format 1 have no `CHECKSUM` in that, and go unchecked."""
    try:
        with safetensors.safe_open(path, "numpy") as file:
            flat = {key: file.get_tensor(key) for key in file.keys()}  # noqa: SIM118 (not a dict)
            description = dict(json.loads((file.metadata() or {}).get("jaxlesion", "null")) or {})
    except (safetensors.SafetensorError, ValueError, TypeError) as error:
        raise DamagedError(path, error) from error
    described = {key: value for key, value in description.items() if key != CHECKSUM}
    if CHECKSUM in description and description[CHECKSUM] != checksum(flat, described):
        raise DamagedError(path, "it does not match its checksum")
    return traverse_util.unflatten_dict(unpacked(flat), sep="/"), description


def flattened(tree: dict) -> dict[str, np.ndarray]:
    return {
        key: np.asarray(leaf, order="C") for key, leaf in traverse_util.flatten_dict(tree, sep="/").items()
    }


def checksum(flat: Mapping[str, np.ndarray], description: Any) -> str:
    """Of the names, types, shapes and values, and of any JSON that goes with them."""
    layout = [(key, flat[key].dtype.str, flat[key].shape) for key in sorted(flat)]
    return hashlib.sha256(json.dumps([description, layout, fingerprint(dict(flat))]).encode()).hexdigest()


def fingerprint(tree: dict) -> str:
    digest = hashlib.sha256()
    for leaf in jax.tree.leaves(tree):
        digest.update(np.ascontiguousarray(leaf).ravel().view(np.uint8))
    return digest.hexdigest()
