"""Hands batches to the devices: from their own memory if the images fit there, or else from the host."""

import dataclasses
import math
from collections.abc import Callable, Iterator

import jax
import numpy as np

from jaxlesion.runtime import mesh
from jaxlesion.training.step import Batch

# The share of a device's memory that one set of images may take.
_RESIDENT_SHARE = 0.2

# Maps `[steps, B]` positions to each step's `images` and `labels`, padded as `mesh.sharded` pads them.
Feed = Callable[[np.ndarray], Iterator[Batch]]


@dataclasses.dataclass(frozen=True)
class Examples:
    """Labelled images. `pixels` maps positions in `labels` to uint8 `[n, H, W, 3]`."""

    pixels: Callable[[np.ndarray], np.ndarray]
    labels: np.ndarray

    def batch(self, positions: np.ndarray) -> Batch:
        return {"images": self.pixels(positions), "labels": self.labels[positions]}


def device_bytes() -> int:
    """A CPU has no memory of its own, and gives 0."""
    return (jax.local_devices()[0].memory_stats() or {}).get("bytes_limit", 0)


def feed(examples: Examples) -> Feed:
    # With several hosts, each reads only its own rows.
    room = _RESIDENT_SHARE * device_bytes() * (jax.process_count() == 1)
    if (
        room
        and len(examples.labels)
        and len(examples.labels) * math.prod(examples.pixels(np.arange(1)).shape) <= room
    ):
        return _resident(examples)
    return streamed(examples)


def streamed(examples: Examples) -> Feed:
    def read(batch: np.ndarray) -> Batch:
        return mesh.sharded(lambda own: examples.batch(batch[own]), len(batch))

    return lambda table: map(read, table)


def _resident(examples: Examples) -> Feed:
    """Between steps nothing is read or copied: even the count of steps stays on the device."""
    batch, replicated = mesh.shardings()
    data = jax.device_put(examples.batch(np.arange(len(examples.labels))), replicated)

    def draw(data: Batch, table: jax.Array, step: jax.Array) -> tuple[Batch, jax.Array]:
        return {name: own[table[step]] for name, own in data.items()}, step + 1

    jitted = jax.jit(draw, out_shardings=(batch, replicated))

    def batches(table: np.ndarray) -> Iterator[Batch]:
        on_device, step = jax.device_put(
            (table[:, mesh.padded_range(table.shape[1])], np.int32(0)), replicated
        )
        for _ in table:
            drawn, step = jitted(data, on_device, step)
            yield drawn

    return batches
