"""The programs that a GPU or TPU would be given, traced as if it were there and exported for it."""

import re

import jax
import numpy as np
import pytest

from jaxlesion.config.schema import Augment, Recipe
from jaxlesion.model import scorer
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.shifting.offsets import lattice
from jaxlesion.training.classification import objective, training_classifier
from jaxlesion.training.step import make_step
from tests.backbones import small_rows
from tests.runtime.lowered import precisions

FULL, HALF = {("f32", "HIGHEST")}, {("bf16", "DEFAULT")}
SIDE, CLASSES = 28, small_rows.CLASSES


def training(backbone, variables):
    recipe = Recipe(batch_size=2, frozen_stages=2, drop_path=0.1, clip_norm=2.0)
    classifier = training_classifier(backbone, CLASSES, recipe)
    start, step = make_step(objective(classifier, variables, recipe, Augment(crop=0.45), 9))
    batch = {"images": np.zeros((2, 48, 48, 3), np.uint8), "labels": np.arange(2)}
    return step, jax.random.key(0), start.eval_shape(variables), batch


def views(backbone, variables):
    program = float32_jit(lambda *arrays: scorer.features_of(backbone, 8, *arrays))
    return (
        program,
        variables,
        np.zeros((2, SIDE, SIDE, 3), np.uint8),
        np.zeros((16, 4), np.int32),
        np.int32(9),
    )


def shared(backbone, variables):
    program = scorer._shared_softmax.__wrapped__(backbone, CLASSES, tuple(map(tuple, lattice(8).tolist())))
    return program, variables, np.zeros((SIDE, SIDE, 3), np.uint8)


@pytest.mark.slow
@pytest.mark.parametrize("work", [training, views, shared])
@pytest.mark.parametrize("network", ["efficientnetv2", "dinov2_registers"])
def test_no_cpu_form_callback_or_wrong_precision(monkeypatch, network, work):
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    with jax.default_matmul_precision(None):
        program, *arguments = work(small_rows.backbone(network).sized(SIDE), small_rows.variables(network))
        # It refuses a host callback, and any operation that a platform lacks.
        text = jax.export.export(program, platforms=("cuda", "tpu"))(*arguments).mlir_module()
    assert "optimization_barrier" not in text
    depthwise = re.search(r"feature_group_count = (?!1 )", text)
    assert bool(depthwise) == (network == "efficientnetv2")
    if work is training:
        assert precisions(text) >= HALF
    else:
        assert precisions(text) == FULL
