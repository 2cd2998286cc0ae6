"""Your own images, in a folder for each class or with a table of labels: docs/own-data.md.

    python -m jaxlesion.main --config=configs/custom.py --config.data.dir=DIR

It starts from `pretrained/ham10000` where that is at hand, whose data is for non-commercial use only, and
else from ImageNet. A small set is cross-validated, and the model that is kept learns from all of it.
"""

from ml_collections import ConfigDict

import jaxlesion
from jaxlesion.model import pretrained

TRANSFORMERS = "timm/vit*|timm/deit*|facebook/dinov2*"
EFFICIENTNETS = "timm/*efficientnet*"
PRETRAINED = "timm/tf_efficientnetv2_s.in21k_ft_in1k"


def get_config() -> ConfigDict:
    config = jaxlesion.defaults()
    config.data.update(name="custom", size=128)
    config.split.pooled_below = config.train.probe_below = 3000
    # The patterns are for other --config.members, and for those of a model in --config.train.weights.
    config.train.epochs = {EFFICIENTNETS: 3, "*": 12}
    config.train.learning_rate = {"mobilenet_v2": 1e-3, "resnet18": 3e-3, TRANSFORMERS: 6e-5, "*": 2e-4}
    config.train.head_rate = {TRANSFORMERS: 16.0, EFFICIENTNETS: 10.0, "*": 1.0}
    config.train.layer_decay = {TRANSFORMERS: 0.85, "*": 1.0}
    config.train.frozen_stages = {"*.py:*": 0, EFFICIENTNETS: 4, "*": 2}
    config.train.update(choose_by="last", clip_norm=2.0)
    config.augment.update(crop=0.45, colour=0.2)
    config.shifting.update(rho=12, stride=3, flips_and_rotations=True)
    config.localize.update(enabled=True, steps=800, inherit=True)
    # Age and site partly show in the image, so they count by half, and only where they are asked for.
    config.evaluate.update(final="shifting", metadata=0.5)
    if pretrained.find():
        config.members = (PRETRAINED,)
        config.train.weights = {PRETRAINED: pretrained.NAME, "*": "imagenet"}
        config.train.size = {PRETRAINED: 288, "*": 0}
        config.train.batch_size = {PRETRAINED: 16, "*": 32}
        config.data.size = 160  # Its localizer's.
        config.shifting.update(rho=8, stride=4)
    return config
