"""Each network against the stored outputs of its reference library."""

import collections
import json
import pickle
import sys
import types

import jax
import numpy as np
import pytest
import safetensors.numpy

from jaxlesion.backbones import weights
from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.kernels.operation import plain_xla
from tests.backbones import small_rows
from tests.backbones.make_reference import (
    KEPT_LOGITS,
    PUBLISHED,
    REPOSITORIES,
    SHAPES,
    WITH_REAL_WEIGHTS,
    pictures,
    seeded_state_dict,
)
from tests.backbones.seeded_files import FOLDER, WRITERS


def save_like_torch(path, tensors, monkeypatch):
    """The stream format of `torch.save`, which the published GoogLeNet has."""
    torch, utils = types.ModuleType("torch"), types.ModuleType("torch._utils")
    torch.FloatStorage = type("FloatStorage", (), {"__module__": "torch"})
    utils._rebuild_tensor_v2 = type("_rebuild_tensor_v2", (), {"__module__": "torch._utils"})

    class Writer(pickle.Pickler):
        def persistent_id(self, item):
            if isinstance(item, types.SimpleNamespace):
                return "storage", torch.FloatStorage, item.key, "cpu", tensors[item.key].size, None
            return None

    class Stored:
        def __init__(self, key):
            self.key = key

        def __reduce__(self):
            array = tensors[self.key]
            strides = tuple(step // 4 for step in array.strides)
            return utils._rebuild_tensor_v2, (
                types.SimpleNamespace(key=self.key),
                0,
                array.shape,
                strides,
                False,
                {},
            )

    state = collections.OrderedDict((key, Stored(key)) for key in tensors)
    with monkeypatch.context() as patch, path.open("wb") as file:
        patch.setitem(sys.modules, "torch", torch)
        patch.setitem(sys.modules, "torch._utils", utils)
        for item in (0x1950A86A20F9469CFC6C, 1001, {"little_endian": True}, state, list(tensors)):
            Writer(file, 2).dump(item)
        for array in tensors.values():
            file.write(array.size.to_bytes(8, "little") + array.tobytes())


def assert_matches(name, variables, reference, shapes):
    @jax.jit
    def apply(variables, images):
        if "head" in variables["params"]:
            return Classifier(find(name), 1000).logits(variables, images)
        return find(name).features(variables, images)

    for shape in shapes:
        wanted = np.load(FOLDER / "logits.npz")[f"{name}-{reference}"][SHAPES.index(shape)]
        tolerance = 1e-4 * np.abs(wanted).max()
        assert np.abs(wanted[0] - wanted[1]).max() > 30 * tolerance, "the reference must depend on the image"
        np.testing.assert_allclose(
            apply(variables, pictures(shape))[:, KEPT_LOGITS], wanted, rtol=0, atol=tolerance
        )


@pytest.mark.slow
@pytest.mark.parametrize("name", PUBLISHED)
def test_seeded_weights_in_the_published_format(name, tmp_path, monkeypatch):
    if name in WRITERS:
        path = tmp_path / "weights"
        WRITERS[name](path)
    elif name == "googlenet":
        tensors = seeded_state_dict(name)
        extras = json.loads((FOLDER / "googlenet_extras.json").read_text())
        path = tmp_path / "weights.pth"
        save_like_torch(
            path, tensors | {key: np.zeros(s, np.float32) for key, s in extras.items()}, monkeypatch
        )
    else:
        path = tmp_path / "weights.safetensors"
        safetensors.numpy.save_file(seeded_state_dict(name), path)
    # GoogLeNet's pools overhang the edge at 224 px, and it has no real weights to meet that size with.
    assert_matches(
        name, weights.read(find(name), path), "seeded", SHAPES if name == "googlenet" else SHAPES[1:]
    )


@pytest.mark.slow
@pytest.mark.downloads
@pytest.mark.parametrize("name", WITH_REAL_WEIGHTS)
def test_imagenet_weights(name):
    assert_matches(name, weights.starting(find(name), "imagenet"), "imagenet", SHAPES[:1])


@pytest.mark.slow
@pytest.mark.downloads
@pytest.mark.parametrize("name", REPOSITORIES)
def test_a_repositorys_weights_and_preprocessing(name):
    backbone, wanted = find(name), np.load(FOLDER / "families.npz")[name]
    with plain_xla():
        features = jax.jit(backbone.features)(
            weights.starting(backbone, "pretrained"), pictures(small_rows.SHAPE)
        )
    np.testing.assert_allclose(features[:, KEPT_LOGITS], wanted, rtol=0, atol=1e-4 * np.abs(wanted).max())
