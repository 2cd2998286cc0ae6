"""Thurnhofer-Hemsi et al. (2021) as published: MobileNetV2 and GoogLeNet over 484 shifts.

    python -m jaxlesion.main --config=configs/ham_shifting.py [--config.data.dir=DIR]

Meant for a GPU: it trains 40 networks, half of them without augmentation, and scores about 57 million views.
The paper reports 83.5% accuracy and 68.8% macro F1 with augmentation, and 83.6% accuracy without. Like the
paper it splits by image, so over a third of its test images show a lesion seen in training; the run prints
the measured share.
"""

from ml_collections import ConfigDict

import jaxlesion


def get_config() -> ConfigDict:
    config = jaxlesion.defaults()
    config.members = ("mobilenet_v2", "googlenet")
    config.split.update(by="image", shares=(0.7, 0.1, 0.0, 0.2), repeats=10)
    config.train.update(
        epochs=10,
        batch_size=16,
        optimizer="sgd",
        momentum=0.9,
        learning_rate=1e-4,
        head_rate=20.0,
        schedule="constant",
        warmup=0.0,
        weight_decay=0.0,
        dropout=0.0,
        balance=0.0,
        choose_by="accuracy",
    )
    config.augment.update(
        flip=0.5, rotate=0.75, degrees=90.0, zoom=0.0, translate=0.0, colour=0.0, control=True
    )
    config.shifting.update(mode="all", shape="square", rho=22, stride=1, table=True, partitions=30)
    config.sweep.enabled = True
    config.evaluate.rule = "accuracy"
    return config
