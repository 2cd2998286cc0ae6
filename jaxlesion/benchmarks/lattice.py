"""All 484 shifts of one image, shared among the networks."""

import contextlib
import functools
from collections.abc import Mapping, Sequence

import jax
import numpy as np

from jaxlesion.benchmarks import peers
from jaxlesion.benchmarks.seeded import seeded_variables
from jaxlesion.benchmarks.timing import OURS, Row, race, rows
from jaxlesion.models.network import Network, Variables
from jaxlesion.models.zoo import ARCHITECTURES
from jaxlesion.ops.platform import plain_xla
from jaxlesion.runtime.progress import say
from jaxlesion.shifting.offsets import lattice, partition
from jaxlesion.shifting.views import shift_scores

NETWORKS = ("mobilenet_v2", "googlenet")
CLASSES = 7


def _jax_lattice(
    name: str, variables: Variables, image: np.ndarray, share: np.ndarray, plain: bool
) -> peers.Lattice:
    network, variables = Network(ARCHITECTURES[name], CLASSES), jax.device_put(variables)

    def logits(variables: Variables, image: jax.Array, offsets: jax.Array) -> jax.Array:
        return shift_scores(lambda views: network.logits(variables, views), image, offsets)

    with plain_xla() if plain else contextlib.nullcontext():
        compiled = jax.jit(logits).lower(variables, image, share).compile()
    return lambda image, offsets: np.asarray(compiled(variables, image, offsets))


def whole_lattice(
    members: Sequence[Mapping[str, peers.Lattice]],
    shares: Sequence[np.ndarray],
    image: np.ndarray,
    contender: str,
) -> np.ndarray:
    """The logits `[S, K]` when one contender runs each member on its share."""
    return np.concatenate(
        [member[contender](image, share) for member, share in zip(members, shares, strict=True)]
    )


def run(networks: Sequence[str], size: int, *, compile: bool) -> list[Row]:
    offsets = lattice()
    shares = [offsets[share] for share in partition(0, len(offsets), len(networks))]
    image = np.random.RandomState(0).randint(0, 256, (size, size, 3), np.uint8)
    if absent := peers.missing():
        say(f"Without {', '.join(absent)}, the only peer is plain XLA. {peers.INSTALL}")
    members = []
    for name, share in zip(networks, shares, strict=True):
        variables = seeded_variables(name, CLASSES)
        members.append(
            {
                OURS: _jax_lattice(name, variables, image, share, plain=False),
                "plain XLA vmap": _jax_lattice(name, variables, image, share, plain=True),
                **({} if absent else peers.lattice_peers(name, variables, size, compile=compile)),
            }
        )
    contenders = {name: functools.partial(whole_lattice, members, shares, image, name) for name in members[0]}
    return rows("lattice", f"{' + '.join(networks)}, {size} px", *race("lattice", contenders, 3))
