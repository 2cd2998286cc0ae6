"""Training steps as the recipes take them, from decoded images: crops, forward, backward and AdamW."""

import dataclasses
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
from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.kernels.products import cpu_has_bfloat16
from jaxlesion.training.augment import source_size
from jaxlesion.training.classification import objective, training_classifier
from jaxlesion.training.feeding import Examples, feed
from jaxlesion.training.sampling import epoch_batches
from jaxlesion.training.step import ahead, in_turn, make_step

# Any other network learns as a whole. The rate is small, so that seeded weights stay finite.
_WHOLE = Recipe(size=224, learning_rate=1e-5, clip_norm=2.0)
_changed = functools.partial(dataclasses.replace, _WHOLE)
RECIPES = {
    "mobilenet_v2": _changed(size=128, frozen_stages=2),
    "resnet18": _changed(size=128, frozen_stages=2),
    "timm/tf_efficientnetv2_s.in21k_ft_in1k": _changed(size=160, frozen_stages=3, drop_path=0.1),
    "timm/vit_small_patch14_reg4_dinov2.lvd142m": _changed(
        size=168, frozen_stages=5, drop_path=0.1, dropout=0.0, layer_decay=0.85
    ),
}
USUAL = tuple(RECIPES)
ALL = tuple(dict.fromkeys([*USUAL, *(name for name in catalog.NAMES if name != "tiny")]))
AUGMENT = Augment(crop=0.45, colour=0.2)
CLASSES, ROUNDS, BUDGET = 7, 3, 90
TOLERANCES = {False: 1e-3, True: 0.25}


def _ours(
    classifier: Classifier, variables: Variables, recipe: Recipe, data: Examples
) -> Callable[[np.ndarray], None]:
    minimised = objective(classifier, variables, recipe, AUGMENT, 10**6)
    start, step = make_step(minimised)
    state, key, batches = start(variables), jax.random.key(0), feed(data)

    def steps(table: np.ndarray) -> None:
        nonlocal state
        for batch in ahead(minimised, key, variables, batches(table), 0):
            state, _ = step(key, in_turn(state), batch)
        jax.block_until_ready(state)

    return steps


def run(name: str, size: int, images: int, *, compile: bool, **changes: Any) -> list[Row]:
    """At the recipe's own size if `size` is 0. The cold time is the first step's."""
    recipe, variables = (
        dataclasses.replace(RECIPES.get(name, _WHOLE), **changes),
        seeded_variables(name, CLASSES),
    )
    backbone, batch = catalog.find(name, download=False).sized(size or recipe.size), recipe.batch_size
    side = source_size(backbone.size, AUGMENT)
    pixels = np.random.RandomState(0).randint(0, 256, (images, side, side, 3), np.uint8)
    data = Examples(pixels.__getitem__, np.arange(images) % CLASSES)
    network = training_classifier(backbone, CLASSES, recipe)
    table = epoch_batches(0, 0, data.labels, batch, 0.0)
    starting, ours = timed(lambda: _ours(network, variables, recipe, data))
    cold, _ = timed(lambda: ours(table[:1]))
    ours(table)  # Memory peaks only once steps follow each other.
    peak, trial = machine.peak_megabytes(), pixels[table[0], : backbone.size, : backbone.size]

    from jaxlesion.benchmarks.baselines.training import pytorch

    certain = dataclasses.replace(network, dropout=0.0, drop_path=0.0)
    epochs, logits = {OURS: ours}, {OURS: jax.jit(certain.train)(variables, trial, jax.random.key(0))[0]}
    halves = [False, True][: 1 + cpu_has_bfloat16()] if on_cpu() else [True]
    for half in halves:
        for peer in ["PyTorch", "torch.compile"][: 1 + compile]:
            side_name = peer + ", bfloat16" * (half and on_cpu())
            epochs[side_name], logits[side_name] = pytorch(
                backbone, variables, recipe, AUGMENT, data, trial, half=half, compiled=peer != "PyTorch"
            )
    for steps in epochs.values():
        steps(table[:3])
    seconds, _ = race(
        f"training, {name}", {n: functools.partial(own, table) for n, own in epochs.items()}, ROUNDS, BUDGET
    )
    whole = flops(functools.partial(network.logits, variables), trial[0], batch)
    frozen = flops(lambda x: jax.tree.leaves(network.frozen_part(variables, x))[0], trial[0], batch)
    # Each of the two gradients costs what the forward pass does.
    done = len(table) * (3 * whole - 2 * frozen)
    return rows(
        "training",
        f"{name.removeprefix('timm/').partition('.')[0]}, {len(table)} steps of {batch} x {backbone.size} px",
        seconds,
        logits,
        TOLERANCES[any(halves) or recipe.precision == "bfloat16"],
        cold_seconds=starting + cold,
        peak_megabytes=peak,
        **machine.rates(done, seconds[OURS], np.dtype(network.dtype).name),
    )
