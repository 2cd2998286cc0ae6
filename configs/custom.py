"""Your own images, in a folder for each class or with a table of labels: docs/own-data.md.

    python -m jaxlesion.main --config=configs/custom.py --config.data.dir=DIR

The recipe is `ham_quick.py`'s, which suits a laptop's CPU, with more epochs for a smaller set.
"""

from ml_collections import ConfigDict

import jaxlesion


def get_config() -> ConfigDict:
    config = jaxlesion.load_config("ham_quick")
    config.data.name = "custom"
    config.train.epochs = 12
    config.train.learning_rate.update(mobilenet_v2=1e-3, resnet18=3e-3)
    return config
