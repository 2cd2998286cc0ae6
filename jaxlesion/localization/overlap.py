"""How well a mask agrees with the true one."""

import numpy as np

ISIC_THRESHOLD = 0.65


def overlap(predicted: np.ndarray, truth: np.ndarray) -> tuple[float, float, float]:
    """Dice, Jaccard and ISIC 2018's thresholded Jaccard of two bool `[H, W]`. Two empty masks agree fully."""
    both, either = np.count_nonzero(predicted & truth), np.count_nonzero(predicted | truth)
    jaccard = float(both / either) if either else 1.0
    return 2 * jaccard / (1 + jaccard), jaccard, jaccard if jaccard >= ISIC_THRESHOLD else 0.0
