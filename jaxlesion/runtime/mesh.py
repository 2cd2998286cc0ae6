"""One mesh over all devices: the batch is sharded, and the weights are replicated.

Training and the whale search span every host. Scoring needs no communication, so each host works on its own
rows with a mesh of its own devices.
"""

import collections
import functools
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from jax.experimental import mesh_utils
from jax.sharding import AxisType, Mesh, NamedSharding, PartitionSpec

from jaxlesion.runtime.cluster import take_turn


def arranged(devices: Sequence[Any]) -> np.ndarray:
    """Slice after slice, each in the order of its own links. Every GPU node is a slice.

    `jax.make_mesh` refuses several slices, and `create_hybrid_device_mesh` refuses unequal ones.
    """
    slices = collections.defaultdict(list)
    for device in devices:
        slices[getattr(device, "slice_index", 0)].append(device)
    return np.concatenate(
        [
            mesh_utils.create_device_mesh((len(own),), own, allow_split_physical_axes=True)
            for _, own in sorted(slices.items())
        ]
    )


@functools.cache
def shardings(*, local: bool = False) -> tuple[NamedSharding, NamedSharding]:
    """How to place a batch, and how to place everything else."""
    devices = np.array(jax.local_devices()) if local else arranged(jax.devices())
    mesh = Mesh(devices, ("batch",), (AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec("batch")), NamedSharding(mesh, PartitionSpec())


def replicated(tree: Any, *, local: bool = False) -> Any:
    """On every device, from arrays that each host has."""
    sharding = shardings(local=local)[1]
    if sharding.is_fully_addressable:
        return jax.device_put(tree, sharding if sharding.num_devices > 1 else None)
    return jax.tree.map(lambda leaf: jax.make_array_from_process_local_data(sharding, np.asarray(leaf)), tree)


def padded_range(count: int) -> np.ndarray:
    """`range(count)`, with its last number repeated until the devices divide it."""
    return np.minimum(np.arange(count + -count % jax.device_count()), count - 1)


def sharded(read: Callable[[np.ndarray], Any], count: int) -> Any:
    """`read(padded_range(count))` as one batch over all devices. Each host reads only its devices' rows."""
    rows, (batch, _) = padded_range(count), shardings()
    if batch.num_devices == 1:
        return read(rows)
    take_turn()
    spans: Any = batch.addressable_devices_indices_map(rows.shape)
    places = sorted(spans.items(), key=lambda item: item[1][0].start)

    def assemble(own: np.ndarray) -> jax.Array:
        parts = jax.device_put(np.split(own, len(places)), [device for device, _ in places])
        return jax.make_array_from_single_device_arrays((len(rows), *own.shape[1:]), batch, parts)

    return jax.tree.map(assemble, read(np.concatenate([rows[index] for _, index in places])))


def unpadded(tree: Any, count: int) -> Any:
    """Inside `jit`, a `sharded` batch without its repeats. XLA keeps the rows in place, with a mask."""
    return jax.tree.map(lambda leaf: leaf[:count], tree)


@functools.cache
def _on_each_device(program: Callable) -> Callable:
    def one(shared: tuple, own: tuple) -> Any:
        return jax.tree.map(lambda leaf: leaf[None], program(*shared, *(leaf[0] for leaf in own)))

    batch, same = shardings(local=True)
    specs: dict[str, Any] = {"in_specs": (same.spec, batch.spec), "out_specs": batch.spec}
    return jax.jit(jax.shard_map(one, mesh=batch.mesh, **specs, check_vma=False))


def map_devices(program: Callable, shared: tuple, calls: Sequence[tuple], streams: int) -> list[Any]:
    """`program(*shared, *call)` for each call, shared among this host's devices. Calls have equal shapes.

    A single device takes `streams` calls at a time, so that one fills the gaps of another.
    """
    devices = jax.local_device_count()
    if devices == 1:
        with ThreadPoolExecutor(streams) as pool:
            return list(pool.map(lambda call: jax.device_get(program(*shared, *call)), calls))
    shared, filled = replicated(shared, local=True), [*calls, *[calls[-1]] * (-len(calls) % devices)]
    rounds = [
        _on_each_device(program)(
            shared, tuple(map(np.stack, zip(*filled[start : start + devices], strict=True)))
        )
        for start in range(0, len(filled), devices)
    ]
    results = jax.tree.map(lambda *parts: np.concatenate(parts), *rounds)
    return [jax.tree.map(lambda leaf, n=n: leaf[n], results) for n in range(len(calls))]
