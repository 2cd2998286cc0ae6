"""`benchmark`: our time, each baseline's time and the ratio, from one run."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from jaxlesion.backbones import variants
from jaxlesion.benchmarks.baselines import installed
from jaxlesion.errors import InputError, some
from jaxlesion.reporting import benchmark_page
from jaxlesion.reporting.benchmark import show
from jaxlesion.runtime import process
from jaxlesion.runtime.progress import say

if TYPE_CHECKING:
    from jaxlesion.benchmarks.suite import Suite

USUAL = ("lattice", "adaptive", "training", "localization", "selection", "preparation", "startup")
CASES = (*USUAL, "prediction", "commands", "subsets", "recovery", "size", "scaling", "coverage", "gpu")
_NEEDS = {
    "adaptive": installed.ALL,
    "training": installed.PYTORCH,
    "localization": ("skimage",),
    "preparation": ("torchvision",),
    "gpu": installed.PYTORCH,
}


def _obstacle(case: str, suite: Suite) -> str | None:
    from jaxlesion.benchmarks import machine
    from jaxlesion.benchmarks.suite import DEFAULT_MODEL, has_gpu

    if absent := installed.missing(_NEEDS.get(case, ())):
        return f"needs {', '.join(absent)}. {installed.INSTALL}"
    if case in ("adaptive", "prediction", "commands") and not (suite.model or DEFAULT_MODEL).exists():
        return "needs a trained model. Run configs/ham_quick.py, and name its workdir with --model."
    if case == "size" and not suite.data:
        return "needs images to vary. Name their folder with --data."
    if case == "gpu" and not suite.rehearse and not machine.fresh(has_gpu, None):
        return "needs a GPU that JAX can see. To try its code on the CPU, add --rehearse."
    return None


def _check_networks(cases: Sequence[str], networks: Sequence[str]) -> None:
    from jaxlesion.benchmarks.cases import training
    from jaxlesion.benchmarks.inputs import unseen

    named = [name for joined in networks for name in joined.split("+")]
    for case, wanted, known in (
        ("lattice", named, (*training.ALL, unseen.NAME)),
        ("training", networks, training.ALL),
        ("gpu", named, training.ALL),
    ):
        if case in cases and (
            unknown := [name for name in wanted if name not in known and not variants.of_repository(name)]
        ):
            raise InputError(
                f"The {case} case has no {some(unknown)}. "
                f"Choose --networks from {', '.join(known)}, or timm/NAME."
            )


def benchmark(cases: Sequence[str], *, as_json: bool, update: Path | None, **flags: Any) -> int:
    """The status is 1 if a baseline's result disagrees with ours."""
    if unknown := [case for case in cases if case not in CASES]:
        raise InputError(f"There is no benchmark case {some(unknown)}. The cases are {', '.join(CASES)}.")
    if (
        not all(32 <= size <= 1024 for size in flags["sizes"] or ())
        or min(flags["images"], flags["peer_iterations"]) < 1
    ):
        raise InputError("--size must be from 32 to 1024, and --images and --peer-iterations at least 1.")
    if update:
        benchmark_page.check(update)
    process.start()
    import jax

    from jaxlesion.benchmarks.suite import Suite

    # Any GPU is left to the processes that do the work.
    jax.config.update("jax_platforms", "cpu")
    suite = Suite(**flags)
    if suite.networks != ["all"]:
        _check_networks(cases or USUAL, suite.networks or ())
    obstacles = {case: _obstacle(case, suite) for case in cases or USUAL}
    for case, reason in obstacles.items():
        if reason and cases:
            raise InputError(f"The {case} case {reason}")
        if reason:
            say(f"Skipping the {case} case: it {reason}")
    if "lattice" in obstacles and (absent := installed.missing()):
        say(f"Without {', '.join(absent)}, the lattice's only baseline is plain XLA. {installed.INSTALL}")
    if {"lattice", "adaptive", "prediction"} & set(obstacles) and installed.missing(installed.OPENVINO):
        say(f"OpenVINO, often the fastest baseline, is left out. To add it: {installed.INSTALL_OPENVINO}")
    rows = []
    for case in [case for case, reason in obstacles.items() if not reason]:
        for measured in getattr(suite, case)():
            rows += [row | {"jax": jax.__version__} for row in measured]
            if update:
                benchmark_page.update(update, rows)
    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        show(rows, f"JAX {jax.__version__}, {process.CORES} CPU cores")
    for row in (wrong := [row for row in rows if row.get("agrees") is False]):
        say(f"{row['peer']} differs from ours by {row['difference']:.1e} on {row['work']}.")
    return 1 if wrong or any(row.get("same") is False for row in rows) else 0
