"""The recipe of `ham.py` on the ISIC 2018 training set, scored on a lesion-grouped part of it.

    python -m jaxlesion.main --config=configs/isic2018.py [--config.data.dir=DIR]

Meant for a GPU. No full run of it has been measured.
"""

from ml_collections import ConfigDict

import jaxlesion


def get_config() -> ConfigDict:
    config = jaxlesion.load_config("ham")
    config.data.name = "isic2018"
    return config
