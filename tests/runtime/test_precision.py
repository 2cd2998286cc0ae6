"""What an accelerator would be given, under JAX's own default precision.

tests/experiment/test_devices.py reads every program of a whole run in the same way.
"""

from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import jax
import numpy as np
import pytest

from jaxlesion.backbones.backbone import Backbone
from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.backbones.explain import activation_maps
from jaxlesion.benchmarks.inputs.seeded import seeded_variables
from jaxlesion.config.schema import Augment, Recipe
from jaxlesion.kernels import products
from jaxlesion.model import scorer
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.runtime.programs import stored_jit
from jaxlesion.selection import softmax, subsets
from jaxlesion.shifting.offsets import lattice
from jaxlesion.training.classification import objective, training_classifier
from jaxlesion.training.step import make_step
from tests.runtime.lowered import precisions

IMAGES, LABELS = np.zeros((2, 32, 32, 3), np.uint8), np.arange(2)
TINY = find("tiny").sized(32)
FULL = {("f32", "HIGHEST")}


@pytest.fixture(autouse=True)
def jax_default():
    before = jax.config.values["jax_default_matmul_precision"]
    jax.config.update("jax_default_matmul_precision", None)
    yield
    jax.config.update("jax_default_matmul_precision", before)


def lowered(program, *arguments, platform):
    """From a worker thread, as scoring does."""
    with ThreadPoolExecutor(1) as pool:
        traced = pool.submit(program.trace, *arguments).result()
    return precisions(traced.lower(lowering_platforms=(platform,)).as_text())


def test_a_plain_jit_would_round():
    network, variables = Classifier(TINY, 2), seeded_variables("tiny", 2)
    assert ("f32", "DEFAULT") in lowered(jax.jit(network.logits), variables, IMAGES, platform="cuda")


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_shared_shifts_and_activation_maps(platform):
    network, variables = Classifier(TINY, 2), seeded_variables("tiny", 2)
    shared = scorer._shared_softmax(TINY, 2, tuple(map(tuple, lattice(8).tolist())))
    assert lowered(shared, variables, IMAGES[0], platform=platform) == FULL
    assert lowered(activation_maps, network, variables, IMAGES, LABELS, platform=platform) == FULL


def test_stored_programs(monkeypatch):
    monkeypatch.setattr(jax, "device_count", lambda: 2)
    features = jax.jit(stored_jit(Backbone.features, TINY.sized(33)))
    assert lowered(features, seeded_variables("tiny", 2), IMAGES, platform=jax.default_backend()) == FULL


@pytest.mark.parametrize("platform", ["cuda", "tpu"])
def test_the_whale_search_and_its_classifier(platform):
    rows = np.random.RandomState(0).randn(8, 6).astype(np.float32), np.arange(8) % 2
    keys, search = jax.random.split(jax.random.key(0), 1), subsets.Search(whales=3, iterations=2)
    with (
        mock.patch.object(subsets, "_searches", wraps=subsets._searches) as searches,
        mock.patch.object(softmax, "converge", wraps=softmax.converge) as converge,
    ):
        subsets.select(keys, rows, rows, 2, search)
        softmax.fit_softmax(*rows, 2, np.ones((1, 6), bool))
    assert lowered(subsets._searches, *searches.call_args.args, platform=platform) == FULL
    assert lowered(softmax.converge, *converge.call_args.args, platform=platform) == FULL


@pytest.mark.parametrize(
    ("precision", "platform", "wanted"),
    [
        ("float32", "cuda", FULL),
        ("float32", "tpu", FULL),
        ("bfloat16", "cuda", FULL | {("bf16", "DEFAULT")}),
    ],
)
def test_training(precision, platform, wanted):
    recipe, variables = Recipe(precision=precision, batch_size=2), seeded_variables("tiny", 2)
    start, step = make_step(objective(training_classifier(TINY, 2, recipe), variables, recipe, Augment(), 2))
    state, batch = start.eval_shape(variables), {"images": IMAGES, "labels": LABELS}
    assert lowered(step, jax.random.key(0), state, batch, platform=platform) == wanted


def test_products_that_are_narrow_on_purpose_stay_so():
    def total(x):
        with products.narrow_products(True):
            return products.dot_general(x, x, (((1,), (0,)), ((), ()))).sum()

    program = float32_jit(jax.value_and_grad(total))
    assert lowered(program, np.ones((96, 96), np.float32), platform="cpu") == {("bf16", "DEFAULT")}
