"""A training epoch, from decoded images: batches, augmentation, forward, backward and AdamW."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlesion.backbones import catalog
from jaxlesion.backbones.backbone import Variables
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.benchmarks import machine
from jaxlesion.benchmarks.arithmetic import flops
from jaxlesion.benchmarks.inputs.seeded import seeded_variables
from jaxlesion.benchmarks.timing import OURS, Row, race, rows, timed
from jaxlesion.config.schema import Augment, Recipe
from jaxlesion.training.augment import DRAWS
from jaxlesion.training.classification import objective, training_classifier
from jaxlesion.training.feeding import Examples, feed
from jaxlesion.training.sampling import epoch_batches
from jaxlesion.training.step import make_step

USUAL = ("mobilenet_v2", "resnet18")
ALL = tuple(name for name in catalog.NAMES if name != "tiny")
CLASSES, ROUNDS, BUDGET = 7, 4, 30
TOLERANCES = {"float32": 1e-3, "bfloat16": 0.25}
AUGMENT = Augment(translate=0.05, colour=0.2)


def _recipe(batch: int, precision: Any) -> Recipe:
    """The whole network learns. There is no dropout, so that both sides' first losses can be compared."""
    return Recipe(
        batch_size=batch,
        learning_rate=1e-5,
        schedule="constant",
        warmup=0.0,
        weight_decay=0.01,
        dropout=0.0,
        precision=precision,
    )


def _ours(
    classifier: Classifier, variables: Variables, recipe: Recipe, data: Examples
) -> Callable[[np.ndarray], float]:
    start, step = make_step(objective(classifier, variables, recipe, AUGMENT, 1))
    state, key, batches = start(variables), jax.random.key(0), feed(data)

    def steps(table: np.ndarray) -> float:
        nonlocal state
        losses = []
        for batch in batches(table):
            state, loss = step(key, state, batch)
            losses.append(loss)
        jax.block_until_ready(state)
        return float(losses[0])

    return steps


def run(
    name: str, size: int, images: int, *, compile: bool, batch: int = 16, precision: str = "float32"
) -> list[Row]:
    """The cold time is the first step's. Both sides augment it alike, and their losses must agree."""
    recipe, variables = _recipe(batch, precision), seeded_variables(name, CLASSES)
    pixels = np.random.RandomState(0).randint(0, 256, (images, size, size, 3), np.uint8)
    data = Examples(pixels.__getitem__, np.arange(images) % CLASSES)
    network = training_classifier(catalog.find(name, download=False).sized(size), CLASSES, recipe)
    table = epoch_batches(0, 0, data.labels, batch, 0.0)
    starting, ours = timed(lambda: _ours(network, variables, recipe, data))
    cold, loss = timed(lambda: ours(table[:1]))
    peak = machine.peak_megabytes()

    from jaxlesion.benchmarks.baselines.training import pytorch

    draws = np.asarray(
        jax.random.uniform(jax.random.split(jax.random.fold_in(jax.random.key(0), 0))[0], (batch, DRAWS))
    )
    kinds = {"PyTorch": False, "torch.compile": True} if compile else {"PyTorch": False}
    peers = {
        peer: pytorch(name, variables, recipe, AUGMENT, data, draws, compiled=kind)
        for peer, kind in kinds.items()
    }
    losses = {OURS: loss} | {peer: steps(table[:1]) for peer, steps in peers.items()}
    epochs = {side: functools.partial(steps, table) for side, steps in {OURS: ours, **peers}.items()}
    seconds, _ = race(f"training, {name}", epochs, ROUNDS, BUDGET)
    # Each of the two gradients costs what the forward pass does.
    done = 3 * len(table) * flops(functools.partial(network.logits, variables), pixels[0], batch)
    return rows(
        "training",
        f"{name}, {len(table)} steps of {batch} x {size} px"
        + ("" if precision == "float32" else f", {precision}"),
        seconds,
        losses,
        TOLERANCES[precision],
        cold_seconds=starting + cold,
        peak_megabytes=peak,
        **machine.rates(done, seconds[OURS], precision),
    )
