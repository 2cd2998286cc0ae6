"""One training step: forward, backward and AdamW, in float32, on a batch that is already in memory."""

from collections.abc import Callable, Sequence

import jax
import numpy as np

from jaxlesion.benchmarks import peers
from jaxlesion.benchmarks.seeded import seeded_variables
from jaxlesion.benchmarks.timing import OURS, Row, race, rows
from jaxlesion.models.network import Variables
from jaxlesion.models.zoo import ARCHITECTURES
from jaxlesion.pipeline.config import defaults
from jaxlesion.pipeline.members import plan
from jaxlesion.training.recipe import Recipe
from jaxlesion.training.step import make_step, training_network

NETWORKS = ("mobilenet_v2", "resnet18", "convnext_tiny")
BATCH, CLASSES, ROUNDS = 16, 7, 6

# Takes one step and returns its loss.
Step = Callable[[], np.ndarray]


def _ours(name: str, variables: Variables, recipe: Recipe, images: np.ndarray, labels: np.ndarray) -> Step:
    start, step = make_step(training_network(ARCHITECTURES[name], CLASSES, recipe), recipe, ROUNDS)
    state, key = start(variables), jax.random.key(0)

    def one_step() -> np.ndarray:
        nonlocal state
        state, loss = jax.block_until_ready(step(key, state, images, labels))
        return np.asarray(loss)

    return one_step


def _pytorch(
    name: str, variables: Variables, recipe: Recipe, images: np.ndarray, labels: np.ndarray, compiled: bool
) -> Step:
    import torch

    network = peers.torch_network(name, variables).train().to(memory_format=torch.channels_last)
    optimizer = torch.optim.AdamW(network.parameters(), recipe.learning_rate, fused=True)
    forward = torch.compile(network) if compiled else network
    x, y = torch.from_numpy(peers.normalized(name, images)).permute(0, 3, 1, 2), torch.from_numpy(labels)

    def one_step() -> np.ndarray:
        optimizer.zero_grad()
        output = forward(x)
        loss = torch.nn.functional.cross_entropy(getattr(output, "logits", output), y)
        loss.backward()
        optimizer.step()
        return loss.detach().numpy()

    return one_step


def run(networks: Sequence[str], size: int, *, compile: bool) -> list[Row]:
    """The difference is that of the first step's loss. That step also compiles, so it is never the best."""
    config = defaults()
    config.augment.enabled = False
    config.train.update(dropout=0.0, precision="float32", schedule="constant", warmup=0.0, learning_rate=1e-5)
    images = np.random.RandomState(0).randint(0, 256, (BATCH, size, size, 3), np.uint8)
    results = []
    for name in networks:
        work = (
            name,
            seeded_variables(name, CLASSES),
            plan(config)[0].recipe,
            images,
            np.arange(BATCH) % CLASSES,
        )
        contenders = {OURS: _ours(*work), "PyTorch": _pytorch(*work, compiled=False)}
        if compile:
            contenders["torch.compile"] = _pytorch(*work, compiled=True)
        results += rows(
            "training", f"{name}, {BATCH} x {size} px", *race(f"training {name}", contenders, ROUNDS)
        )
    return results
