import numpy as np

from jaxlesion.benchmarks.seeded import seeded_variables
from jaxlesion.models.network import Network
from jaxlesion.models.tiny import TINY
from jaxlesion.pipeline.scorer import network_scorer
from jaxlesion.shifting.offsets import lattice


def test_sharing_changes_no_score():
    members = [(Network(TINY, 3), [seeded_variables("tiny", 3)] * 2)]
    inputs = list(np.random.RandomState(0).randint(0, 256, (2, 4, 32, 32, 3), np.uint8))
    shared, apart = (
        network_scorer(members, inputs, share=share)(0, np.array([3, 0, 1]), lattice(10))
        for share in (True, False)
    )
    assert np.ptp(apart, 1).min() > 1e-4
    np.testing.assert_allclose(shared, apart, atol=2e-6)
