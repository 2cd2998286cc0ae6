import numpy as np

from jaxlesion.backbones.catalog import find
from jaxlesion.benchmarks.inputs.seeded import seeded_variables
from jaxlesion.model.scorer import Views
from jaxlesion.shifting.offsets import lattice


def test_sharing_changes_no_score():
    images = np.random.RandomState(0).randint(0, 256, (4, 32, 32, 3), np.uint8)
    views = Views(find("tiny").sized(32), 3, seeded_variables("tiny", 3), images)
    shared, apart = (views.scores(np.array([3, 0, 1]), lattice(10), share=share) for share in (True, False))
    assert np.ptp(apart, 1).min() > 1e-4
    np.testing.assert_allclose(shared, apart, atol=2e-6)
