"""HAM10000 on a GPU or TPU: three large members at full resolution, with nothing frozen, over five folds.

    python -m jaxlesion.main --config=configs/ham_gpu.py [--config.data.dir=DIR] [--fold=N]

NOT MEASURED: no accelerator has run it, and its settings are usual ones that were not tuned. One fold has run
on a CPU, at 64 px from random weights. It trains 15 networks, and the decoded images take 20 GB of disk.
"""

from ml_collections import ConfigDict

import jaxlesion

EFFICIENTNET = "timm/tf_efficientnetv2_m.in21k_ft_in1k"
CONVNEXT = "timm/convnext_small.fb_in22k_ft_in1k"
DINO = "timm/vit_base_patch14_reg4_dinov2.lvd142m"


def get_config() -> ConfigDict:
    config = jaxlesion.load_config("ham_quick")
    config.members = (EFFICIENTNET, CONVNEXT, DINO)
    config.data.size = 448
    config.split.update(folds=5, fixed_test=False)
    config.train.update(size=0, epochs=10, frozen_stages=0, drop_path=0.2, mixup=0.4)
    config.train.learning_rate = {CONVNEXT: 1e-4, DINO: 4e-5, "*": 3e-4}
    config.train.head_rate = {CONVNEXT: 10.0, DINO: 25.0, "*": 3.0}
    config.train.dropout = {DINO: 0.0, "*": 0.2}
    # 25 views, which give each member all eight flips and rotations.
    config.shifting.update(mode="all", shape="diamond", rho=24, stride=6)
    return config
