"""Each family's small rows against timm, and through what the rest of the package does with a network."""

import jax
import numpy as np
import pytest

from jaxlesion.backbones.classifier import Classifier
from jaxlesion.backbones.importers.published import from_published, to_published
from jaxlesion.kernels.operation import plain_xla
from jaxlesion.shifting import views
from jaxlesion.shifting.offsets import lattice
from tests.backbones import small_rows
from tests.backbones.make_reference import pictures
from tests.backbones.seeded_files import FOLDER

IMAGES = pictures(small_rows.SHAPE)


def seeded(name, **options):
    backbone = small_rows.backbone(name)
    tensors = to_published(backbone, small_rows.variables(name))
    return Classifier(backbone, small_rows.CLASSES, **options), from_published(backbone, tensors)


def assert_logits(name, logits, tolerance=1e-4):
    wanted = np.load(FOLDER / "families.npz")[f"{name}-logits"]
    assert np.abs(wanted[0] - wanted[1]).max() > 3e-3 * np.abs(wanted).max(), "it must depend on the image"
    np.testing.assert_allclose(logits, wanted, rtol=0, atol=tolerance * np.abs(wanted).max())


def assert_as_timm(name):
    classifier, variables = seeded(name)

    def loss(params):
        logits, _ = classifier.train(variables | {"params": params}, IMAGES, jax.random.key(0))
        return (logits * small_rows.COTANGENT).sum()

    logits, gradients = jax.jit(lambda own: (classifier.logits(own, IMAGES), jax.grad(loss)(own["params"])))(
        variables
    )
    assert_logits(name, logits)
    named = to_published(classifier.backbone, variables | {"params": gradients})
    ours = small_rows.summary({key: value for key, value in named.items() if ".running_" not in key})
    wanted = np.load(FOLDER / "families.npz")[f"{name}-gradients"]
    # A bias that the next BatchNorm takes away has no gradient, but for rounding.
    scale = wanted[:, :1] + 1e-2 * np.median(wanted[:, 0])
    np.testing.assert_allclose(ours / scale, wanted / scale, rtol=0, atol=5e-3)


@pytest.mark.parametrize("name", ["dinov2_registers", "efficientnetv2"])
def test_logits_and_gradients(name):
    with plain_xla():
        assert_as_timm(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", small_rows.ROWS)
def test_every_rows_logits_and_gradients_in_the_cpus_forms(name):
    assert_as_timm(name)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dinov2_registers", "efficientnetv2"])
def test_export_with_any_batch(name):
    classifier, variables = seeded(name)
    images = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("b"), *IMAGES.shape[1:]), np.uint8)
    exported = jax.export.export(jax.jit(classifier.logits))(variables, images)
    assert_logits(name, jax.export.deserialize(exported.serialize()).call(variables, IMAGES))


@pytest.mark.slow
@pytest.mark.parametrize(
    "name", ["dinov2_registers", "efficientnet", "efficientnetv2", "convnextv2", "resnext_d"]
)
def test_the_exact_lattice(name):
    (classifier, variables), image, offsets = seeded(name), IMAGES[0, :42, :56], lattice(6)

    def apply(images):
        return classifier.logits(variables, images)

    ours = views.shift_scores(apply, image, offsets)
    with plain_xla():
        wanted = jax.jit(lambda image: views.plain_scores(apply, image, offsets, 8))(image)
    assert np.ptp(wanted, axis=0).max() > 1e-3 * np.abs(wanted).max()
    np.testing.assert_allclose(ours, wanted, rtol=0, atol=2e-5 * np.abs(wanted).max())


def test_a_transformer_in_bfloat16():
    classifier, variables = seeded("dinov2_registers", dtype=jax.numpy.bfloat16)
    assert_logits("dinov2_registers", jax.jit(classifier.logits)(variables, IMAGES), 5e-2)
