import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from jaxlesion.shifting.ensemble import pooled_shares, table_scorer
from jaxlesion.shifting.offsets import lattice, partition

PARTITION = [[3, 4, 2], [5, 0, 1]]


def as_set(offsets):
    return set(map(tuple, offsets.tolist()))


def test_the_published_lattices():
    assert as_set(lattice()) == set(itertools.product([*range(-11, 0), *range(1, 12)], repeat=2))
    assert len(lattice()) == 484
    assert len(lattice(shape="diamond")) == 925


def test_other_lattices():
    assert as_set(lattice(13, 3)) == set(itertools.product([-6, -3, 3, 6], repeat=2))
    assert as_set(lattice(4, 2, "diamond")) == {(0, 0), (0, 2), (0, -2), (2, 0), (-2, 0)}
    assert len(lattice(4.5, 2, "diamond")) == 13


@given(shifts=st.integers(5, 60), members=st.integers(1, 5), draw=st.integers(0, 3))
def test_a_partition_gives_each_shift_once_in_equal_shares(shifts, members, draw):
    shares = partition(1, shifts, members, draw)
    assert sorted(np.concatenate(shares)) == list(range(shifts))
    assert np.ptp([len(share) for share in shares]) <= 1


def test_partitions_are_fixed_because_saved_models_rely_on_them():
    assert [share.tolist() for share in partition(0, 6, 2)] == PARTITION
    assert [share.tolist() for share in partition(0, 6, 2, draw=1)] != PARTITION


@pytest.mark.parametrize("pooling", ["mean", "median"])
def test_pooling_against_a_loop_over_the_equations(pooling):
    offsets = lattice(4)
    table, shares = np.random.RandomState(1).rand(5, 3, len(offsets), 4), partition(0, len(offsets), 3)
    wanted = [
        getattr(np, pooling)(
            [table[image, member, s] for member, share in enumerate(shares) for s in share], axis=0
        )
        for image in range(5)
    ]
    pooled = pooled_shares(table_scorer(table, offsets), 5, [offsets[share] for share in shares], pooling)
    np.testing.assert_allclose(pooled, wanted)
