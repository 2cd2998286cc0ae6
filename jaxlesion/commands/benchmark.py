"""`benchmark`: our time, each peer's time and the ratio, from one run."""

import functools
import importlib.util
import json
from collections.abc import Callable, Sequence
from pathlib import Path

from jaxlesion.errors import InputError, some
from jaxlesion.reporting.benchmark import show
from jaxlesion.runtime import process
from jaxlesion.runtime.progress import say

TIMED = ("lattice", "adaptive", "training", "localization", "selection")
# `subsets` has no peer, so it runs only when it is named.
CASES = (*TIMED, "subsets")
_DEFAULT_MODEL = Path("runs/ham_quick")


def benchmark(
    cases: Sequence[str],
    *,
    networks: Sequence[str] | None,
    size: int,
    model: Path | None,
    data: Path | None,
    images: int,
    compile: bool,
    mealpy: Path | None,
    peer_iterations: int,
    as_json: bool,
) -> int:
    if unknown := [case for case in cases if case not in CASES]:
        raise InputError(f"There is no benchmark case {some(unknown)}. The cases are {', '.join(CASES)}.")
    if not 32 <= size <= 1024 or images < 1 or peer_iterations < 1:
        raise InputError("--size must be from 32 to 1024, and --images and --peer-iterations at least 1.")
    process.start()
    import jax

    from jaxlesion.benchmarks import adaptive, lattice, localization, peers, selection, stored, training
    from jaxlesion.benchmarks.drawn import drawn
    from jaxlesion.benchmarks.selection_quality import quality

    if unknown := [name for name in networks or () if name not in peers.NETWORKS]:
        raise InputError(
            f"The peers have no {some(unknown)}. Choose --networks from {', '.join(peers.NETWORKS)}."
        )
    # The peers run on the CPU, and a ratio means nothing unless both sides do.
    jax.config.update("jax_platforms", "cpu")
    test = functools.cache(lambda: stored.open_run(model or _DEFAULT_MODEL, data))

    def parts() -> dict | None:
        return stored.fused_parts(test()) if model else None

    runners: dict[str, Callable[[], list]] = {
        "lattice": lambda: lattice.run(networks or lattice.NETWORKS, size, compile=compile),
        "adaptive": lambda: adaptive.run(test(), images, compile=compile),
        "training": lambda: training.run(networks or training.NETWORKS, size, compile=compile),
        "localization": lambda: localization.run(
            *stored.localizer(test(), images) if model else drawn(size, images)
        ),
        "selection": lambda: selection.run(parts(), mealpy=mealpy, peer_iterations=peer_iterations),
        "subsets": lambda: [{"case": "subsets", **quality(parts())}],
    }
    lacking = {}
    if not (model or _DEFAULT_MODEL).exists():
        lacking["adaptive"] = (
            "needs a trained model. Run configs/ham_quick.py, and name its workdir with --model."
        )
    if absent := peers.missing():
        lacking |= dict.fromkeys(("adaptive", "training"), f"needs {', '.join(absent)}. {peers.INSTALL}")
    if not importlib.util.find_spec("skimage"):
        lacking["localization"] = f"needs scikit-image. {peers.INSTALL}"
    for case, reason in lacking.items():
        if case in cases:
            raise InputError(f"The {case} case {reason}")
        if not cases:
            say(f"Skipping the {case} case: it {reason}")
    rows = [row for case in cases or TIMED if case not in lacking for row in runners[case]()]
    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        show(rows, f"JAX {jax.__version__} on {process.CORES} CPU cores, float32")
    return 0
