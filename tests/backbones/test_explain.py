import flax.linen as nn
import jax
import numpy as np
import pytest

import jaxlesion
from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.backbones.explain import activation_maps
from jaxlesion.benchmarks.inputs.seeded import seeded_variables
from jaxlesion.errors import InputError
from tests.backbones import small_rows
from tests.backbones.own_modules import Colours

IMAGES, CLASSES = np.random.RandomState(0).randint(0, 256, (2, 56, 56, 3), np.uint8), np.array([2, 0])


class Pooled(nn.Module):
    @nn.compact
    def __call__(self, images, train):
        return nn.Conv(6, (2, 2), 2)(nn.relu(nn.Conv(4, (7, 7), 7)(images))).mean((1, 2))


@pytest.mark.parametrize("backbone", [find("tiny"), jaxlesion.Backbone(Pooled())], ids=["ours", "a user's"])
def test_a_maps_mean_is_its_class_logit_less_the_mean_logit(backbone):
    classifier, variables = Classifier(backbone, 3), seeded_variables(backbone, 3)
    maps = activation_maps(classifier, variables, IMAGES, CLASSES)
    logits = jax.jit(classifier.logits)(variables, IMAGES)
    logits -= logits.mean(1, keepdims=True)
    assert maps.shape == (2, 4, 4)
    np.testing.assert_allclose(maps.mean((1, 2)), logits[np.arange(2), CLASSES], rtol=1e-4, atol=1e-5)


def test_the_first_of_two_classes_has_a_map_though_a_probe_gives_it_no_weights():
    backbone = find("tiny")
    variables = seeded_variables(backbone, 2)
    head = variables["params"]["head"]
    head |= {"kernel": np.abs(head["kernel"]) * np.float32([0, 1]), "bias": np.float32([0, -1000])}
    first, second = activation_maps(Classifier(backbone, 2), variables, IMAGES[[0, 0]], np.arange(2))
    assert first.max() > first.min() > 0
    np.testing.assert_allclose(first, -second)


def test_a_transformers_map_differs_by_patch_and_by_class():
    backbone = small_rows.backbone("dinov2_registers")
    maps = activation_maps(Classifier(backbone, 3), seeded_variables(backbone, 3), IMAGES[[0, 0]], CLASSES)
    assert maps.shape == (2, 4, 4)
    assert min(maps[0].std(), np.abs(maps[0] - maps[1]).max()) > 0.1 * np.abs(maps).max() > 0


def test_no_map_no_explanation():
    backbone = jaxlesion.Backbone(Colours())
    with pytest.raises(InputError, match="Grad-CAM needs feature maps"):
        activation_maps(Classifier(backbone, 3), seeded_variables(backbone, 3), IMAGES, CLASSES)
