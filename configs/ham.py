"""The longer recipe on HAM10000: `ham_quick.py`'s members, EfficientNetV2-S again at 240 px, and DINOv2-S.

    python -m jaxlesion.main --config=configs/ham.py [--config.data.dir=DIR]

Takes over 3 hours on 2 cores, and resumes if it is stopped. BENCHMARKS.md has its scores.
"""

from ml_collections import ConfigDict

import jaxlesion

EFFICIENTNET = "timm/tf_efficientnetv2_s.in21k_ft_in1k"
LARGER = "tf_efficientnetv2_s-in21k_ft_in1k_2"
DINO = "timm/vit_small_patch14_reg4_dinov2.lvd142m"


def get_config() -> ConfigDict:
    config = jaxlesion.load_config("ham_quick")
    config.members = (*config.members, EFFICIENTNET, DINO)
    config.train.size.update({LARGER: 240, DINO: 168})
    config.train.epochs[LARGER] = 5
    # Half the batch keeps the larger maps within a laptop's memory.
    config.train.batch_size = {LARGER: 16, "*": 32}
    config.train.learning_rate[LARGER] = 3.5e-4
    config.train.dropout = {DINO: 0.0, "*": 0.2}
    return config
