"""Which rows each step sees: a function of the seed and the epoch, so resuming needs only the step."""

import numpy as np


def class_prior(labels: np.ndarray, classes: int, balance: float) -> np.ndarray:
    """The share of draws that each class gets: its count to the power `1 - balance`."""
    mass = np.bincount(labels, minlength=classes) ** (1.0 - balance)
    return mass / mass.sum()


def steps_per_epoch(rows: int, batch_size: int) -> int:
    return -(-rows // batch_size)


def epoch_batches(seed: int, epoch: int, labels: np.ndarray, batch_size: int, balance: float) -> np.ndarray:
    """`[steps, batch_size]` positions in `labels`.

    Systematic sampling draws each row as often as its weight asks, give or take one. With no balancing
    that is every row once, and a few twice to fill the last batch.
    """
    random = np.random.RandomState([seed, epoch])
    draws = steps_per_epoch(len(labels), batch_size) * batch_size
    order = random.permutation(len(labels))
    edges = np.cumsum(np.bincount(labels)[labels[order]] ** -float(balance))
    points = (np.arange(draws) + random.uniform()) / draws * edges[-1]
    return random.permutation(order[np.searchsorted(edges, points)]).reshape(-1, batch_size)
