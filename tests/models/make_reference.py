"""Stores the reference libraries' outputs, which let the tests check the networks without those libraries.

With the `peers` extra, Keras 3 and OpenCV 4 installed: python -m tests.models.make_reference [NETWORK...]
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import numpy as np

from jaxlesion.benchmarks.seeded import seeded_variables
from jaxlesion.models.convert import to_published
from jaxlesion.models.zoo import PUBLISHED
from tests.models.seeded_files import FOLDER, darknet_config, write_darknet19, write_nasnet_mobile

# The published size, and one that is odd and not square.
SHAPES = ((224, 224), (75, 97))
KEPT_LOGITS = slice(None, None, 10)
WITH_REAL_WEIGHTS = ("mobilenet_v2", "resnet18", "resnet50", "convnext_tiny")


def pictures(shape):
    """Smooth blotches with some grain: on plain noise a trained network answers alike for every image."""
    random = np.random.RandomState(0)
    blotches = np.kron(random.uniform(0, 215, (2, 8, 8, 3)), np.ones((1, 28, 28, 1)))[
        :, : shape[0], : shape[1]
    ]
    return (blotches + random.uniform(0, 40, blotches.shape)).astype(np.uint8)


def seeded_state_dict(name):
    return to_published(name, seeded_variables(name, 1000))


def from_pytorch(name):
    import timm
    import torch
    import torchvision

    def logits():
        batches = [torch.from_numpy((pictures(shape) / 255 - mean) / std).float() for shape in SHAPES]
        with torch.no_grad():
            return [network.eval()(x.permute(0, 3, 1, 2)) for x in batches]

    real = name in WITH_REAL_WEIGHTS
    seeded = {key: torch.from_numpy(value) for key, value in seeded_state_dict(name).items()}
    if name == "googlenet":
        network = torchvision.models.GoogLeNet(transform_input=True, init_weights=False)
        transform = torchvision.models.GoogLeNet_Weights.IMAGENET1K_V1.transforms()
        mean, std = transform.mean, transform.std
        extras = {key: value.shape for key, value in network.state_dict().items() if key not in seeded}
        (FOLDER / "googlenet_extras.json").write_text(json.dumps(extras) + "\n")
    else:
        network = timm.create_model(PUBLISHED[name].source.removeprefix("timm/"), pretrained=real)
        mean, std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
    outputs = {"imagenet": logits()} if real else {}
    network.load_state_dict(network.state_dict() | seeded)
    return outputs | {"seeded": logits()}


def from_opencv(folder):
    import cv2

    write_darknet19(folder / "seeded.weights")
    outputs = []
    for shape in SHAPES:
        (folder / "darknet19.cfg").write_text(darknet_config(shape))
        network = cv2.dnn.readNetFromDarknet(str(folder / "darknet19.cfg"), str(folder / "seeded.weights"))
        network.setInput(cv2.dnn.blobFromImages(list(pictures(shape)), 1 / 255))
        outputs.append(network.forward().reshape(2, -1))
    return {"seeded": outputs}


def from_keras(folder):
    """The pooled features, since the published file has no head."""
    os.environ["KERAS_BACKEND"] = "jax"
    from keras.applications import nasnet

    networks = [nasnet.NASNetMobile((*s, 3), include_top=False, weights=None, pooling="avg") for s in SHAPES]
    layers = {
        layer.name: {w.name: w.shape for w in layer.weights} for layer in networks[0].layers if layer.weights
    }
    (FOLDER / "nasnet_layers.json").write_text(json.dumps(layers, separators=",:") + "\n")
    write_nasnet_mobile(folder / "seeded.h5")
    outputs = []
    for network, shape in zip(networks, SHAPES, strict=True):
        network.load_weights(folder / "seeded.h5")
        outputs.append(network.predict_on_batch(nasnet.preprocess_input(pictures(shape).astype(np.float32))))
    return {"seeded": outputs}


def save_torch_samples():
    import torch

    grid = torch.arange(12.0).reshape(3, 4)
    sample = torch.nn.BatchNorm1d(2).state_dict()
    sample.update(grid=grid, view=grid.T[1:], half=grid.half())
    torch.save(sample, FOLDER / "zip.pth")
    torch.save(sample, FOLDER / "stream.pth", _use_new_zipfile_serialization=False)


def main(names):
    stored = dict(np.load(FOLDER / "logits.npz")) if names else {}
    others = {"darknet19": from_opencv, "nasnet_mobile": from_keras}
    for name in names or PUBLISHED:
        with tempfile.TemporaryDirectory() as folder:
            outputs = others[name](Path(folder)) if name in others else from_pytorch(name)
        stored |= {f"{name}-{kind}": np.stack(output)[..., KEPT_LOGITS] for kind, output in outputs.items()}
    np.savez_compressed(FOLDER / "logits.npz", **stored)
    if not names:
        save_torch_samples()


if __name__ == "__main__":
    main(sys.argv[1:])
