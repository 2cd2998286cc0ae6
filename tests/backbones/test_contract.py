"""What every backbone offers, tried on modules from outside the package and on a transformer."""

import dataclasses

import flax.linen as nn
import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import traverse_util

import jaxlesion
from jaxlesion.backbones import catalog, weights
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.benchmarks.inputs.seeded import seeded_variables
from jaxlesion.errors import InputError
from tests.backbones import small_rows
from tests.backbones.own_modules import Attention, Colours

IMAGES = np.random.RandomState(0).randint(0, 256, (4, 16, 16, 3), np.uint8)
OWN, MAPLESS = jaxlesion.Backbone(Attention([8, 5])).sized(16), jaxlesion.Backbone(Colours(), 0.5, 0.25)
KEY = jax.random.key(0)


class Function(nn.Module):
    function: object

    @nn.compact
    def __call__(self, images, train):
        return self.function(images)


@pytest.fixture(scope="module")
def variables():
    return jax.jit(Classifier(OWN, 3).init)(KEY)


def test_stages_are_in_order_of_depth(variables):
    assert OWN.stages == ("stem", "early", "between", "deep", "positions", "attend", "backbone_head")
    assert OWN.mapped == ("stem", "early", "between")
    assert MAPLESS.stages == ("first", "second")
    depths = Classifier(OWN, 3).depths(variables["params"])
    assert sorted(depths, key=depths.get) == [*OWN.stages, "head"]
    assert (depths["stem"], depths["head"]) == (0, 7)


def test_features_are_the_modules_on_normalised_pixels():
    own = Colours().init(KEY, IMAGES, False)
    wanted = Colours().apply(own, (IMAGES / 255 - 0.5) / 0.25, False)
    np.testing.assert_allclose(MAPLESS.features(own, IMAGES), wanted, atol=1e-5)
    np.testing.assert_array_equal(MAPLESS.statistics(own, IMAGES), MAPLESS.features(own, IMAGES))


def test_maps_need_only_their_own_variables(variables):
    part = OWN.own(variables, 2)
    assert set(part["params"]) == {"stem", "early", "positions"}
    first, whole = jax.jit(lambda: (OWN.maps(part, IMAGES, 2), OWN.maps(variables, IMAGES)))()
    assert [own.shape for own in whole] == [(4, 4, 4, 8)] * 3
    np.testing.assert_array_equal(first, whole[:2])
    wanted = np.concatenate([f(own, (1, 2)) for own in np.array(whole) for f in (np.mean, np.std)], 1)
    np.testing.assert_allclose(jax.jit(OWN.statistics)(variables, IMAGES), wanted, atol=1e-5)
    np.testing.assert_allclose(jax.jit(OWN.features_and_statistics)(variables, IMAGES)[1], wanted, atol=1e-5)


def test_a_transformers_maps_are_its_patches_and_four_give_the_statistics():
    backbone = catalog.find("timm/vit_small_patch14_dinov2.lvd142m", download=False)
    assert [backbone.input_size(wanted) for wanted in (1, 160, 168, 176)] == [14, 154, 168, 182]
    abstract = backbone.layout.variables, np.zeros((2, 42, 56, 3))
    assert [own.shape for own in jax.eval_shape(backbone.maps, *abstract)] == [(2, 3, 4, 384)] * 12
    assert jax.eval_shape(backbone.statistics, *abstract).shape == (2, 4 * 2 * 384)


def trained(variables, key=KEY, **options):
    return jax.jit(Classifier(OWN, 3, **options).train)(variables, IMAGES, key)


def test_frozen_stages_run_as_in_inference(variables):
    logits, updated = trained(variables, frozen=7, drop_path=0.5)
    np.testing.assert_allclose(logits, jax.jit(Classifier(OWN, 3).logits)(variables, IMAGES), atol=1e-5)
    jax.tree.map(np.testing.assert_array_equal, updated, {"batch_stats": variables["batch_stats"]})


def test_the_stages_after_them_train(variables):
    _, updated = trained(variables, frozen=3)
    means = {name: updated["batch_stats"][name]["BatchNorm_0"]["mean"] for name in ("early", "deep")}
    assert not means["early"].any()
    given = jax.jit(OWN.maps, static_argnums=2)(variables, IMAGES, 3)[-1]
    seen = nn.Conv(8, (3, 3)).apply({"params": variables["params"]["deep"]["Conv_0"]}, given)
    np.testing.assert_allclose(means["deep"], 0.01 * seen.mean((0, 1, 2)), atol=1e-6)


@pytest.mark.parametrize(("frozen", "rates"), [(0, [0.2, 0.4, 0.6]), (2, [0, 0.4, 0.6])])
def test_stochastic_depth_rises_with_depth_and_keeps_the_mean(frozen, rates):
    def branches(images):
        ones = [nn.Dense(1, kernel_init=nn.zeros_init(), bias_init=nn.ones_init()) for _ in range(4)]
        x = ones[0](images[:, 0, 0])
        return jax.numpy.concatenate([jaxlesion.DropPath()(layer(x)) for layer in ones[1:]], 1)

    classifier = Classifier(jaxlesion.Backbone(Function(branches)), 3, frozen, drop_path=0.6)
    own, images = classifier.init(KEY), np.zeros((4000, 1, 1, 3))
    own["params"]["head"]["kernel"] = np.eye(3)
    outputs = np.asarray(jax.jit(classifier.train)(own, images, KEY)[0])
    np.testing.assert_allclose((outputs == 0).mean(0), rates, atol=0.03)
    np.testing.assert_allclose(outputs.mean(0), 1, atol=0.06)
    assert (classifier.logits(own, images) == 1).all()


@pytest.mark.parametrize(("name", "count"), [("vit", 4), ("efficientnet", 1), ("convnext", 4), ("resnet", 4)])
def test_each_family_marks_its_residual_branches(name, count):
    assert len(small_rows.backbone(name).layout.branches) == count


def test_what_a_backbone_cannot_do_is_said_before_training():
    with pytest.raises(InputError, match="Colours has no residual branch"):
        Classifier(MAPLESS, 3, drop_path=0.1)
    with pytest.raises(InputError, match="has 2 stages: first, second"):
        Classifier(MAPLESS, 3, frozen=3)
    with pytest.raises(InputError, match="The localizer needs feature maps"):
        MAPLESS.require_maps("The localizer")
    assert (OWN.explains, MAPLESS.explains) == (True, False)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: jaxlesion.Backbone(Colours), "an instance of a Flax Linen module"),
        (lambda: jaxlesion.Backbone(Colours(), std=(1, 0, 1)), "std is positive"),
        (lambda: jaxlesion.Backbone(Colours(), mean=(1, 1)), "one number or three"),
        (lambda: jaxlesion.Backbone(nn.Dense(3)), r"Dense fails \(TypeError.*module\(images, train\)"),
        (lambda: jaxlesion.Backbone(Function(nn.relu)), r"gives \[2, 224, 224, 3\]"),
        (lambda: jaxlesion.Backbone(Function(lambda x: (x, x))), "gives tuple"),
    ],
)
def test_a_module_that_breaks_the_contract(make, message):
    with pytest.raises(InputError, match=message):
        weights.random(make(), 0)


def test_whatever_changes_the_outputs_changes_the_repr():
    changes = {"module": Attention([8, 6]), "mean": 0.5, "std": 0.5, "fingerprint": "edited"}
    backbones = [OWN, *(dataclasses.replace(OWN, **{key: value}) for key, value in changes.items())]
    backbones += map(small_rows.backbone, small_rows.ROWS)
    assert len(set(map(repr, backbones))) == len(set(backbones)) == len(backbones)
    assert not any(" at 0x" in repr(backbone) for backbone in backbones)
    assert jaxlesion.Backbone(Attention([8, 5])).sized(16) in set(backbones)


def test_a_users_weights(tmp_path, capsys):
    given, path = jax.jit(OWN.module.init, static_argnums=2)(KEY, IMAGES, False), tmp_path / "own.safetensors"
    safetensors.numpy.save_file(traverse_util.flatten_dict(jax.device_get(given), sep="/"), path)
    starts = [
        weights.starting(dataclasses.replace(OWN, weights=w), "imagenet")
        for w in (given, lambda: given, path)
    ]
    for start in (*starts, weights.starting(OWN, str(path))):
        np.testing.assert_array_equal(
            start["params"]["backbone_head"]["kernel"], given["params"]["head"]["kernel"]
        )
    with pytest.raises(InputError, match="another shape: params/positions"):
        weights.starting(OWN.sized(32), path)
    assert weights.starting(MAPLESS, "imagenet") is None
    assert weights.random(MAPLESS, 0)["params"]["first"]["kernel"].any()
    assert "starts from random" in "".join(capsys.readouterr())


def test_a_new_head_gives_even_logits():
    start = weights.with_new_head(MAPLESS, seeded_variables(MAPLESS, 9), 2)
    np.testing.assert_array_equal(Classifier(MAPLESS, 2).logits(start, IMAGES), np.zeros((4, 2)))
