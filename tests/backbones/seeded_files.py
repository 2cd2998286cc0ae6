"""Seeded weights in Darknet's and Keras's formats, written without the importers' own tables."""

import json
import math
import struct
from pathlib import Path

import h5py
import numpy as np

FOLDER = Path(__file__).parent / "reference"
# Each convolution's channels and size, in the groups that the pools separate.
DARKNET19 = [
    [(32, 3)],
    [(64, 3)],
    [(128, 3), (64, 1), (128, 3)],
    [(256, 3), (128, 1), (256, 3)],
    [(512, 3), (256, 1)] * 2 + [(512, 3)],
    [(1024, 3), (512, 1)] * 2 + [(1024, 3)],
]


def darknet_config(shape):
    pool = "[maxpool]\nsize=2\nstride=2\n"
    unit = "[convolutional]\nbatch_normalize={}\nfilters={}\nsize={}\nstride=1\npad=1\nactivation={}\n"
    body = pool.join("".join(unit.format(1, *layer, "leaky") for layer in group) for group in DARKNET19)
    head = unit.format(0, 1000, 1, "linear") + "[avgpool]\n"
    return f"[net]\nheight={shape[0]}\nwidth={shape[1]}\nchannels=3\n{body}{head}"


def write_darknet19(path, minor=2):
    random, parts, channels = np.random.RandomState(0), [], 3
    for features, size in (layer for group in DARKNET19 for layer in group):
        # Variances this small show a wrong epsilon.
        ranges = (-0.2, 0.2), (0.7, 1.2), (-0.002, 0.002), (0.7e-4, 1.2e-4)
        parts += [random.uniform(*limits, features) for limits in ranges]
        fan_in = channels * size**2
        parts.append(random.uniform(-0.01, 0.01, features * fan_in) * math.sqrt(6 / fan_in))
        channels = features
    parts += [random.uniform(-0.2, 0.2, 1000), random.uniform(-0.1, 0.1, 1000 * channels)]
    header = struct.pack("<3iq" if minor >= 2 else "<4i", 0, minor, 0, 204_800_000)
    path.write_bytes(header + np.concatenate(parts, dtype="<f4").tobytes())


def nasnet_layers():
    """Each layer's tensors by name, in the order of Keras's own model."""
    random = np.random.RandomState(0)

    def draw(name, shape):
        if name.endswith("kernel"):
            # A gain below He's makes up for the cells' sums, so that the last biases still show.
            return random.uniform(-1, 1, shape) * math.sqrt(
                3.3 / math.prod(shape[: 2 if "depth" in name else 3])
            )
        return random.uniform(*((-0.2, 0.2) if name in ("beta", "moving_mean") else (0.7, 1.2)), shape)

    return {
        layer: {name: draw(name, shape).astype(np.float32) for name, shape in shapes.items()}
        for layer, shapes in json.loads((FOLDER / "nasnet_layers.json").read_text()).items()
    }


def write_keras(path, layers):
    """As Keras 2 saved weights: names are bytes, and layers without weights are listed too."""
    layers = {"input_1": {}} | layers
    with h5py.File(path, "w") as file:
        file.attrs["layer_names"] = np.array(list(layers), "S")
        for layer, tensors in layers.items():
            group, names = file.create_group(layer), [f"{layer}/{name}:0" for name in tensors]
            group.attrs["weight_names"] = np.array(names, "S") if names else []
            group.update(zip(names, tensors.values(), strict=True))


def write_nasnet_mobile(path):
    """With the names that one branch had when the network was published."""
    layers = nasnet_layers()
    write_keras(path, {name.replace("reduction_right1", "reduction_1"): layers[name] for name in layers})


WRITERS = {"darknet19": write_darknet19, "nasnet_mobile": write_nasnet_mobile}
