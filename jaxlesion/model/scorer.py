"""Runs trained networks on blocks of images, with one compiled program for each architecture."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.backbones.explain import activation_maps
from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.runtime import mesh
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.runtime.process import fresh_pages, return_freed_memory
from jaxlesion.runtime.programs import stored_jit
from jaxlesion.shifting.views import default_batch, shift_scores, view_scores

# Shapes never change, so nothing is compiled twice and no image's arithmetic depends on its company.
BLOCK_IMAGES = 256
_CALL_CHUNKS = 16
# On the CPU. The last layers work on a whole chunk, however few of its views are wanted.
_LARGEST_CHUNK = 16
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


def features_of(
    backbone: Backbone,
    chunk: int,
    variables: Variables,
    images: jax.Array,
    views: jax.Array,
    count: jax.Array,
) -> list[jax.Array]:
    """With the OOD statistics, and without the head: one program serves every use of an architecture."""
    widths = []

    def joined(batch: jax.Array) -> jax.Array:
        features, statistics = backbone.features_and_statistics(variables, batch)
        widths.append(features.shape[1])
        return jnp.hstack([features, statistics])

    return jnp.split(view_scores(joined, images, views, chunk, count), widths[:1], 1)


def head_softmax(variables: Variables, features: np.ndarray) -> np.ndarray:
    """In float64 until the end, so that a row does not depend on the others."""
    head = {name: np.asarray(own, float) for name, own in variables["params"]["head"].items()}
    logits = np.einsum("...d,dk->...k", features, head["kernel"]) + head["bias"]
    odds = np.exp(logits - logits.max(-1, keepdims=True))
    return (odds / odds.sum(-1, keepdims=True)).astype(np.float32)


@functools.cache
def _shared_softmax(backbone: Backbone, classes: int, offsets: tuple) -> Any:
    def shared_softmax(variables: Variables, image: jax.Array) -> jax.Array:
        return shift_scores(_applied(backbone, classes, variables), image, np.array(offsets))

    return float32_jit(shared_softmax)


def chunk_views(size: int) -> int:
    """How many views of that side go through a network together."""
    batch = default_batch(size, size)
    return min(2 ** round(math.log2(batch)), _LARGEST_CHUNK) if on_cpu() else batch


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
    return Views(backbone, variables, pixels).unshifted()[0]


def statistics(backbone: Backbone, variables: Variables, pixels: np.ndarray) -> np.ndarray:
    return Views(backbone, variables, pixels).unshifted()[1]


def heat_maps(
    classifier: Classifier, variables: Variables, pixels: np.ndarray, classes: np.ndarray
) -> np.ndarray:
    program = stored_jit(activation_maps, classifier)
    return map_chunks(program, (variables,), pixels, classes.astype(np.int32), most=_FEW_IMAGES)


@dataclasses.dataclass(frozen=True, eq=False)
class Views:
    """One network's outputs on views of up to `BLOCK_IMAGES` uint8 `images`."""

    backbone: Backbone
    variables: Variables
    images: np.ndarray

    def scores(self, rows: np.ndarray, offsets: np.ndarray, *, share: bool) -> np.ndarray:
        """The softmax outputs, `[rows, offsets, K]`.

        `share` suits a few large sets of plain shifts: it computes what their views have in common once,
        with a program for each set.
        """
        if share and len(offsets) >= _FEWEST_SHARED and offsets.shape[1] == 2:
            return self._shared(rows, offsets)
        # Always with a symmetry, so that one program serves every mode.
        offsets = np.pad(offsets, ((0, 0), (0, 3 - offsets.shape[1])))
        views = np.column_stack([rows.repeat(len(offsets)), np.tile(offsets, (len(rows), 1))])
        return head_softmax(self.variables, self._apart(views)[0]).reshape(len(rows), len(offsets), -1)

    def unshifted(self) -> list[np.ndarray]:
        """Each image's features, and its OOD statistics."""
        return self._apart(np.pad(np.arange(len(self.images))[:, None], ((0, 0), (0, 3))))

    @functools.cached_property
    def _pixels(self) -> jax.Array:
        shape = BLOCK_IMAGES, *self.images.shape[1:]
        padded = np.ndarray(shape, self.images.dtype, fresh_pages(BLOCK_IMAGES * self.images[0].nbytes))
        padded[: len(self.images)] = self.images
        return mesh.replicated(padded, local=True)

    def _apart(self, views: np.ndarray) -> list[np.ndarray]:
        chunk = chunk_views(self.images.shape[1])
        # Whole chunks, shared evenly among the streams or the devices.
        workers = _STREAMS if jax.local_device_count() == 1 else jax.local_device_count()
        turns = math.ceil(len(views) / (workers * _CALL_CHUNKS * chunk))
        step = chunk * math.ceil(len(views) / (workers * turns * chunk))
        parts = np.split(views.astype(np.int32), range(step, len(views), step))
        calls = [(_padded(part, _CALL_CHUNKS * chunk), np.int32(len(part))) for part in parts]
        shared = self.backbone.own(self.variables), self._pixels
        found = mesh.map_devices(stored_jit(features_of, self.backbone, chunk), shared, calls, _STREAMS)
        wanted = [[array[: len(part)] for array in own] for own, part in zip(found, parts, strict=True)]
        return [np.concatenate(arrays) for arrays in zip(*wanted, strict=True)]

    def _shared(self, rows: np.ndarray, offsets: np.ndarray) -> np.ndarray:
        return_freed_memory()
        classes = len(self.variables["params"]["head"]["bias"])
        program = _shared_softmax(self.backbone, classes, tuple(map(tuple, offsets.tolist())))
        streams = _STREAMS
        if jax.local_device_count() == 1:
            program = program.lower(self.variables, self.images[0]).compile()
            if streams * getattr(program.memory_analysis(), "temp_size_in_bytes", 0) > _SCRATCH_BYTES:
                streams = 1
        return np.stack(
            mesh.map_devices(program, (self.variables,), [(self.images[r],) for r in rows], streams)
        )
