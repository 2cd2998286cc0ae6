"""Stores the reference libraries' outputs, which let the tests check the networks without those libraries.

With the `peers` extra, Keras 3 and OpenCV 4 installed: python -m tests.backbones.make_reference [NETWORK...]

Among the names, `families` means the small rows and the repositories, and `rows` a check of every row.
"""

import json
import os
import sys
import tempfile
from pathlib import Path

import jax
import numpy as np

from jaxlesion.backbones import variants, weights
from jaxlesion.backbones.catalog import NAMES, find
from jaxlesion.backbones.classifier import with_new_head
from jaxlesion.backbones.importers.published import to_published
from jaxlesion.benchmarks.inputs.seeded import seeded_variables
from tests.backbones import small_rows
from tests.backbones.seeded_files import FOLDER, darknet_config, write_darknet19, write_nasnet_mobile

# The published size, and one that is odd and not square.
SHAPES = ((224, 224), (75, 97))
KEPT_LOGITS = slice(None, None, 10)
PUBLISHED = [name for name in NAMES if name != "tiny"]
# The repositories whose real weights are held to timm's features, at a size that is quick.
REPOSITORIES = (
    "timm/vit_small_patch14_reg4_dinov2.lvd142m",
    "facebook/dinov2-small",
    "facebook/dinov2-base",
    "timm/tf_efficientnet_b0.ns_jft_in1k",
    "timm/tf_efficientnetv2_s.in21k_ft_in1k",
)
WITH_REAL_WEIGHTS = ("mobilenet_v2", "resnet18", "resnet50", "convnext_tiny")


def pictures(shape):
    """Smooth blotches with some grain: on plain noise a trained network answers alike for every image."""
    random = np.random.RandomState(0)
    blotches = np.kron(random.uniform(0, 215, (2, 8, 8, 3)), np.ones((1, 28, 28, 1)))[
        :, : shape[0], : shape[1]
    ]
    return (blotches + random.uniform(0, 40, blotches.shape)).astype(np.uint8)


def seeded_state_dict(name):
    return to_published(find(name), seeded_variables(name, 1000))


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
        network = timm.create_model(find(name).weights.source.removeprefix("timm/"), pretrained=real)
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


def of_small_row(name):
    """Logits in inference, and gradients in training."""
    import timm
    import torch

    backbone, (_, architecture, options) = small_rows.backbone(name), small_rows.ROWS[name]
    if architecture.startswith("_gen"):
        # timm's EfficientNets can be scaled only by their generators.
        network = getattr(timm.models.efficientnet, architecture)(**options, num_classes=small_rows.CLASSES)
    else:
        network = timm.create_model(architecture, **options, num_classes=small_rows.CLASSES)
    seeded = to_published(backbone, small_rows.variables(name))
    network.load_state_dict({key: torch.from_numpy(value) for key, value in seeded.items()})
    x = _normalised(backbone.mean, backbone.std)
    logits = network.double().eval()(x).detach().numpy()
    (network.train()(x) * torch.from_numpy(small_rows.COTANGENT)).sum().backward()
    gradients = {key: value.grad.numpy() for key, value in network.named_parameters()}
    return {f"{name}-logits": logits, f"{name}-gradients": small_rows.summary(gradients)}


def of_repository(name):
    """timm has no reader of the transformers layout, so there it is given the tensors as we rename them."""
    import timm
    import torch

    if name.startswith("timm/"):
        options = {"dynamic_img_size": True} if "vit" in name else {}
        network = timm.create_model(f"hf-hub:{name}", pretrained=True, num_classes=0, **options)
    else:
        network = timm.create_model(f"vit_{name.split('-')[1]}_patch14_dinov2", dynamic_img_size=True)
        tensors = to_published(find(name), weights.starting(find(name), "pretrained"))
        network.load_state_dict({key: torch.from_numpy(value) for key, value in tensors.items()})
    x = _normalised(network.pretrained_cfg["mean"], network.pretrained_cfg["std"]).float()
    return {name: network.eval()(x).detach().numpy()[:, KEPT_LOGITS]}


def _normalised(mean, std):
    import torch

    return torch.from_numpy((pictures(small_rows.SHAPE) / 255 - mean) / std).permute(0, 3, 1, 2)


def check_rows():
    """Every row against timm's: its tensors' names and shapes, and each tag's mean and deviation."""
    import timm
    import torch

    for architecture in (name for rows in variants.FAMILIES.values() for name in rows):
        backbone = find(f"timm/{architecture}.any", download=False)
        abstract = with_new_head(backbone, backbone.layout.variables, 3)
        ours = to_published(backbone, jax.tree.map(lambda leaf: np.zeros(leaf.shape, bool), abstract))
        with torch.device("meta"):
            theirs = timm.create_model(architecture, num_classes=3).state_dict()
        shapes = {key: tuple(value.shape) for key, value in theirs.items() if "num_batches" not in key}
        assert {key: value.shape for key, value in ours.items()} == shapes, architecture
        for name in timm.list_pretrained(f"{architecture}.*"):
            config = timm.get_pretrained_cfg(name)
            assert variants.normalisation(f"timm/{name}") == (tuple(config.mean), tuple(config.std)), name


def main(names):
    if "rows" in names or not names:
        check_rows()
    if "families" in names or not names:
        each = [*map(of_small_row, small_rows.ROWS), *map(of_repository, REPOSITORIES)]
        np.savez_compressed(
            FOLDER / "families.npz", **{k: np.float32(v) for own in each for k, v in own.items()}
        )
    stored = dict(np.load(FOLDER / "logits.npz")) if names else {}
    others = {"darknet19": from_opencv, "nasnet_mobile": from_keras}
    for name in (name for name in PUBLISHED if name in names or not names):
        with tempfile.TemporaryDirectory() as folder:
            outputs = others[name](Path(folder)) if name in others else from_pytorch(name)
        stored |= {f"{name}-{kind}": np.stack(output)[..., KEPT_LOGITS] for kind, output in outputs.items()}
    np.savez_compressed(FOLDER / "logits.npz", **stored)
    if not names:
        save_torch_samples()


if __name__ == "__main__":
    main(sys.argv[1:])
