"""The longer recipe on HAM10000: MobileNetV2 and ConvNeXt-Tiny, with both papers' methods.

    python -m jaxlesion.main --config=configs/ham.py [--config.data.dir=DIR]

Takes an hour or more on 2 cores.
"""

from ml_collections import ConfigDict

import jaxlesion


def get_config() -> ConfigDict:
    config = jaxlesion.load_config("ham_quick")
    config.members = ("mobilenet_v2", "convnext_tiny")
    config.data.size = 160
    config.train.epochs = 5
    config.train.learning_rate["convnext_tiny"] = 3e-4
    config.train.head_rate["convnext_tiny"] = 10.0
    config.train.frozen_stages["convnext_tiny"] = 3
    config.evaluate.logit_adjustment = 0.5
    return config
