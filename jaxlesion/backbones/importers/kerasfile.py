"""Reads NASNet-Mobile from the HDF5 weights format of Keras 2, without Keras.

Keras pairs a file's layers with its own by order, and has renamed some since NASNet was published. Its
order is by distance from the output, so a cell's branches interleave.
"""

from pathlib import Path
from typing import Any

import numpy as np

from jaxlesion.backbones.nasnet import CELLS

# A layer's tensors by their number, each with its axes in PyTorch's order.
_TENSORS: dict[int, dict[str, tuple[int, ...]]] = {
    1: {"weight": (3, 2, 0, 1)},
    2: {"depthwise.weight": (2, 3, 0, 1), "pointwise.weight": (3, 2, 0, 1)},
    4: dict.fromkeys(("weight", "bias", "running_mean", "running_var"), (0,)),
}
# The layers that prepare a cell's two inputs.
_HALVE = "adjust_conv_1 adjust_conv_2"
_STEM_INPUTS = {
    "stem_1": "reduction_conv_1 reduction_bn_1",
    "stem_2": f"{_HALVE} reduction_conv_1 reduction_bn_1 adjust_bn",
}
_REDUCTION_INPUTS = "reduction_conv_1 adjust_conv_projection reduction_bn_1 adjust_bn"
_NORMAL_INPUTS = "normal_conv_1 adjust_bn normal_bn_1"
# Separable convolutions at one distance from the output: first or second of the branch, and the branches.
_WAVES = {
    "reduction": (
        (1, "left1 right1"),
        (2, "left1 right1"),
        (1, "right2"),
        (1, "right3 left4"),
        (2, "right2"),
        (2, "right3 left4"),
    ),
    "normal": ((1, "left1 right1 left2 right2 left5"), (2, "left1 right1 left2 right2 left5")),
}


def _cell(kind: str, cell: object, inputs: str) -> list[str]:
    separable = [
        f"separable_conv_{number}{layer}_{kind}_{branch}"
        for number, branches in _WAVES[kind]
        for layer in ("", "_bn")
        for branch in branches.split()
    ]
    return [f"{layer}_{cell}" for layer in inputs.split() + separable]


def _layer_order() -> list[str]:
    """The layers that have weights, as Keras 3 names and orders them."""
    order = ["stem_conv1", "stem_bn1"]
    for reduction, normals in CELLS.values():
        order += _cell("reduction", reduction, _STEM_INPUTS.get(reduction, _REDUCTION_INPUTS))
        for place, normal in enumerate(normals):
            order += _cell(
                "normal", normal, f"{'adjust_conv_projection' if place else _HALVE} {_NORMAL_INPUTS}"
            )
    return order


def _listed(group: Any, attribute: str) -> dict[str, Any]:
    if attribute not in group.attrs:
        raise ValueError(f"it has no {attribute}, so it is not in the format of Keras 2")
    names = [name.decode() if isinstance(name, bytes) else name for name in group.attrs[attribute]]
    return {name: group[name] for name in names}


def read_nasnet_mobile(path: Path) -> dict[str, np.ndarray]:
    """The tensors, laid out as in PyTorch."""
    import h5py

    if path.is_file() and not h5py.is_hdf5(path):
        raise ValueError("it is not an HDF5 file")
    with h5py.File(path) as file:
        layers = {
            name: arrays
            for name, layer in _listed(file, "layer_names").items()
            if (arrays := [np.asarray(tensor) for tensor in _listed(layer, "weight_names").values()])
        }
    order = _layer_order()
    if len(layers) != len(order):
        raise ValueError(
            f"it has {len(layers)} layers with weights, and the network without its top has {len(order)}"
        )
    # Names that are all today's are surer than an order, which the writer's version of Keras decided.
    named = layers if set(layers) == set(order) else dict(zip(order, layers.values(), strict=True))
    tensors = {}
    for name, arrays in named.items():
        leaves = _TENSORS.get(len(arrays), {})
        if [array.ndim for array in arrays] != [len(axes) for axes in leaves.values()]:
            raise ValueError(f"{name} has tensors of the shapes {[array.shape for array in arrays]}")
        for (leaf, axes), array in zip(leaves.items(), arrays, strict=True):
            tensors[f"{name}.{leaf}"] = array.transpose(axes)
    return tensors
