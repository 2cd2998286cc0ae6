"""Entropy-correlation fusion of several networks' features (paper B, Eq. 16-25).

Axes: N rows, D features. Every step after the absolute value is linear, so what is fitted is one sparse
matrix, and a candidate feature is a column of weights on the inputs.
"""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy

from jaxlesion.errors import InputError

BINS = 32


class Fusion(NamedTuple):
    """Slot `slots[i]` gains `weights[i]` times the absolute input `inputs[i]`, on top of its `bias`.

    `filled` counts the slots of the last merge: pairs, then pairs of each retry, then unpaired features.
    """

    inputs: np.ndarray
    slots: np.ndarray
    weights: np.ndarray
    bias: np.ndarray
    filled: np.ndarray


def entropy(features: np.ndarray) -> np.ndarray:
    """`[D]`, in bits: that of each feature's histogram over its own range (Eq. 18-19)."""
    low, span = features.min(0), np.ptp(features, axis=0)
    bins = np.minimum((features - low) / np.where(span > 0, span, 1) * BINS, BINS - 1).astype(np.intp)
    counts = np.bincount((bins + BINS * np.arange(len(low))).ravel(), minlength=BINS * len(low))
    return scipy.special.entr(counts.reshape(-1, BINS) / len(features)).sum(1) / np.log(2)


def best_pairs(correlation: np.ndarray, threshold: float) -> tuple[list[int], list[int]]:
    """Rows and columns, paired one to one from the highest correlation down to `threshold` (Eq. 23)."""
    candidates = np.argwhere(correlation >= threshold)
    pairs: dict[int, int] = {}
    taken = set()
    for row, column in candidates[np.argsort(-correlation[*candidates.T], kind="stable")].tolist():
        if row not in pairs and column not in taken:
            pairs[row] = column
            taken.add(column)
    return list(pairs), list(pairs.values())


def fit_fusion(features: Sequence[np.ndarray], *, threshold: float = 0.4, retries: int = 3) -> Fusion:
    """Fits on training rows, `[N, D]` for each network. The result is as long as the longest input.

    The paper pairs feature i with feature i, which are unrelated; here each takes its best partner. A third
    network is merged with the result of the first two, and so on. A single one is only standardised.
    """
    magnitudes = _magnitudes(features)
    mean = magnitudes.mean(0, dtype=np.float64)
    centred = (magnitudes - mean).astype(np.float32)
    bounds = np.cumsum([0, *(block.shape[1] for block in features)])
    identity = scipy.sparse.eye_array(len(mean), format="csc", dtype=np.float32)
    first, *others = (identity[:, start:end] for start, end in itertools.pairwise(bounds))
    fused, filled = _standardised(centred, first), [0] * (retries + 1) + [first.shape[1]]
    for other in others:
        fused, filled = _merge(centred, first, other, threshold, retries)
        first = fused
    terms = fused.tocoo()
    bias = (-mean @ fused).astype(np.float32)
    return Fusion(terms.row, terms.col, terms.data.astype(np.float32), bias, np.array(filled))


def fuse(fusion: Fusion, features: Sequence[Any]) -> Any:
    """`[N, D]` from each network's features, which may be traced. No row's result depends on another's."""
    shape = (sum(block.shape[1] for block in features), len(fusion.bias))
    matrix = scipy.sparse.csc_array((fusion.weights, (fusion.inputs, fusion.slots)), shape)
    if isinstance(features[0], jax.core.Tracer):
        # Dense, since the ONNX converter cannot scatter into a batch of any size.
        return jnp.abs(jnp.concatenate(features, 1)) @ matrix.toarray() + fusion.bias
    return _magnitudes(features) @ matrix + fusion.bias


def _magnitudes(features: Sequence[np.ndarray]) -> np.ndarray:
    for network, block in enumerate(features):
        if len(bad := np.argwhere(~np.isfinite(block))):
            raise InputError(
                f"The features of network {network + 1} are not finite, first in row {bad[0, 0]}, "
                f"column {bad[0, 1]}. Check its weights."
            )
    return np.abs(np.concatenate(features, 1, dtype=np.float32))


def _standardised(centred: np.ndarray, columns: scipy.sparse.csc_array) -> scipy.sparse.csc_array:
    """Scales each candidate to unit variance, and a constant one to zero."""
    deviation = (centred @ columns).std(0, dtype=np.float64)
    scale = np.divide(1, deviation, out=np.zeros_like(deviation), where=deviation > 1e-30)
    return columns @ scipy.sparse.diags_array(scale.astype(np.float32), format="csc")


def _merge(
    centred: np.ndarray,
    first: scipy.sparse.csc_array,
    second: scipy.sparse.csc_array,
    threshold: float,
    retries: int,
) -> tuple[scipy.sparse.csc_array, list[int]]:
    both = scipy.sparse.hstack([first, second], format="csc")
    entropies = entropy(centred @ both)
    candidates = both @ scipy.sparse.diags_array(entropies.astype(np.float32), format="csc")  # Eq. 20-21.
    unpaired = np.split(np.arange(both.shape[1]), [first.shape[1]])
    sides = [candidates[:, side] for side in unpaired]
    slots = []
    for _ in range(retries + 1):
        left, right = (_standardised(centred, side) for side in sides)
        pairs = best_pairs((centred @ left).T @ (centred @ right) / len(centred), threshold)  # Eq. 22.
        slots.append((left[:, pairs[0]] + right[:, pairs[1]]) / 2)
        for side, paired in enumerate(pairs):
            rest = np.delete(np.arange(len(unpaired[side])), paired)
            unpaired[side] = unpaired[side][rest]
            sides[side] = sides[side][:, rest] + sides[side][:, np.roll(rest, -1)]  # Eq. 24-25.
    room = max(first.shape[1], second.shape[1]) - sum(block.shape[1] for block in slots)
    singles = np.concatenate(unpaired)
    slots.append(
        _standardised(centred, both[:, singles[np.argsort(-entropies[singles], kind="stable")[:room]]])
    )
    return scipy.sparse.hstack(slots, format="csc"), [block.shape[1] for block in slots]
