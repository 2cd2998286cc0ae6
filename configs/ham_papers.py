"""Both papers' methods on one pair of briefly trained members, to see what the kind of split is worth.

    python -m jaxlesion.main --config=configs/ham_papers.py [--config.split.by=image --workdir=DIR]

BENCHMARKS.md has every difference from the papers.
"""

from ml_collections import ConfigDict

import jaxlesion


def get_config() -> ConfigDict:
    config = jaxlesion.load_config("ham_quick")
    config.members = ("mobilenet_v2", "resnet18")
    config.data.size = 96
    config.split.shares = (0.7, 0.1, 0.0, 0.2)
    config.train.update(size=0, epochs={"mobilenet_v2": 3, "*": 2})
    config.localize.steps = 800
    # Paper A's reach, as a share of the image.
    config.shifting.update(rho=10, stride=1, flips_and_rotations=False)
    config.whale.update(switch=0.4, smoothing=0.0, controls=False)
    config.evaluate.update(rule="accuracy", logit_adjustment=0.0, metadata=0.0)
    return config
