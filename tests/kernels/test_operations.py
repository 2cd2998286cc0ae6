"""The CPU forms, and their gradients, against XLA's own operations."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxlesion.kernels import winograd
from jaxlesion.kernels.convolution import Convolution, convolve
from jaxlesion.kernels.operation import TRACED, plain_xla
from jaxlesion.kernels.pooling import average_pool, max_pool
from jaxlesion.kernels.windows import Window, same_padding


def normal(*shape):
    return np.random.RandomState(sum(shape)).standard_normal(shape).astype(np.float32)


def assert_same_as_xla(operation, *arrays):
    def value_and_gradients():
        def both(*arrays):
            y, backward = jax.vjp(operation, *arrays)
            return y, *backward(normal(*y.shape))

        return jax.jit(both)(*arrays)

    fast = value_and_gradients()
    with plain_xla():
        plain = value_and_gradients()
    for ours, theirs in zip(fast, plain, strict=True):
        np.testing.assert_allclose(ours, theirs, rtol=0, atol=3e-5 * np.abs(theirs).max())


def pairs(least, most):
    return st.tuples(st.integers(least, most), st.integers(least, most))


WINDOWS = st.builds(Window, pairs(1, 4), pairs(1, 3), st.tuples(pairs(0, 3), pairs(0, 3)), pairs(1, 2))


@pytest.mark.slow
@settings(max_examples=16)
@given(
    batch=st.sampled_from([1, 3, 4, 6]), size=pairs(7, 13), window=WINDOWS, groups=st.sampled_from([1, 2, 4])
)
def test_convolution(batch, size, window, groups):
    kernel = normal(*window.size, 4 // groups, 4 if groups == 4 else 6)
    assert_same_as_xla(Convolution(window), normal(batch, *size, 4), kernel)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("batch", "size", "stride", "padding", "depthwise"),
    [
        (32, 3, 1, 1, True),
        (2, 3, 2, 1, True),
        (2, 7, 1, 3, True),
        (2, 7, 2, 3, False),
        (2, 4, 4, 0, False),
        (2, 1, 2, 0, False),
    ],
)
def test_the_convolutions_that_the_networks_use(batch, size, stride, padding, depthwise):
    kernel = normal(size, size, 1 if depthwise else 4, 4)
    assert_same_as_xla(
        lambda x, k: convolve(x, k, stride=stride, padding=padding), normal(batch, 10, 9, 4), kernel
    )


@pytest.mark.parametrize(("size", "padding"), [(5, ((1, 2), (2, 2))), (7, ((2, 3), (3, 3)))])
def test_uneven_padding(size, padding):
    x = normal(2, 10, 9, 4)
    assert same_padding(x, size, 2) == padding
    assert_same_as_xla(lambda x, k: convolve(x, k, stride=2, padding=padding), x, normal(size, size, 1, 4))


@pytest.mark.parametrize(("height", "width", "stride"), [(1, 1, 1), (2, 2, 1), (4, 3, 2)])
def test_small_maps(height, width, stride):
    arrays = normal(2, height, width, 4), normal(3, 3, 4, 5)
    assert_same_as_xla(lambda x, k: convolve(x, k, stride=stride, padding=1), *arrays)


def test_negative_padding_crops():
    arrays = normal(2, 10, 9, 4), normal(1, 1, 4, 3)
    assert_same_as_xla(lambda x, k: convolve(x, k, stride=2, padding=((-1, 1), (-1, 1))), *arrays)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("shape", "padding"), [((4, 8, 8, 16), 1), ((2, 7, 14, 24), ((0, 3), (2, 0))), ((16, 5, 6, 16), 0)]
)
def test_winograd(shape, padding):
    kernel = normal(3, 3, shape[-1], 17)
    assert winograd.pays(Window.square(3, 1, padding), shape, kernel.shape)
    assert_same_as_xla(lambda x, k: convolve(x, k, padding=padding), normal(*shape), kernel)


@pytest.mark.parametrize(
    ("size", "stride", "padding", "ceil"),
    [(3, 2, 1, False), (3, 2, 0, True), (2, 2, 0, True), (3, 1, 1, False)],
)
def test_max_pool_with_ties(size, stride, padding, ceil):
    assert_same_as_xla(
        lambda x: max_pool(x, size, stride=stride, padding=padding, ceil=ceil), normal(2, 8, 7, 3).round()
    )


@pytest.mark.parametrize(("stride", "padding"), [(1, 1), (2, 0)])
def test_average_pool_does_not_count_the_padding(stride, padding):
    def pool(x):
        return average_pool(x, 3, stride=stride, padding=padding)

    x = normal(2, 8, 7, 3)
    assert_same_as_xla(pool, x)
    np.testing.assert_allclose(pool(np.ones_like(x)), 1, rtol=1e-6)


def test_the_cpu_form_has_no_xla_convolution_and_is_one_step_of_the_trace():
    arrays = normal(1, 8, 8, 4), normal(3, 3, 1, 4)
    assert (
        "stablehlo.convolution"
        not in jax.jit(lambda *a: convolve(*a)).trace(*arrays).lower(lowering_platforms=("cpu",)).as_text()
    )
    assert (
        "stablehlo.convolution"
        in jax.jit(lambda *a: convolve(*a)).trace(*arrays).lower(lowering_platforms=("cuda",)).as_text()
    )
    with plain_xla():
        assert "stablehlo.convolution" in jax.jit(lambda *a: convolve(*a)).lower(*arrays).as_text()
    assert [TRACED[step.params["jaxpr"]] for step in jax.make_jaxpr(convolve)(*arrays).eqns] == [
        Convolution(Window((3, 3)))
    ]
