"""All of HAM10000 on a laptop's CPU: MobileNetV2 and ResNet-18, with both papers' methods.

    python -m jaxlesion.main --config=configs/ham_quick.py [--config.data.dir=DIR]

Takes under 35 minutes on 2 cores. BENCHMARKS.md has the measured time and scores.
"""

from ml_collections import ConfigDict

import jaxlesion

TRANSFORMERS = "timm/vit*|timm/deit*|facebook/dinov2*"


def get_config() -> ConfigDict:
    config = jaxlesion.defaults()
    config.members = ("mobilenet_v2", "resnet18")
    config.data.size = 128
    config.train.epochs = {"mobilenet_v2": 6, "*": 4}
    # The patterns are for other --config.members. A transformer wants far smaller steps than a CNN.
    config.train.learning_rate = {"mobilenet_v2": 2e-3, "resnet18": 6e-3, TRANSFORMERS: 6e-5, "*": 5e-4}
    config.train.head_rate = {TRANSFORMERS: 16.0, "*": 1.0}
    config.train.layer_decay = {TRANSFORMERS: 0.85, "*": 1.0}
    config.train.frozen_stages = {"*.py:*": 0, "*": 2}
    config.train.choose_by = "last"
    # 16 views: each member sees all eight flips and rotations, each with a shift of its own.
    config.shifting.update(rho=12, stride=3, flips_and_rotations=True)
    # Paper B's stages are measured and stored, but neither is shown to beat the ensemble.
    config.localize.enabled = True
    config.whale.enabled = True
    config.evaluate.update(final="shifting", logit_adjustment=0.25, metadata=0.4)
    return config
