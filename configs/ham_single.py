"""One network that fits in 25 MB: EfficientNetV2-S at 288 px, in 8 bits. It makes `pretrained/ham10000`.

    python -m jaxlesion.main --config=configs/ham_single.py [--config.data.dir=DIR]

Takes over 2 hours on 2 cores, and resumes if it is stopped. BENCHMARKS.md has its scores.
"""

from ml_collections import ConfigDict

import jaxlesion


def get_config() -> ConfigDict:
    config = jaxlesion.load_config("ham_quick")
    config.members = ("timm/tf_efficientnetv2_s.in21k_ft_in1k",)
    config.train.update(size=288, progressive=(192, 256, 288), epochs=6, bits=8)
    # Half the batch keeps the larger maps within a laptop's memory.
    config.train.update(batch_size=16, learning_rate=3.5e-4)
    # It is for other clinics' cameras too.
    config.augment.colour = 0.25
    # Four views: each quarter turn, with a shift of its own.
    config.shifting.update(rho=8, stride=4)
    config.whale.enabled = False
    return config
