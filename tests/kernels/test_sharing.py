"""Shared evaluation against its definition, the plain `vmap` over `jnp.roll`."""

import jax
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.benchmarks.inputs.seeded import seeded_variables
from jaxlesion.kernels.operation import plain_xla
from jaxlesion.kernels.pooling import average_pool, max_pool
from jaxlesion.kernels.sharing import plan as sharing
from jaxlesion.kernels.sharing import tables
from jaxlesion.kernels.sharing.graph import flatten
from jaxlesion.kernels.sharing.grids import Grid
from jaxlesion.kernels.sharing.stages import stages
from jaxlesion.kernels.windows import Window
from jaxlesion.shifting import views
from jaxlesion.shifting.offsets import lattice
from tests.kernels import drawn_networks as drawn


def picture(height, width, channels=2):
    return np.random.RandomState(0).standard_normal((height, width, channels)).astype(np.float32)


def planned(apply, image, offsets):
    traced = jax.make_jaxpr(apply)(np.stack([image, image]))
    return views.plan(flatten(traced.jaxpr, traced.consts)[0], offsets % image.shape[:2])


def assert_as_defined(apply, image, offsets, **settings):
    ours = views.shift_scores(apply, image, offsets, **settings)
    with plain_xla():
        wanted = jax.jit(lambda image: views.plain_scores(apply, image, offsets, 8))(image)
    np.testing.assert_allclose(ours, wanted, rtol=0, atol=2e-5 * np.abs(wanted).max())


@pytest.fixture(scope="class")
def always_sharing():
    """Small maps would otherwise soon stop paying, and fit in one turn of each loop."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(views, "CPU_LIMIT", 1.0)
        patch.setattr(views, "ACCELERATOR_LIMIT", 1.0)
        for name, value in {"_CPU_NUMBERS": 0, "_FEWEST_ROWS": 200, "_TILES": 30}.items():
            patch.setattr(tables, name, value)
        yield


@pytest.mark.usefixtures("always_sharing")
class TestWhateverCanBeShared:
    @pytest.mark.slow
    @settings(max_examples=12)
    @given(
        seed=st.integers(0, 10**6),
        first=st.lists(st.sampled_from(drawn.SHAREABLE), min_size=2, max_size=3),
        then=st.lists(st.sampled_from(drawn.SHAREABLE + 4 * drawn.ENDING), max_size=2),
        size=st.tuples(st.integers(9, 24), st.integers(9, 24)),
        reach=st.sampled_from([3, 40]),
        chunk=st.sampled_from([None, 1, 5]),
    )
    def test_drawn_networks(self, seed, first, then, size, reach, chunk):
        random = np.random.RandomState(seed)
        offsets = random.randint(-reach, reach + 1, (random.randint(2, 30), 2))
        assert_as_defined(drawn.network(seed, first + then), picture(*size), offsets, chunk=chunk)

    def test_each_term_that_depends_on_position(self):
        def apply(x):
            x = drawn.convolution(np.random.RandomState(0), x, keep_size=True)
            terms = [drawn.network(seed, [drawn.by_position])(x) for seed in range(30)]
            return jax.numpy.concatenate(terms, 1)

        assert_as_defined(apply, picture(10, 10), lattice(4))

    @pytest.mark.parametrize("layer", drawn.SHAREABLE)
    def test_each_ordinary_layer_is_shared(self, layer):
        for seed in range(6):
            rest = planned(drawn.network(seed, [layer]), picture(20, 17), lattice(4)).rest
            assert [node.primitive.name for node in rest] == ["reshape", "dot_general"]

    def test_our_own_pools(self):
        def pools(_, x):
            return average_pool(max_pool(x, 3, stride=2, ceil=True), 3, stride=1, padding=1)

        assert len(planned(drawn.network(0, [pools]), picture(20, 17), lattice(6)).steps) == 2
        assert_as_defined(drawn.network(0, [pools]), picture(20, 17), lattice(6))

    def test_our_own_operations_after_a_transformation(self):
        def smooth(x):
            return average_pool(x, 3, stride=1, padding=1)

        def transformed(_, x):
            return jax.vmap(smooth)(x[:, None])[:, 0] + jax.vjp(smooth, x)[1](x)[0]

        assert_as_defined(drawn.network(0, [transformed]), picture(9, 8), lattice(4))

    def test_the_accelerators_path(self, monkeypatch):
        monkeypatch.setattr(views, "on_cpu", lambda: False)
        apply = drawn.network(1, [drawn.wide, drawn.branches, drawn.gate, drawn.residual])
        assert_as_defined(apply, picture(15, 18), lattice(6), chunk=16)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mobilenet_v2", "tiny"])
def test_a_shipped_network(name):
    network, variables = Classifier(find(name), 3), seeded_variables(name, 3)
    image = np.random.RandomState(0).randint(0, 256, (40, 33, 3), np.uint8)
    assert planned(lambda x: network.logits(variables, x), image, lattice(6)).pays
    assert_as_defined(lambda x: network.logits(variables, x), image, lattice(6))


def test_distinct_positions_by_hand():
    """After a 7x7 window at stride 2, each shift has three padded outputs. The 224 others are common."""
    grid, _ = Grid.of_image((224, 224), np.stack([np.arange(22), np.zeros(22, int)], 1))
    assert grid.slid(Window.square(7, 2, 3)).counts == (22 * 3 + 224, 112)


def test_sharing_stops_where_it_stops_paying_or_would_fill_memory(monkeypatch):
    network, variables = Classifier(find("mobilenet_v2"), 3), seeded_variables("mobilenet_v2", 3)

    def plan(offsets):
        return planned(lambda x: network.logits(variables, x), picture(224, 224, 3), offsets)

    whole = plan(lattice())
    assert {step.layout.size[0] for step in whole.steps} >= {224, 112, 56}
    assert min(step.layout.size[0] for step in whole.steps) >= 14
    assert not plan(lattice()[:1]).pays
    steps = [stage.step for stage in stages(whole.graph, whole.graph.nodes, 16)]
    assert steps[0] < steps[-1]
    monkeypatch.setattr(sharing, "MOST_NUMBERS", 2 * 10**7)
    bounded = plan(lattice())
    assert len(bounded.steps) < len(whole.steps)
    stored = {value for node in bounded.rest for value in node.inputs if value in bounded.places}
    assert max(len(bounded.places[v].grid.cells) * bounded.features(v) for v in stored) <= 2 * 10**7
    monkeypatch.setattr(sharing, "MOST_NUMBERS", 10**6)
    assert not plan(lattice()).pays
