"""One mesh over all devices: the batch is sharded, and the weights are replicated."""

import jax
from jax.sharding import AxisType, NamedSharding, PartitionSpec


def shardings() -> tuple[NamedSharding, NamedSharding]:
    """How to place a batch, and how to place everything else."""
    mesh = jax.make_mesh((jax.device_count(),), ("batch",), (AxisType.Auto,))
    return NamedSharding(mesh, PartitionSpec("batch")), NamedSharding(mesh, PartitionSpec())
