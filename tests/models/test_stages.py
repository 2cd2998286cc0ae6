"""What callers rely on besides the logits: the stages' outputs, and training."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlesion.models.convert import abstract_variables
from jaxlesion.models.nasnet import Cell
from jaxlesion.models.network import Network
from jaxlesion.models.zoo import ARCHITECTURES


@pytest.mark.parametrize(
    ("name", "size", "first", "features"),
    [
        ("darknet19", 256, (64, 64, 128), 1024),
        ("darknet53", 256, (128, 128, 64), 1024),
        ("nasnet_mobile", 32, (15, 15, 32), 1056),
    ],
)
def test_each_stage_gives_one_array_in_the_networks_precision(name, size, first, features):
    network = Network(ARCHITECTURES[name], 1000, frozen=2, dtype=jnp.bfloat16)

    def activations(variables, images):
        return network.apply(variables, images, True, method=Network.activations, mutable=["batch_stats"])[0]

    outputs = jax.eval_shape(activations, abstract_variables(name, 1000), np.zeros((1, size, size, 3)))
    assert [(output.ndim, output.dtype) for output in outputs] == [(n, jnp.bfloat16) for n in (4, 4, 4, 4, 2)]
    assert (outputs[0].shape[1:], outputs[-1].shape[1]) == (first, features)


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
