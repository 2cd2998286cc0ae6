"""The recipe of `ham.py` on the whole ISIC 2018 training set, which is HAM10000, for a challenge submission.

    python -m jaxlesion.main --config=configs/isic2018.py --config.submit.dir=IMAGES [--config.data.dir=DIR]

Writes `submission.csv` into the workdir. Every image is trained on, so the run scores and calibrates nothing:
`ham.py` measures the recipe. Training takes 1.4 times as long as there.
"""

from ml_collections import ConfigDict

import jaxlesion


def get_config() -> ConfigDict:
    config = jaxlesion.load_config("ham")
    config.data.name = "isic2018"
    config.split.shares = (1.0, 0.0, 0.0, 0.0)
    config.localize.enabled = False
    config.whale.enabled = False
    config.evaluate.metadata = 0.0
    return config
