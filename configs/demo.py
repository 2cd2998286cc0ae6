"""Every stage on lesions drawn by code, with no download. Its scores say nothing about real lesions.

    python -m jaxlesion.main --config=configs/demo.py

Takes under two minutes on 2 cores.
"""

from ml_collections import ConfigDict

import jaxlesion


def get_config() -> ConfigDict:
    config = jaxlesion.defaults()
    config.members = ("tiny", "tiny")
    config.data.name = "generated"
    config.data.size = 64
    config.localize.update(enabled=True, network="tiny", stages=2, context=False, steps=150)
    config.train.weights = "random"
    config.train.epochs = 6
    config.train.learning_rate = 5e-3
    config.shifting.rho = 10
    config.shifting.table = True
    config.sweep.enabled = True
    config.sweep.rhos = (4, 6, 10, 14)
    config.sweep.strides = (1, 2, 3)
    config.whale.update(enabled=True, classifiers=True, repeats=5)
    return config
