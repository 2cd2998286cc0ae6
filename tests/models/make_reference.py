"""Stores the reference libraries' outputs, which let the tests check the networks without PyTorch.

With the `peers` extra installed: python -m tests.models.make_reference
"""

import json
from pathlib import Path

import numpy as np

from jaxlesion.benchmarks.seeded import seeded_variables
from jaxlesion.models.convert import to_published
from jaxlesion.models.zoo import PUBLISHED

FOLDER = Path(__file__).parent / "reference"
# The published size, and one that is odd and not square.
SHAPES = ((224, 224), (75, 97))
KEPT_LOGITS = slice(None, None, 10)


def pictures(shape):
    """Smooth blotches with some grain: on plain noise a trained network answers alike for every image."""
    random = np.random.RandomState(0)
    blotches = np.kron(random.uniform(0, 215, (2, 8, 8, 3)), np.ones((1, 28, 28, 1)))[
        :, : shape[0], : shape[1]
    ]
    return (blotches + random.uniform(0, 40, blotches.shape)).astype(np.uint8)


def seeded_state_dict(name):
    return to_published(name, seeded_variables(name, 1000))


def main():
    import timm
    import torch
    import torchvision

    def logits(network, mean, std):
        batches = [torch.from_numpy((pictures(shape) / 255 - mean) / std).float() for shape in SHAPES]
        with torch.no_grad():
            return np.stack([network.eval()(x.permute(0, 3, 1, 2))[:, KEPT_LOGITS] for x in batches])

    outputs, layouts = {}, {}
    for name, published in PUBLISHED.items():
        if name == "googlenet":
            network = torchvision.models.GoogLeNet(transform_input=True, init_weights=False)
            transform = torchvision.models.GoogLeNet_Weights.IMAGENET1K_V1.transforms()
            mean, std = transform.mean, transform.std
        else:
            network = timm.create_model(published.source.removeprefix("timm/"), pretrained=True)
            mean, std = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
            outputs[f"{name}-imagenet"] = logits(network, mean, std)
        seeded = {key: torch.from_numpy(value) for key, value in seeded_state_dict(name).items()}
        layouts[name] = {key: value.shape for key, value in network.state_dict().items() if key not in seeded}
        network.load_state_dict(network.state_dict() | seeded)
        outputs[f"{name}-seeded"] = logits(network, mean, std)
    np.savez_compressed(FOLDER / "logits.npz", **outputs)
    (FOLDER / "googlenet_extras.json").write_text(json.dumps(layouts["googlenet"]) + "\n")

    grid = torch.arange(12.0).reshape(3, 4)
    sample = torch.nn.BatchNorm1d(2).state_dict()
    sample.update(grid=grid, view=grid.T[1:], half=grid.half())
    torch.save(sample, FOLDER / "zip.pth")
    torch.save(sample, FOLDER / "stream.pth", _use_new_zipfile_serialization=False)


if __name__ == "__main__":
    main()
