"""Runs trained networks on blocks of images, with one compiled program for each architecture."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.data.parallel import map_threads
from jaxlesion.models.network import STAGES, Backbone, Network, Variables
from jaxlesion.models.zoo import ARCHITECTURES
from jaxlesion.runtime import mesh
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.runtime.process import return_freed_memory
from jaxlesion.runtime.programs import stored_jit
from jaxlesion.shifting.ensemble import Scorer
from jaxlesion.shifting.views import default_batch, default_chunk, shift_scores, view_scores

# Shapes never change, so nothing is compiled twice and no image's arithmetic depends on its company.
BLOCK_IMAGES = 256
_CALL_CHUNKS = 16
# Fewer offsets than this have little in common, and gain more from sharing a batch with other images.
_FEWEST_SHARED = 64
_MOST_IMAGES, _FEW_IMAGES = 32, 8
# XLA's CPU threads wait for each other after every operation, and a second call fills those gaps.
_STREAMS = 2
# Calls that together would take more scratch memory than this go one at a time.
_SCRATCH_BYTES = 1.2e9


def _applied(network: str, classes: int, variables: Variables) -> Callable[[jax.Array], jax.Array]:
    return lambda images: jax.nn.softmax(Network(ARCHITECTURES[network], classes).logits(variables, images))


def softmax_of(
    network: str,
    classes: int,
    chunk: int,
    variables: Variables,
    images: jax.Array,
    views: jax.Array,
    count: jax.Array,
) -> jax.Array:
    return view_scores(_applied(network, classes, variables), images, views, chunk, count)


@functools.cache
def _shared_softmax(network: str, classes: int, offsets: tuple) -> Any:
    def shared_softmax(variables: Variables, image: jax.Array) -> jax.Array:
        return shift_scores(_applied(network, classes, variables), image, np.array(offsets))

    return float32_jit(shared_softmax)


def features_of(network: str, variables: Variables, images: jax.Array) -> jax.Array:
    return Backbone(ARCHITECTURES[network])(variables, images)[-1]


def textures_of(network: str, variables: Variables, images: jax.Array) -> jax.Array:
    """The mean and deviation of every map before the last stage.

    Fine-tuning teaches the last stage to see a lesion in anything. The earlier ones can still tell a cat.
    """
    maps = Backbone(ARCHITECTURES[network], STAGES - 1)(variables, images)
    return jnp.concatenate([part for own in maps for part in (own.mean((1, 2)), own.std((1, 2)))], 1)


def _padded(array: np.ndarray, length: int) -> np.ndarray:
    padded = np.zeros((length, *array.shape[1:]), array.dtype)
    padded[: len(array)] = array
    return padded


def map_chunks(
    program: Callable, shared: tuple, pixels: np.ndarray, *others: np.ndarray, most: int = _MOST_IMAGES
) -> Any:
    """`program(*shared, pixels, *others)` for any number of images, from calls that all have one shape."""
    chunk = min(default_batch(*pixels.shape[1:3]), most)
    calls = [
        tuple(_padded(array[start : start + chunk], chunk) for array in (pixels, *others))
        for start in range(0, len(pixels), chunk)
    ]
    results = mesh.map_devices(program, shared, calls, _STREAMS)
    return jax.tree.map(lambda *parts: np.concatenate(parts)[: len(pixels)], *results)


def network_features(network: str, variables: Variables, pixels: np.ndarray) -> np.ndarray:
    return map_chunks(stored_jit(features_of, network), (variables,), pixels)


def network_textures(network: str, variables: Variables, pixels: np.ndarray) -> np.ndarray:
    return map_chunks(stored_jit(textures_of, network), (variables,), pixels, most=_FEW_IMAGES)


def network_scorer(
    members: Sequence[tuple[str, Sequence[Variables]]],
    classes: int,
    inputs: Sequence[np.ndarray],
    *,
    share: bool,
) -> Scorer:
    """Scores up to `BLOCK_IMAGES` uint8 images. A member averages over its sets of variables.

    `inputs` holds the images that each set sees, or one array for them all. `share` suits a few large sets of
    offsets without turns: it computes what their views have in common once, with a program for each set.
    """
    return_freed_memory()
    chunk, devices = default_chunk(*inputs[0].shape[1:3]), jax.local_device_count()
    workers = _STREAMS if devices == 1 else devices

    @functools.cache
    def pixels(number: int) -> jax.Array:
        return mesh.replicated(_padded(inputs[number], BLOCK_IMAGES), local=True)

    def shared(network: str, variables: Variables, number: int, rows: np.ndarray, offsets: np.ndarray) -> Any:
        return_freed_memory()
        program, streams = _shared_softmax(network, classes, tuple(map(tuple, offsets.tolist()))), _STREAMS
        if devices == 1:
            program = program.lower(variables, inputs[number][0]).compile()
            if streams * getattr(program.memory_analysis(), "temp_size_in_bytes", 0) > _SCRATCH_BYTES:
                streams = 1
        return np.stack(
            mesh.map_devices(program, (variables,), [(inputs[number][r],) for r in rows], streams)
        )

    def on_views(network: str, variables: Variables, number: int, parts: list[np.ndarray]) -> np.ndarray:
        calls = [(_padded(part, _CALL_CHUNKS * chunk), np.int32(len(part))) for part in parts]
        program = stored_jit(softmax_of, network, classes, chunk)
        found = mesh.map_devices(program, (variables, pixels(number)), calls, _STREAMS)
        return np.concatenate([own[: len(part)] for own, part in zip(found, parts, strict=True)])

    @functools.cache
    def load_programs() -> None:
        """Side by side, by asking each for no views. For one image, loading takes longer than scoring."""
        programs = {network: fitted[0] for network, fitted in members}
        map_threads(
            lambda network: on_views(network, programs[network], 0, [np.empty((0, 4), np.int32)]), programs
        )

    def apart(network: str, variables: Variables, number: int, rows: np.ndarray, offsets: np.ndarray) -> Any:
        load_programs()
        # Always with a turn, so that one program serves every mode.
        offsets = np.pad(offsets, ((0, 0), (0, 3 - offsets.shape[1])))
        views = np.column_stack([rows.repeat(len(offsets)), np.tile(offsets, (len(rows), 1))])
        # Whole chunks, dealt evenly among the streams or the devices.
        calls = math.ceil(len(views) / (workers * _CALL_CHUNKS * chunk))
        step = chunk * math.ceil(len(views) / (workers * calls * chunk))
        parts = np.split(views.astype(np.int32), range(step, len(views), step))
        return on_views(network, variables, number, parts).reshape(len(rows), len(offsets), -1)

    def score(member: int, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        network, fitted = members[member]
        way = shared if share and len(offsets) >= _FEWEST_SHARED and offsets.shape[1] == 2 else apart
        return np.mean([way(network, own, n % len(inputs), rows, offsets) for n, own in enumerate(fitted)], 0)

    return score
