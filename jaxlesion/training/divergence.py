"""Tells training that has diverged from training that is only short, weak or had a passing spike.

The head starts at zero, so every run starts at the loss of guessing, `log K`, which makes a fixed yardstick.
Each test returns the fault in words, or nothing.
"""

import numpy as np
from scipy import special

from jaxlesion.config.schema import Recipe
from jaxlesion.errors import InputError

# Runs at rates that work stay orders of magnitude below this, even in a spike.
_HOPELESS = 1e4
# This far above guessing, the true class gets a thousandth of a guess's probability.
_MARGIN = np.log(1000)
_CERTAIN = 0.99


def step_fault(loss: float, classes: int | None) -> str:
    """Without `classes` the loss is the user's own, whose scale is not known."""
    if not np.isfinite(loss):
        return "the loss is not finite"
    return _beside_guessing("the loss", loss, classes) if classes and loss > _HOPELESS else ""


def curve_fault(losses: np.ndarray, classes: int) -> str:
    """`losses` is `[epochs, steps]`. A run may blow up for a while, if it then does learn."""
    typical = np.median(losses, 1)
    if typical.max() > np.log(classes) + _MARGIN and typical[-1] > np.log(classes):
        rose = f"the loss rose to {typical.max():.3g}, and in the last epoch it"
        return _beside_guessing(rose, typical[-1], classes)
    return ""


def output_fault(logits: np.ndarray, labels: np.ndarray, distinct_images: int) -> str:
    """From a finished network's `[N, K]` logits for training images.

    The training loss shows neither the last update nor BatchNorm's running statistics.
    """
    if not np.isfinite(logits).all():
        return "its outputs are not finite"
    logs, classes = special.log_softmax(logits.astype(np.float64), 1), logits.shape[1]
    loss = -logs[np.arange(len(labels)), labels].mean()
    one_class = np.exp(logs.min(0).max()) > _CERTAIN
    if loss > np.log(classes) + (0 if one_class else _MARGIN):
        return _beside_guessing("the loss on its own training images", loss, classes)
    if 2 * len(np.unique(logits, axis=0)) < distinct_images:
        return "it gives different images the same output"
    return ""


def stop_on(fault: str, name: str, step: int, recipe: Recipe) -> None:
    if fault:
        raise InputError(
            f"Training {name} diverged by step {step}: {fault}. "
            f"Lower --config.train.learning_rate from {recipe.learning_rate:g} (or train.head_rate from "
            f"{recipe.head_rate:g}, or train.weight_decay from {recipe.weight_decay:g}), "
            "and use a new --workdir."
        )


def _beside_guessing(what: str, loss: float, classes: int) -> str:
    return f"{what} is {loss:.3g}, where guessing gives {np.log(classes):.3g}"
