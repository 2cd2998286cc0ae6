"""All of HAM10000 on a laptop's CPU: MobileNetV2 and EfficientNetV2-S, with both papers' methods.

    python -m jaxlesion.main --config=configs/ham_quick.py [--config.data.dir=DIR]

Takes about 45 minutes on 2 cores. BENCHMARKS.md has the measured time and scores.
"""

from ml_collections import ConfigDict

import jaxlesion

EFFICIENTNET = "timm/tf_efficientnetv2_s.in21k_ft_in1k"
TRANSFORMERS = "timm/vit*|timm/deit*|facebook/dinov2*"


def get_config() -> ConfigDict:
    config = jaxlesion.defaults()
    # The quickest comes first: early stopping asks it first, and it alone settles most nevi.
    config.members = ("mobilenet_v2", EFFICIENTNET)
    config.data.size = 160
    config.split.update(shares=(0.7, 0.05, 0.05, 0.2), fixed_test=True)
    config.train.size = {"mobilenet_v2": 128, "*": 0}
    config.train.epochs = {"mobilenet_v2": 4, "*": 3}
    # The other patterns are for other --config.members. A transformer wants far smaller steps than a CNN.
    config.train.learning_rate = {"mobilenet_v2": 2e-3, "resnet18": 6e-3, TRANSFORMERS: 6e-5, "*": 5e-4}
    config.train.head_rate = {TRANSFORMERS: 16.0, "*": 1.0}
    config.train.layer_decay = {TRANSFORMERS: 0.85, "*": 1.0}
    config.train.frozen_stages = {EFFICIENTNET: 3, TRANSFORMERS: 5, "*.py:*": 0, "*": 2}
    config.train.drop_path = {EFFICIENTNET: 0.1, TRANSFORMERS: 0.1, "*": 0.0}
    config.train.mixup = {EFFICIENTNET: 0.4, "*": 0.0}
    config.train.update(warmup=0.06, clip_norm=2.0, balance=0.7, choose_by="last")
    config.augment.update(crop=0.45, colour=0.2)
    # 16 views: each member sees all eight flips and rotations, each with a shift of its own.
    config.shifting.update(rho=12, stride=3, flips_and_rotations=True)
    # Paper B's stages are measured and stored, but neither is shown to beat the ensemble.
    config.localize.update(enabled=True, steps=2000)
    config.whale.enabled = True
    config.confidence.on_validation = True
    config.evaluate.update(final="shifting", logit_adjustment=0.4, metadata=0.4)
    return config
