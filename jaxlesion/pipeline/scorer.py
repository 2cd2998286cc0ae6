"""Runs trained networks on shifted views, with one compiled program for each architecture."""

import functools
import math
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from jaxlesion.models.network import Network, Variables
from jaxlesion.shifting.ensemble import Scorer
from jaxlesion.shifting.views import default_chunk, view_scores

# Shapes never change, so nothing is compiled twice and no image's arithmetic depends on its company.
BLOCK_IMAGES = 256
_CALL_CHUNKS = 16
# XLA's CPU threads wait for each other after every operation, and a second call fills those gaps.
_STREAMS = 2


@functools.partial(jax.jit, static_argnames=("network", "chunk"))
def _softmax(
    network: Network, variables: Variables, images: jax.Array, views: jax.Array, count: jax.Array, chunk: int
) -> jax.Array:
    return view_scores(lambda x: jax.nn.softmax(network.logits(variables, x)), images, views, chunk, count)


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def network_scorer(members: Sequence[tuple[Network, Sequence[Variables]]], pixels: np.ndarray) -> Scorer:
    """Scores up to `BLOCK_IMAGES` of uint8 `pixels`. A member averages over its sets of variables."""
    images = jax.device_put(_padded(pixels, BLOCK_IMAGES))
    chunk = default_chunk(*pixels.shape[1:3])

    def call(network: Network, variables: Variables, views: np.ndarray) -> np.ndarray:
        scores = _softmax(network, variables, images, _padded(views, _CALL_CHUNKS * chunk), len(views), chunk)
        return np.asarray(scores)[: len(views)]

    def score(member: int, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        network, fitted = members[member]
        views = np.column_stack([rows.repeat(len(offsets)), np.tile(offsets, (len(rows), 1))])
        # Whole chunks, dealt evenly among the streams.
        turns = math.ceil(len(views) / (_STREAMS * _CALL_CHUNKS * chunk))
        step = chunk * math.ceil(len(views) / (_STREAMS * turns * chunk))
        calls = np.split(views.astype(np.int32), range(step, len(views), step))
        with ThreadPoolExecutor(_STREAMS) as streams:
            scores = [
                np.concatenate(list(streams.map(functools.partial(call, network, v), calls))) for v in fitted
            ]
        return np.mean(scores, 0).reshape(len(rows), len(offsets), -1)

    return score
