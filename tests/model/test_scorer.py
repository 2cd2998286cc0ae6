import jax
import numpy as np

from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.classifier import Classifier, with_new_head
from jaxlesion.benchmarks.inputs.seeded import seeded_variables
from jaxlesion.model import scorer
from jaxlesion.runtime import programs
from jaxlesion.shifting.offsets import lattice

TINY = find("tiny").sized(32)
IMAGES = np.random.RandomState(0).randint(0, 256, (37, 32, 32, 3), np.uint8)


def test_sharing_changes_no_score():
    views = scorer.Views(TINY, seeded_variables("tiny", 3), IMAGES)
    shared, apart = (views.scores(np.array([3, 0, 1]), lattice(10), share=share) for share in (True, False))
    assert np.ptp(apart, 1).min() > 1e-4
    np.testing.assert_allclose(shared, apart, atol=2e-6)


def test_one_program_gives_scores_features_and_statistics_for_any_head():
    variables = seeded_variables("tiny", 3)
    scores = scorer.Views(TINY, variables, IMAGES).scores(np.arange(37), np.zeros((1, 2), int), share=False)
    compiled, other = programs._program.cache_info().misses, with_new_head(TINY, variables, 5)
    found = scores[:, 0], scorer.features(TINY, other, IMAGES), scorer.statistics(TINY, other, IMAGES)
    assert programs._program.cache_info().misses == compiled

    def plain():
        logits = Classifier(TINY, 3).logits(variables, IMAGES)
        return jax.nn.softmax(logits), TINY.features(variables, IMAGES), TINY.statistics(variables, IMAGES)

    for own, wanted in zip(found, jax.jit(plain)(), strict=True):
        np.testing.assert_allclose(own, wanted, atol=1e-5)
