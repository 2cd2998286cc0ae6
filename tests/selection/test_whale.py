import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxlesion.errors import InputError
from jaxlesion.selection.whale import draws, whale_search

KEY = jax.random.key(0)
OPTIMUM = np.array([3.0, -2.0, 1.5])
LOWER, UPPER = np.array([-5.0, -4.0, -1.0]), np.array([4.0, 5.0, 6.0])


def bowl(x):
    return ((x - OPTIMUM) ** 2).sum(-1)


def scalar_search(start, moves, switch, clip):
    """Eq. 26-28, a number at a time. Returns the pod and the leader at each iteration."""
    pods = [LOWER + start * (UPPER - LOWER)]
    leaders = [min(pods[0], key=bowl)]
    for t, numbers in enumerate(moves):
        a, old, leader = 2 - 2 * t / len(moves), pods[-1], leaders[-1]
        pod = old.copy()
        for i, (r1, r2, p, u, v) in enumerate(numbers):
            A, C, turn = 2 * a * r1 - a, 2 * r2, 2 * u - 1
            for j in range(len(leader)):
                if p < switch:
                    target = leader[j] if abs(A) < 1 else old[int(v * len(old)), j]
                    x = target - A * abs(C * target - old[i, j])
                else:
                    x = abs(leader[j] - old[i, j]) * math.exp(turn) * math.cos(2 * math.pi * turn) + leader[j]
                if clip or LOWER[j] <= x <= UPPER[j]:
                    pod[i, j] = min(max(x, LOWER[j]), UPPER[j])
        pods.append(pod)
        leaders.append(min([leader, *pod], key=bowl))
    return np.array(pods), np.array(leaders)


@pytest.mark.parametrize(("switch", "clip"), [(0.5, True), (0.4, False)])
def test_every_whale_follows_the_equations_at_every_step(switch, clip):
    seen = []

    def fitness(pod):
        jax.debug.callback(seen.append, pod, ordered=True)
        return bowl(pod)

    found = whale_search(
        KEY, fitness, LOWER, UPPER, whales=8, iterations=12, switch=switch, clip=clip, batched=True
    )
    jax.effects_barrier()
    pods, leaders = scalar_search(*(np.array(part, float) for part in draws(KEY, 8, 3, 12)), switch, clip)
    np.testing.assert_allclose(seen, pods, atol=1e-3)
    np.testing.assert_allclose(found.path, leaders, atol=1e-3)
    np.testing.assert_allclose(found.history, bowl(leaders), atol=1e-3)


def test_it_finds_shifted_optima_under_jit_and_vmap():
    def search(key, optimum):
        return whale_search(key, lambda x: jnp.sum((x - optimum) ** 2), LOWER, UPPER, iterations=200)

    optima = np.random.RandomState(0).uniform(LOWER, UPPER, (16, 3))
    found = jax.jit(jax.vmap(search))(jax.random.split(KEY, 16), optima)
    assert np.median(np.abs(found.position - optima).max(1)) < 0.05
    assert (np.diff(found.history) <= 0).all()


def test_nan_counts_as_worst():
    found = whale_search(KEY, lambda x: jnp.where(x[0] > 0, jnp.nan, bowl(x)), LOWER, UPPER)
    assert -1 < found.position[0] <= 0
    assert np.isfinite(found.history).all()


def test_the_gate_acts_before_the_fitness():
    found = whale_search(KEY, bowl, LOWER, UPPER, gate=lambda position, leader: position.at[0].set(0))
    assert not found.path[:, 0].any()
    assert found.fitness == pytest.approx(9, abs=0.1)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"lower": 0.0, "upper": 1.0}, "each dimension"),
        ({"lower": UPPER, "upper": LOWER}, "lower at most upper"),
        ({"upper": np.inf}, "finite"),
        ({"whales": 0}, "1 or more whales"),
        ({"fitness": lambda x: x}, "one number a whale"),
    ],
)
def test_bad_arguments_are_named(changes, cause):
    with pytest.raises(InputError, match=cause):
        whale_search(KEY, **{"fitness": bowl, "lower": LOWER, "upper": UPPER} | changes)
