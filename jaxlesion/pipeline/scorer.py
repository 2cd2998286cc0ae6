"""Runs trained networks on blocks of images, with one compiled program for each architecture."""

import functools
import itertools
import math
from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np

from jaxlesion.models.network import Architecture, Backbone, Network, Variables
from jaxlesion.runtime.process import return_freed_memory
from jaxlesion.shifting.ensemble import Scorer
from jaxlesion.shifting.views import default_batch, default_chunk, shift_scores, view_scores

# Shapes never change, so nothing is compiled twice and no image's arithmetic depends on its company.
BLOCK_IMAGES = 256
_CALL_CHUNKS = 16
# Fewer offsets than this have little in common, and gain more from sharing a batch with other images.
_FEWEST_SHARED = 64
_MOST_IMAGES = 32
# XLA's CPU threads wait for each other after every operation, and a second call fills those gaps.
_STREAMS = 2
# Calls that together would take more scratch memory than this go one at a time.
_SCRATCH_BYTES = 1.2e9


def _softmax_of(network: Network, variables: Variables) -> Callable[[jax.Array], jax.Array]:
    return lambda images: jax.nn.softmax(network.logits(variables, images))


@functools.partial(jax.jit, static_argnames=("network", "chunk"))
def _softmax(
    network: Network, variables: Variables, images: jax.Array, views: jax.Array, count: jax.Array, chunk: int
) -> jax.Array:
    return view_scores(_softmax_of(network, variables), images, views, chunk, count)


@functools.partial(jax.jit, static_argnames=("network", "offsets"))
def _shared_softmax(network: Network, offsets: tuple, variables: Variables, image: jax.Array) -> jax.Array:
    return shift_scores(_softmax_of(network, variables), image, np.array(offsets))


@functools.partial(jax.jit, static_argnames="architecture")
def _features(architecture: Architecture, variables: Variables, images: jax.Array) -> jax.Array:
    return Backbone(architecture)(variables, images)[-1]


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def _in_streams(function: Callable[[Any], Any], items: Iterable[Any], count: int = _STREAMS) -> list[Any]:
    with ThreadPoolExecutor(count) as streams:
        return list(streams.map(function, items))


def map_chunks(function: Callable[..., Any], pixels: np.ndarray, *others: np.ndarray) -> Any:
    """A batched function's results for any number of images, from calls that all have one shape."""
    chunk = min(default_batch(*pixels.shape[1:3]), _MOST_IMAGES)

    def call(start: int) -> Any:
        return jax.device_get(
            function(*(_padded(a[start : start + chunk], chunk) for a in (pixels, *others)))
        )

    results = _in_streams(call, range(0, len(pixels), chunk))
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(pixels)], *results)


def network_features(architecture: Architecture, variables: Variables, pixels: np.ndarray) -> np.ndarray:
    return map_chunks(functools.partial(_features, architecture, variables), pixels)


def network_scorer(
    members: Sequence[tuple[Network, Sequence[Variables]]], inputs: Sequence[np.ndarray], *, share: bool
) -> Scorer:
    """Scores up to `BLOCK_IMAGES` uint8 images. A member averages over its sets of variables.

    `inputs` holds the images that each set sees, or one array for them all. `share` suits a few large sets of
    offsets: it computes what their views have in common once, and compiles a program for each set.
    """
    return_freed_memory()
    pixels = [jax.device_put(_padded(images, BLOCK_IMAGES)) for images in inputs]
    chunk = default_chunk(*inputs[0].shape[1:3])

    def call(network: Network, variables: Variables, images: jax.Array, views: np.ndarray) -> np.ndarray:
        scores = _softmax(network, variables, images, _padded(views, _CALL_CHUNKS * chunk), len(views), chunk)
        return np.asarray(scores)[: len(views)]

    def shared(network: Network, variables: Variables, images: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return_freed_memory()
        known = tuple(map(tuple, offsets.tolist()))
        compiled = _shared_softmax.lower(network, known, variables, images[0]).compile()
        fits = _STREAMS * getattr(compiled.memory_analysis(), "temp_size_in_bytes", 0) <= _SCRATCH_BYTES
        return np.stack(
            _in_streams(lambda x: np.asarray(compiled(variables, x)), images, _STREAMS if fits else 1)
        )

    def score(member: int, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        network, fitted = members[member]
        if share and len(offsets) >= _FEWEST_SHARED:
            pairs = zip(fitted, itertools.cycle(inputs))
            return np.mean(
                [shared(network, variables, images[rows], offsets) for variables, images in pairs], 0
            )
        views = np.column_stack([rows.repeat(len(offsets)), np.tile(offsets, (len(rows), 1))])
        # Whole chunks, dealt evenly among the streams.
        turns = math.ceil(len(views) / (_STREAMS * _CALL_CHUNKS * chunk))
        step = chunk * math.ceil(len(views) / (_STREAMS * turns * chunk))
        calls = np.split(views.astype(np.int32), range(step, len(views), step))
        scores = [
            np.concatenate(_in_streams(functools.partial(call, network, *pair), calls))
            for pair in zip(fitted, itertools.cycle(pixels))
        ]
        return np.mean(scores, 0).reshape(len(rows), len(offsets), -1)

    return score
