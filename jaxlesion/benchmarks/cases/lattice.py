"""All 484 shifts of one image through `shift_scores`, shared among the networks."""

import functools
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np

from jaxlesion.backbones.backbone import Variables
from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.benchmarks import machine
from jaxlesion.benchmarks.arithmetic import flops
from jaxlesion.benchmarks.baselines import installed
from jaxlesion.benchmarks.inputs import unseen
from jaxlesion.benchmarks.inputs.seeded import seeded_variables
from jaxlesion.benchmarks.timing import OURS, Row, race, rows, timed
from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.kernels.operation import plain_xla
from jaxlesion.shifting.offsets import lattice, partition
from jaxlesion.shifting.views import default_batch, plain_scores, shift_scores

USUAL = ("mobilenet_v2+googlenet",)
ALL = (*USUAL, "resnet18", "convnext_tiny", "darknet53", "nasnet_mobile", unseen.NAME)
PLAIN = "plain XLA vmap"
CLASSES, ROUNDS, BUDGET = 7, 5, 60
# XLA's own bfloat16 MobileNetV2 is 0.1 from its float32 one. Two may differ by twice that.
TOLERANCES = {"float32": 1e-4, "bfloat16": 0.25}


def _network(name: str, precision: str) -> tuple[Callable[[Variables, jax.Array], jax.Array], Variables]:
    if name == unseen.NAME:
        return functools.partial(unseen.logits, dtype=precision), unseen.weights()
    return Classifier(find(name, download=False), CLASSES, dtype=precision).logits, seeded_variables(
        name, CLASSES
    )


def _compiled(
    scores: Callable, logits: Callable, variables: Variables, image: np.ndarray, share: np.ndarray
) -> Callable:
    def function(variables: Variables, image: jax.Array) -> jax.Array:
        return scores(lambda views: logits(variables, views), image, share)

    variables = jax.device_put(variables)
    compiled = jax.jit(function).lower(variables, image).compile()
    return lambda image, _: np.asarray(compiled(variables, image), np.float32)


def whole_lattice(
    members: Sequence[Mapping[str, Callable]], shares: Sequence[np.ndarray], image: np.ndarray, contender: str
) -> np.ndarray:
    """The logits `[S, K]` when one contender runs each member on its share."""
    return np.concatenate(
        [member[contender](image, share) for member, share in zip(members, shares, strict=True)]
    )


def run(networks: str, size: int, *, compile: bool, precision: str = "float32") -> list[Row]:
    """`networks` are joined by `+`. The plain `vmap` takes minutes on most, so it runs on the usual ones."""
    names, offsets = networks.split("+"), lattice()
    shares = [offsets[share] for share in partition(0, len(offsets), len(names))]
    image = np.random.RandomState(0).randint(0, 256, (size, size, 3), np.uint8)
    works = [(*_network(name, precision), image, share) for name, share in zip(names, shares, strict=True)]
    compiling, members = timed(lambda: [{OURS: _compiled(shift_scores, *work)} for work in works])
    cold = compiling + timed(lambda: whole_lattice(members, shares, image, OURS))[0]
    peak, alone = (
        machine.peak_megabytes(),
        installed.missing(installed.ALL if on_cpu() else installed.PYTORCH),
    )
    for name, member, work in zip(names, members, works, strict=True):
        if alone or networks in USUAL:
            batch = min(default_batch(size, size), len(work[-1]))
            with plain_xla():
                member[PLAIN] = _compiled(functools.partial(plain_scores, batch=batch), *work)
        if not alone:
            from jaxlesion.benchmarks.baselines.inference import fastest

            engines = fastest(name, work[1], size, compile=compile, precision=precision)
            member |= {peer: engine.lattice for peer, engine in engines.items()}
    contenders = {name: functools.partial(whole_lattice, members, shares, image, name) for name in members[0]}
    seconds, logits = race(f"lattice, {networks}", contenders, ROUNDS, BUDGET)
    done = sum(flops(functools.partial(f, v), image, len(share), share) for f, v, _, share in works)
    return rows(
        "lattice",
        f"{' + '.join(names)}, {size} px" + ("" if precision == "float32" else f", {precision}"),
        seconds,
        logits,
        TOLERANCES[precision],
        cold_seconds=cold,
        peak_megabytes=peak,
        **machine.rates(done, seconds[OURS], precision),
    )
