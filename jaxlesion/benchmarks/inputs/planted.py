"""Generated tables in which a few known features tell the classes apart, and the rest are noise."""

import numpy as np

Parts = dict[str, tuple[np.ndarray, np.ndarray]]


def planted(
    rows: int = 5600, features: int = 1056, useful: int = 100, classes: int = 7, spread: float = 0.3
) -> tuple[Parts, np.ndarray]:
    """`rows` for training and a quarter as many for each other part; and `[D]` booleans, the useful features.

    `spread` is the standard deviation of a useful feature's class means. That of the noise is 1.
    """
    random = np.random.RandomState(0)
    known = random.permutation(features) < useful
    means = spread * random.randn(classes, features) * known
    parts = {}
    for part, count in (("train", rows), ("validation", rows // 4), ("test", rows // 4)):
        labels = np.arange(count) % classes
        parts[part] = (means[labels] + random.randn(count, features)).astype(np.float32), labels
    return parts, known
