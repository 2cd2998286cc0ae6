"""Khan et al. (2021) as published: DarkNet19 localizes, DarkNet53 and NASNet-Mobile are fused, whales select.

    python -m jaxlesion.main --config=configs/ham_whale.py [--config.data.dir=DIR]

Meant for a GPU: with the ablation it trains four networks, and it repeats the search 100 times. The paper
reports 95.8% accuracy and 0.842 mean sensitivity. It mentions no grouping, so this splits by image, and over
a third of the test images show a lesion seen in training; the run prints the measured share.
"""

from ml_collections import ConfigDict

import jaxlesion


def get_config() -> ConfigDict:
    config = jaxlesion.defaults()
    config.members = ("darknet53", "nasnet_mobile")
    config.data.size = 256
    # The paper's 70:30. The search needs validation rows, which come out of the 70.
    config.split.update(by="image", shares=(0.6, 0.1, 0.0, 0.3))
    config.localize.update(
        enabled=True, network="darknet19", stages=1, context=False, crop=True, control=True
    )
    config.train.update(
        size={"nasnet_mobile": 224, "*": 0},
        epochs=10,
        batch_size=64,
        optimizer="sgd",
        learning_rate=0.002,
        schedule="constant",
        warmup=0.0,
        weight_decay=4e-5,
        dropout=0.5,
        balance=0.0,
        choose_by="accuracy",
    )
    config.augment.enabled = False
    config.shifting.mode = "none"
    config.whale.update(enabled=True, switch=0.4, smoothing=0.0, classifiers=True, repeats=100)
    config.evaluate.update(rule="accuracy", final="whale")
    return config
