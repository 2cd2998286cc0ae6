from dataclasses import replace

import jax
import numpy as np
import pytest
from scipy import special, stats

from jaxlesion.benchmarks.inputs.planted import planted
from jaxlesion.errors import InputError
from jaxlesion.selection import fitness
from jaxlesion.selection.gate import subset, thinned, threshold
from jaxlesion.selection.softmax import converge, pose
from jaxlesion.selection.subsets import Search, select
from jaxlesion.selection.whale import whale_search

PARTS, USEFUL = planted(2000, 100, 15, 4, 0.5)
TRAINING, VALIDATION = PARTS["train"], PARTS["validation"]
KEYS = jax.random.split(jax.random.key(0), 8)
SHORT = Search(whales=8, iterations=6)


def test_the_threshold_is_eq_29():
    leader = np.random.RandomState(0).beta(2, 5, 500).astype(np.float32)
    entropy = stats.entropy(np.histogram(leader, 16, (0, 1))[0], base=16)
    kurtosis = 1 - 1 / stats.kurtosis(leader, fisher=False)
    assert jax.jit(threshold)(leader) == pytest.approx(entropy * kurtosis / (entropy + kurtosis) + 0.1, 1e-4)


def test_a_whale_keeps_what_passes_its_threshold_and_at_least_its_highest_feature():
    kept, position = jax.jit(subset, static_argnums=1), np.random.RandomState(0).rand(500).astype(np.float32)
    np.testing.assert_array_equal(kept(position, True), position > jax.jit(threshold)(position))
    np.testing.assert_array_equal(kept(position, False), position > 0.5)
    for gate in (True, False):
        assert np.flatnonzero(kept(position / 20, gate)).tolist() == [position.argmax()]


def test_thinning_drops_some_features_and_never_all():
    gated = jax.jit(thinned)
    position, leader = np.random.RandomState(0).rand(2, 500).astype(np.float32)
    kept = gated(position, leader) > 0.5
    np.testing.assert_array_equal(kept, 2 * position - 1 >= jax.jit(threshold)(leader))
    assert 0 < kept.sum() < (position > 0.5).sum()
    for other in (leader, np.zeros_like(leader)):
        assert np.flatnonzero(gated(0.5 + position / 100, other) > 0.5).tolist() == [position.argmax()]


def test_the_gate_does_not_shrink_subsets_by_itself():
    def search(key):
        def noise(position):
            return jax.numpy.sin(1e4 * subset(position, True) @ np.cos(np.arange(400.0) ** 2))

        return subset(whale_search(key, noise, np.zeros(400), 1.0, clip=False).position, True).mean()

    assert 0.4 < np.median(jax.jit(jax.vmap(search))(KEYS)) < 0.75


@pytest.mark.slow
@pytest.mark.parametrize(("classes", "l2"), [(4, 0.3), (4, 0.01), (2, 0.3)])
def test_the_short_fit_tracks_the_converged_one_at_every_size(classes, l2):
    problem, scaler = pose((TRAINING[0], TRAINING[1] % classes), classes, True, l2)
    masks = np.random.RandomState(0).rand(5, 100) < np.array([[0.1], [0.25], [0.5], [0.8], [1]])
    short = jax.jit(jax.vmap(fitness.short_fit, (None, 0)))(fitness.anchor(problem), masks)
    ours, converged = (
        ((np.asarray(weights) @ scaler(VALIDATION[0]).T).argmax(1) != VALIDATION[1] % classes).mean(1)
        for weights in (short, converge(problem, masks))
    )
    np.testing.assert_allclose(ours, converged, atol=0.03)
    assert ours[-1] == converged[-1] < converged[0] - 0.1


@pytest.mark.slow
@pytest.mark.parametrize("search", [SHORT, replace(SHORT, method="random", smoothing=0)])
def test_the_fitness_is_eq_31_of_the_returned_mask(search):
    features, labels = VALIDATION
    # Uneven classes, and the last one absent.
    counted = np.tile((labels < 2) | (labels == 2) & (np.arange(len(labels)) < 100), (2, 1))
    found = select(KEYS[:2], TRAINING, VALIDATION, 4, search, counted)
    problem, scaler = pose(TRAINING, 4, True, search.l2)
    weights = jax.jit(jax.vmap(fitness.short_fit, (None, 0)))(fitness.anchor(problem), found.mask)
    logits = np.asarray(weights) @ scaler(features).T
    chosen = special.softmax(logits / 0.25, 1) if search.smoothing else logits == logits.max(1, keepdims=True)
    error = np.mean([1 - chosen[:, k, counted[0] & (labels == k)].mean(1) for k in range(3)], axis=0)
    np.testing.assert_allclose(found.error, error, atol=1e-5)
    np.testing.assert_allclose(found.fitness, 0.99 * error + 0.01 * found.mask.mean(1), atol=1e-5)
    np.testing.assert_array_equal(found.kept[:, -1], found.mask.sum(1))
    np.testing.assert_array_equal(found.history.min(1), found.fitness)


def test_rows_that_are_not_counted_have_no_influence():
    features, labels = VALIDATION
    first = np.arange(len(labels)) < 250
    changed = np.where(first[:, None], features, 1e3), np.where(first, labels, 0)
    before, after = (
        select(KEYS[:2], TRAINING, rows, 4, SHORT, np.array([first, ~first]))
        for rows in (VALIDATION, changed)
    )
    for old, new in zip(before, after, strict=True):
        np.testing.assert_array_equal(old[0], new[0])
    assert before.fitness[1] != after.fitness[1]


def test_searches_in_one_vmap_equal_searches_one_by_one():
    alone, together = (select(KEYS[:3], TRAINING, VALIDATION, 4, SHORT, chunk=chunk) for chunk in (1, 2))
    np.testing.assert_array_equal(alone.mask, together.mask)
    assert len(np.unique(alone.mask, axis=0)) == 3


@pytest.mark.slow
def test_whales_find_more_planted_features_than_random_search():
    whale = select(KEYS, TRAINING, VALIDATION, 4, Search(gate=False, thinning=True))
    for density in (0.5, float(whale.mask.mean())):
        random = select(KEYS, TRAINING, VALIDATION, 4, Search(method="random", density=density))
        assert whale.mask[:, USEFUL].sum() > random.mask[:, USEFUL].sum()
        assert whale.fitness.mean() < random.fitness.mean()


def test_constant_features_give_chance_and_a_subset():
    found = select(KEYS[:1], (np.ones_like(TRAINING[0]), TRAINING[1]), VALIDATION, 4, SHORT)
    assert found.error == pytest.approx(0.75, abs=1e-5)
    assert found.kept.min() >= 1


def test_bad_input_is_named():
    features, labels = VALIDATION
    for validation, counted, cause in [
        ((features + np.inf, labels), None, "validation features are not finite"),
        ((features[:, 1:], labels), None, r"\[rows, 100\]"),
        (VALIDATION, np.zeros((1, len(labels)), bool), "at least one validation row"),
        (VALIDATION, np.ones(len(labels), bool), "counted must be"),
    ]:
        with pytest.raises(InputError, match=cause):
            select(KEYS[:1], TRAINING, validation, 4, SHORT, counted)
    with pytest.raises(InputError, match="whale or random"):
        Search(method="wolf")
