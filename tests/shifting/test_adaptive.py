import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxlesion.shifting.adaptive import Significance, adaptive_shares, mean_settled, median_settled
from jaxlesion.shifting.ensemble import pooled_shares, table_scorer
from jaxlesion.shifting.margins import Margins
from jaxlesion.shifting.offsets import lattice, partition
from jaxlesion.shifting.traced import traced_ensemble

OFFSETS = lattice()
EVEN = np.ones(3)


def shares(members):
    return [OFFSETS[share] for share in partition(0, len(OFFSETS), members)]


def significance(members, *settings):
    return Significance(list(map(len, shares(members))), *settings)


def noisy_table(images, members):
    """Members disagree about an image, and each shift moves the logits further."""
    random = np.random.RandomState(0)
    shapes = ((images, 1, 1, 3), (images, members, 1, 3), (images, members, len(OFFSETS), 3))
    return special.softmax(
        sum(s * random.standard_normal(shape) for s, shape in zip((2, 1, 0.7), shapes, strict=True)), -1
    )


@pytest.mark.parametrize(("pooling", "members"), [("mean", 1), ("mean", 2), ("mean", 3), ("median", 2)])
def test_makes_the_weighted_decision_of_the_full_lattice_with_few_shifts(pooling, members):
    score, weights = table_scorer(noisy_table(1000, members), OFFSETS), np.array([1.0, 4.0, 0.5])
    full = pooled_shares(score, 1000, shares(members), pooling)
    pooled, used = adaptive_shares(
        score, 1000, shares(members), significance(members, pooling, weights, 0.999)
    )
    assert np.mean((pooled * weights).argmax(1) == (full * weights).argmax(1)) >= 0.997
    assert used.mean() < {"mean": 60, "median": 130}[pooling]


def test_an_image_does_not_depend_on_its_company():
    table = noisy_table(40, 2)
    together = adaptive_shares(
        table_scorer(table, OFFSETS), 40, shares(2), significance(2, "mean", EVEN, 0.999)
    )
    assert len(set(together[1])) > 3
    for image in range(40):
        alone = adaptive_shares(
            table_scorer(table[[image]], OFFSETS), 1, shares(2), significance(2, "mean", EVEN, 0.999)
        )
        np.testing.assert_array_equal(alone[0][0], together[0][image])
        assert alone[1][0] == together[1][image]


@pytest.mark.parametrize("pooling", ["mean", "median"])
def test_a_decision_that_is_close_after_weighting_takes_the_whole_lattice(pooling):
    table = np.broadcast_to([0.5, 0.25, 0.25], (1, 3, len(OFFSETS), 3))
    asked = []

    def score(member, rows, offsets):
        asked.extend(map(tuple, offsets))
        return table_scorer(table, OFFSETS)(member, rows, offsets)

    assert adaptive_shares(score, 1, shares(3), significance(3, pooling, np.array([1.0, 2.0, 1.0]), 0.999))[
        1
    ] == [484]
    assert len(asked) == len(set(asked)) == 484
    assert adaptive_shares(score, 1, shares(3), significance(3, pooling, EVEN, 0.999))[1] == [12]


def test_for_one_large_stratum_the_rule_is_students_paired_test():
    sample = np.random.RandomState(0).standard_normal((200, 8, 2)) + np.array([1.5, 0])
    wanted = stats.ttest_rel(sample[..., 0], sample[..., 1], axis=1).pvalue / 2 < 0.01
    assert 0.2 < wanted.mean() < 0.8
    np.testing.assert_array_equal(mean_settled([sample], [10**12], 0.99), wanted)


def test_the_sign_test_needs_ten_agreeing_shifts_at_one_in_a_thousand():
    sample = np.broadcast_to([0.9, 0.1], (1, 10, 2))
    assert median_settled([sample], [484], 0.999).all()
    assert not median_settled([sample[:, :9]], [484], 0.999).any()


@pytest.mark.slow
@pytest.mark.parametrize(("pooling", "confidence"), [("mean", 0.999), ("median", 0.999), ("mean", None)])
def test_the_traced_loop_stops_where_the_python_one_does(pooling, confidence):
    table, weights = noisy_table(30, 3), np.array([1.0, 4.0, 0.5])
    score = table_scorer(table, OFFSETS)
    wanted = pooled_shares(score, 30, shares(3), pooling), np.full(30, 484)
    if confidence:
        wanted = adaptive_shares(score, 30, shares(3), significance(3, pooling, weights, confidence))
    grids = np.zeros((30, 3, 23, 23, 3), np.float32)
    grids[:, :, OFFSETS[:, 0], OFFSETS[:, 1]] = table

    @jax.jit
    def one(grid):
        def score(member, offsets, count):
            return grid[member, offsets[:, 0], offsets[:, 1]]

        return traced_ensemble(score, shares(3), significance(3, pooling, weights, confidence), weights)

    pooled, used, _ = zip(*map(one, grids), strict=True)
    np.testing.assert_array_equal(used, wanted[1])
    np.testing.assert_allclose(pooled, wanted[0], atol=1e-6)


@pytest.mark.parametrize("seen", [6, 9, 14])
def test_a_compiled_test_settles_the_same_images(seen):
    """Compiled, the leading class's mean less itself need not be 0."""
    random = np.random.default_rng(0)
    logits = random.normal(size=(300, 1, 7)) + random.normal(size=(300, seen, 7))
    sample, weights = np.asarray(jax.nn.softmax(logits)), random.uniform(0.5, 4, 7)
    rule = Significance([16], "mean", weights, 0.999)
    wanted = rule.settled(0, [sample])
    compiled = jax.jit(lambda own: rule.settled(0, [own]))
    assert 0 < wanted.sum() < len(wanted)
    assert [bool(compiled(own[None])[0]) for own in sample] == wanted.tolist()


def test_margins_by_hand():
    """The first view's lead of 4 to 1 is overturned by the other member. One of 9 to 1 is not."""
    first, second = np.array([[0.8, 0.2], [0.9, 0.1]]), np.array([[0.1, 0.9], [0.5, 0.5]])
    rule = Margins.fit([first[:, None], second[:, None]], np.ones((1, 2)))
    assert rule.margins == pytest.approx([1.3 * np.log(4)])
    assert rule.settled(0, [first[:, None], second[:, :0, None]]).tolist() == [False, True]


def test_among_many_images_one_outlier_sets_no_margin():
    first, second = np.full((2, 1600, 1, 2), [0.6, 0.4])
    first[:2, 0], second[:2] = [[0.9, 0.1], [0.8, 0.2]], [0.0, 1.0]
    assert Margins.fit([first, second], np.ones((1, 2))).margins == pytest.approx([1.3 * np.log(4)])


def test_fitted_margins_keep_both_decisions_on_new_images_in_python_and_traced():
    table, weights = noisy_table(3000, 2)[:, :, :16], np.array([EVEN, [1.0, 4.0, 0.5]])
    offsets = np.column_stack([np.arange(16)] * 2)
    own, score = [offsets[:8], offsets[8:]], table_scorer(table[1000:], offsets)
    rule = Margins.fit([table[:1000, 0, :8], table[:1000, 1, 8:]], weights)
    (pooled, used), full = adaptive_shares(score, 2000, own, rule), pooled_shares(score, 2000, own, "mean")
    assert ((pooled[:, None] * weights).argmax(2) == (full[:, None] * weights).argmax(2)).all(
        1
    ).mean() >= 0.995
    assert {1, 16} < set(used)
    assert used.mean() < 12
    np.testing.assert_allclose(pooled[used == 16], full[used == 16])
    one = jax.jit(lambda rows: traced_ensemble(lambda m, at, _: rows[m, at[:, 0]], own, rule, EVEN))
    traced, traced_used, _ = zip(*map(one, table[1000:1100]), strict=True)
    np.testing.assert_array_equal(traced_used, used[:100])
    np.testing.assert_allclose(traced, pooled[:100], atol=1e-6)
