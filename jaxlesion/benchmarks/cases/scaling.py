"""What a training step computes and sends, in its program for 8 devices, and the scaling that implies."""

import math
import re

import jax
import numpy as np

from jaxlesion.backbones import catalog, weights
from jaxlesion.benchmarks.timing import Row
from jaxlesion.config.schema import Augment, Recipe
from jaxlesion.kernels.operation import plain_xla
from jaxlesion.training.classification import objective, training_classifier
from jaxlesion.training.step import make_step

USUAL = ("mobilenet_v2", "resnet18", "convnext_tiny")
_DEVICES, _BATCH, _CLASSES = 8, 32, 7
_COUNTS = (8, 16, 32, 64, 128, 256)
# Assumed of a device: what it sustains and sends each second, and the delay of one round of a collective.
_FLOPS, _BYTES, _LATENCY = 50e12, 100e9, 2e-6
_COLLECTIVE = re.compile(r"= (.*?) (?:all-reduce|all-gather|all-to-all|reduce-scatter|collective-permute)\(")


def run(network: str, size: int) -> Row:
    """Needs a process in which JAX has not started. Nothing is run, so no time is measured."""
    jax.config.update("jax_num_cpu_devices", _DEVICES)
    recipe, backbone = Recipe(batch_size=_DEVICES * _BATCH), catalog.find(network, download=False).sized(size)
    variables = weights.with_new_head(backbone, backbone.layout.variables, _CLASSES)
    start, step = make_step(
        objective(training_classifier(backbone, _CLASSES, recipe), variables, recipe, Augment(), 100)
    )
    batch = {
        "images": jax.ShapeDtypeStruct((recipe.batch_size, size, size, 3), np.uint8),
        "labels": np.zeros(recipe.batch_size, np.int32),
    }
    # XLA's own operations are what an accelerator runs.
    with plain_xla():
        lowered = step.lower(jax.random.key(0), jax.eval_shape(start, variables), batch)
    flops = lowered.cost_analysis()["flops"] / recipe.batch_size
    results = _COLLECTIVE.findall(lowered.compile().as_text())
    shapes = re.findall(r"[a-z]+(\d+)\[([\d,]*)\]", " ".join(results))
    sent = sum(int(bits) // 8 * math.prod(int(n) for n in shape.split(",") if n) for bits, shape in shapes)

    def efficiency(devices: int, images: float) -> float:
        computing = images * flops / _FLOPS
        sending = 2 * (1 - 1 / devices) * sent / _BYTES + len(results) * 2 * math.log2(devices) * _LATENCY
        return computing / (computing + sending)

    return {
        "case": "scaling",
        "work": f"{network}, {size} px",
        "gigaflops": flops / 1e9,
        "collectives": len(results),
        "megabytes": sent / 1e6,
        "estimates": [
            {"devices": n, "growing": efficiency(n, _BATCH), "fixed": efficiency(n, recipe.batch_size / n)}
            for n in _COUNTS
        ],
    }
