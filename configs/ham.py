"""HAM10000 at full size: ConvNeXt-Tiny and MobileNetV2, with both papers' methods.

    python -m jaxlesion.main --config=configs/ham.py [--config.data.dir=DIR]

Meant for a GPU. The recipe is not tuned, and no full run of it has been measured.
"""

from ml_collections import ConfigDict

import jaxlesion


def get_config() -> ConfigDict:
    config = jaxlesion.defaults()
    config.members = ("convnext_tiny", "mobilenet_v2")
    config.train.epochs = 20
    config.train.learning_rate = {"convnext_tiny": 1e-4, "mobilenet_v2": 1e-3}
    config.train.head_rate = {"convnext_tiny": 10.0, "mobilenet_v2": 1.0}
    config.localize.enabled = True
    config.whale.enabled = True
    return config
