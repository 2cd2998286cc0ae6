"""What `shift_scores` promises its callers."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxlesion
from jaxlesion.shifting.offsets import lattice

RANDOM = np.random.RandomState(0)
IMAGE = RANDOM.standard_normal((7, 9, 2)).astype(np.float32)
WEIGHTS = RANDOM.standard_normal((7, 9, 2, 3)).astype(np.float32)
KERNEL = RANDOM.standard_normal((3, 3, 2, 2)).astype(np.float32)


def linear(x):
    return (x[..., None] * WEIGHTS).sum((1, 2, 3))


def convolved(x, kernel, activation=jax.nn.relu):
    y = jax.lax.conv_general_dilated(x, kernel, (1, 1), "SAME", dimension_numbers=("NHWC", "HWIO", "NHWC"))
    return linear(activation(y))


def rolled(offsets, image=IMAGE):
    return jnp.stack([jnp.roll(image, tuple(offset), (0, 1)) for offset in offsets])


@pytest.mark.slow
@settings(max_examples=10)
@given(
    offsets=st.lists(st.tuples(st.integers(-20, 20), st.integers(-20, 20)), min_size=1, max_size=12),
    chunk=st.none() | st.integers(1, 5),
)
def test_shift_scores_are_the_scores_of_rolled_images(offsets, chunk):
    scores = jax.jit(lambda image: jaxlesion.shift_scores(linear, image, np.array(offsets), chunk=chunk))(
        IMAGE
    )
    wanted = [linear(np.roll(IMAGE, offset, (0, 1))[None])[0] for offset in offsets]
    np.testing.assert_allclose(scores, wanted, atol=1e-4)


def test_shift_scores_never_holds_more_than_a_chunk():
    batches = []
    jaxlesion.shift_scores(lambda x: batches.append(len(x)) or linear(x), IMAGE, lattice(), chunk=10)
    assert max(batches) <= 10


def test_shift_scores_under_vmap_and_grad():
    offsets = np.array([[1, -2], [0, 3], [4, 4]])

    def total(image):
        return jaxlesion.shift_scores(linear, image, offsets, chunk=2).sum()

    gradient = sum(np.roll(WEIGHTS.sum(-1), -offset, (0, 1)) for offset in offsets)
    np.testing.assert_allclose(
        jax.vmap(jax.grad(total))(jnp.stack([IMAGE, -IMAGE])), [gradient] * 2, atol=1e-5
    )


def test_shift_scores_with_odd_input():
    assert jaxlesion.shift_scores(linear, IMAGE, np.empty((0, 2), int)).shape == (0, 3)
    with pytest.raises(ValueError, match="integers"):
        jaxlesion.shift_scores(linear, IMAGE, np.array([[0.5, 1]]))
    with pytest.raises(ValueError, match="H, W, C"):
        jaxlesion.shift_scores(linear, IMAGE[None], lattice())


def test_traced_offsets_and_a_vmap_over_images_and_weights():
    offsets, images, kernels = lattice(4), np.stack([IMAGE, 1 - IMAGE]), np.stack([KERNEL, 2 - KERNEL])

    def scores(image, kernel, offsets):
        return jaxlesion.shift_scores(lambda x: convolved(x, kernel), image, offsets)

    wanted = [
        convolved(rolled(offsets, image), kernel) for image, kernel in zip(images, kernels, strict=True)
    ]
    np.testing.assert_allclose(jax.vmap(scores, (0, 0, None))(images, kernels, offsets), wanted, atol=1e-3)
    np.testing.assert_allclose(jax.jit(scores)(IMAGE, KERNEL, offsets), wanted[0], atol=1e-3)


def test_gradients_follow_the_functions_own_rules():
    @jax.custom_vjp
    def rounded(x):
        return jnp.round(x)

    rounded.defvjp(lambda x: (jnp.round(x), None), lambda _, g: (g,))
    offsets = lattice(4)
    ours = jax.grad(
        lambda k: jaxlesion.shift_scores(lambda x: convolved(x, k, rounded), IMAGE, offsets).sum()
    )
    wanted = jax.grad(lambda k: convolved(rolled(offsets), k, rounded).sum())(KERNEL)
    assert np.abs(wanted).min() > 0
    np.testing.assert_allclose(ours(KERNEL), wanted, atol=1e-3)


def test_a_call_sees_todays_weights_and_compiles_nothing_for_them(caplog):
    weights, offsets = {"kernel": KERNEL, "gain": 1.0}, lattice(4)

    def network(x):
        return weights["gain"] * convolved(x, weights["kernel"])

    for change, compiles in (({}, True), ({"kernel": 1 - KERNEL}, False), ({"gain": 2.0}, True)):
        weights |= change
        caplog.clear()
        with jax.log_compiles():
            scores = jaxlesion.shift_scores(network, IMAGE, offsets)
        assert ("Compiling" in caplog.text) == compiles
        np.testing.assert_allclose(scores, network(rolled(offsets)), atol=1e-3)


def test_side_effects_happen_for_every_view():
    seen = []

    def network(x):
        jax.debug.callback(lambda x: seen.extend(x[:, 0, 0, 0].tolist()), x)
        return linear(x)

    jaxlesion.shift_scores(network, IMAGE, lattice(2)).block_until_ready()
    assert sorted(seen) == sorted(rolled(lattice(2))[:, 0, 0, 0].tolist())


@pytest.mark.slow
@pytest.mark.parametrize(
    "network",
    [
        lambda x: jnp.ones((len(x), 2)),
        lambda x: x,
        lambda x: jax.lax.reduce_window(x, -np.inf, jax.lax.max, (1, 2, 2, 1), (1, 1, 1, 1), "SAME"),
        lambda x: jnp.squeeze(x.mean((1, 2), keepdims=True)),
        lambda x: jax.pure_callback(lambda x: x[:, 1, 2], jax.ShapeDtypeStruct((len(x), 2), x.dtype), x),
        lambda x: jax.lax.fori_loop(0, 2, lambda _, x: jnp.sort(x, 1) - x, x)[:, 2].argmax(1),
        lambda x: convolved(x.astype(jnp.bfloat16), KERNEL.astype(jnp.bfloat16)),
    ],
    ids=["constant", "identity", "a shared map", "squeeze", "callback", "loop", "bfloat16"],
)
def test_unusual_functions(network):
    scores, wanted = jaxlesion.shift_scores(network, IMAGE, lattice(6)), network(rolled(lattice(6)))
    assert scores.dtype == wanted.dtype
    np.testing.assert_allclose(scores, wanted, atol=1e-3)


def test_a_function_that_gives_no_row_for_each_image_is_refused():
    with pytest.raises(ValueError, match="a row for each image"):
        jaxlesion.shift_scores(lambda x: x.sum(), IMAGE, lattice(2))
