"""What callers rely on besides the logits: the stages' outputs, and training."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlesion.backbones.backbone import around_stages, map_of
from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.nasnet import Cell
from jaxlesion.kernels.operation import plain_xla


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "size", "first", "features"),
    [
        ("darknet19", 256, (64, 64, 128), 1024),
        ("darknet53", 256, (128, 128, 64), 1024),
        ("nasnet_mobile", 32, (15, 15, 32), 1056),
        ("timm/tf_efficientnetv2_b0.in1k", 65, (33, 33, 16), 1280),
        ("timm/deit_tiny_patch16_224.fb_in1k", 64, (4, 4, 192), 192),
    ],
)
def test_each_stage_gives_one_array_in_the_networks_precision(name, size, first, features):
    backbone = find(name, download=False)
    variables, outputs = backbone.layout.variables, []

    def note(_, call):
        outputs.append(map_of(output := call()))
        return output

    with plain_xla(), around_stages(note):
        images = jax.ShapeDtypeStruct((1, size, size, 3), jnp.bfloat16)
        jax.eval_shape(functools.partial(backbone.run, train=True), variables, images)
    assert [output.ndim for output in outputs] == [4] * (len(backbone.stages) - 1) + [2]
    assert all(output.dtype == jnp.bfloat16 for output in outputs)
    assert (outputs[0].shape[1:], outputs[-1].shape[1]) == (first, features)


@pytest.mark.slow
def test_training_reaches_every_variable_of_a_reduction_cell():
    random, cell = np.random.RandomState(0), Cell(4, reduces=True)
    inputs = [random.standard_normal((2, *shape, 3)).astype(jnp.bfloat16) for shape in ((5, 6), (9, 12))]
    abstract = jax.eval_shape(lambda: cell.init(jax.random.key(0), *inputs, False))
    variables = jax.tree.map(lambda leaf: random.standard_normal(leaf.shape).astype(leaf.dtype), abstract)

    def loss(params):
        y, statistics = cell.apply(variables | {"params": params}, *inputs, True, mutable=["batch_stats"])
        return jnp.square(y).sum(), statistics["batch_stats"]

    gradients, statistics = jax.jit(jax.grad(loss, has_aux=True))(variables["params"])
    moves = jax.tree.map(np.subtract, statistics, variables["batch_stats"])
    assert all(0 < np.abs(leaf).max() < np.inf for leaf in jax.tree.leaves((gradients, moves)))
