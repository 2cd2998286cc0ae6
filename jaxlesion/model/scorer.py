"""Runs trained networks on blocks of images, with one compiled program for each architecture."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.backbones.explain import activation_maps
from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.runtime import mesh
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.runtime.process import return_freed_memory
from jaxlesion.runtime.programs import stored_jit
from jaxlesion.shifting.views import default_batch, default_chunk, shift_scores, view_scores

# Shapes never change, so nothing is compiled twice and no image's arithmetic depends on its company.
BLOCK_IMAGES = 256
_CALL_CHUNKS = 16
# The last layers work on a whole chunk, however few of its views are wanted.
_ROUND_CHUNK = 16
# Fewer offsets than this have little in common, and gain more from sharing a batch with other images.
_FEWEST_SHARED = 64
_MOST_IMAGES, _FEW_IMAGES = 32, 8
# XLA's CPU threads wait for each other after every operation, and a second call fills those gaps.
_STREAMS = 2
# Calls that together would take more scratch memory than this go one at a time.
_SCRATCH_BYTES = 1.2e9


def _applied(backbone: Backbone, classes: int, variables: Variables) -> Callable[[jax.Array], jax.Array]:
    return lambda images: jax.nn.softmax(Classifier(backbone, classes).logits(variables, images))


def softmax_of(
    backbone: Backbone,
    classes: int,
    chunk: int,
    variables: Variables,
    images: jax.Array,
    views: jax.Array,
    count: jax.Array,
) -> jax.Array:
    return view_scores(_applied(backbone, classes, variables), images, views, chunk, count)


@functools.cache
def _shared_softmax(backbone: Backbone, classes: int, offsets: tuple) -> Any:
    def shared_softmax(variables: Variables, image: jax.Array) -> jax.Array:
        return shift_scores(_applied(backbone, classes, variables), image, np.array(offsets))

    return float32_jit(shared_softmax)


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


def features(backbone: Backbone, variables: Variables, pixels: np.ndarray) -> np.ndarray:
    return map_chunks(stored_jit(Backbone.features, backbone), (variables,), pixels)


def statistics(backbone: Backbone, variables: Variables, pixels: np.ndarray) -> np.ndarray:
    return map_chunks(stored_jit(Backbone.statistics, backbone), (variables,), pixels, most=_FEW_IMAGES)


def heat_maps(
    classifier: Classifier, variables: Variables, pixels: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    program = stored_jit(activation_maps, classifier)
    return map_chunks(program, (variables,), pixels, classes.astype(np.int32), most=_FEW_IMAGES)


@dataclasses.dataclass(frozen=True, eq=False)
class Views:
    """One network's softmax outputs on views of up to `BLOCK_IMAGES` uint8 `images`."""

    backbone: Backbone
    classes: int
    variables: Variables
    images: np.ndarray

    def scores(self, rows: np.ndarray, offsets: np.ndarray, *, share: bool) -> np.ndarray:
        """`[rows, offsets, K]`.

        `share` suits a few large sets of plain shifts: it computes what their views have in common once,
        with a program for each set. Without it, the views may be the few of one round of early stopping.
        """
        if share and len(offsets) >= _FEWEST_SHARED and offsets.shape[1] == 2:
            return self._shared(rows, offsets)
        # Always with a symmetry, so that one program serves every mode.
        offsets = np.pad(offsets, ((0, 0), (0, 3 - offsets.shape[1])))
        views = np.column_stack([rows.repeat(len(offsets)), np.tile(offsets, (len(rows), 1))])
        # Whole chunks, shared evenly among the streams or the devices.
        workers = _STREAMS if jax.local_device_count() == 1 else jax.local_device_count()
        chunk = default_chunk(*self.images.shape[1:3])
        chunk = min(chunk, _ROUND_CHUNK) if on_cpu() and not share else chunk
        calls = math.ceil(len(views) / (workers * _CALL_CHUNKS * chunk))
        step = chunk * math.ceil(len(views) / (workers * calls * chunk))
        parts = np.split(views.astype(np.int32), range(step, len(views), step))
        return self._apart(parts, chunk).reshape(len(rows), len(offsets), -1)

    @functools.cached_property
    def _pixels(self) -> jax.Array:
        return mesh.replicated(_padded(self.images, BLOCK_IMAGES), local=True)

    def _apart(self, parts: list[np.ndarray], chunk: int) -> np.ndarray:
        calls = [(_padded(part, _CALL_CHUNKS * chunk), np.int32(len(part))) for part in parts]
        program = stored_jit(softmax_of, self.backbone, self.classes, chunk)
        found = mesh.map_devices(program, (self.variables, self._pixels), calls, _STREAMS)
        return np.concatenate([own[: len(part)] for own, part in zip(found, parts, strict=True)])

    def _shared(self, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return_freed_memory()
        program = _shared_softmax(self.backbone, self.classes, tuple(map(tuple, offsets.tolist())))
        streams = _STREAMS
        if jax.local_device_count() == 1:
            program = program.lower(self.variables, self.images[0]).compile()
            if streams * getattr(program.memory_analysis(), "temp_size_in_bytes", 0) > _SCRATCH_BYTES:
                streams = 1
        return np.stack(
            mesh.map_devices(program, (self.variables,), [(self.images[r],) for r in rows], streams)
        )
