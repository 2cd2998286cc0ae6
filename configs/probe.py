"""A linear probe on frozen DINOv2 features: the quickest baseline, and the right one for 300 images.

    python -m jaxlesion.main --config=configs/probe.py --config.data.dir=DIR

No network is trained. Without a folder, it runs on HAM10000.
"""

from ml_collections import ConfigDict

import jaxlesion


def get_config() -> ConfigDict:
    config = jaxlesion.defaults()
    config.members = ("timm/vit_small_patch14_reg4_dinov2.lvd142m",)
    config.methods = ("probe",)
    config.train.epochs = 0
    # The probe cross-validates within its training rows, so it has no use for validation rows.
    config.split.shares = (0.65, 0.0, 0.15, 0.2)
    return config
