"""`benchmark`: our time, each peer's time and the ratio, from one run."""

import json
from collections.abc import Sequence
from pathlib import Path

from jaxlesion.errors import InputError, some
from jaxlesion.reporting import terminal
from jaxlesion.runtime import process
from jaxlesion.runtime.progress import say

CASES = ("lattice", "adaptive", "training")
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
    as_json: bool,
) -> int:
    if unknown := [case for case in cases if case not in CASES]:
        raise InputError(f"There is no benchmark case {some(unknown)}. The cases are {', '.join(CASES)}.")
    if not 32 <= size <= 1024 or images < 1:
        raise InputError("--size must be from 32 to 1024, and --images at least 1.")
    process.start()
    import jax

    from jaxlesion.benchmarks import adaptive, lattice, peers, training
    from jaxlesion.models.zoo import PUBLISHED

    if unknown := [name for name in networks or () if name not in PUBLISHED]:
        raise InputError(f"The peers have no {some(unknown)}. Choose --networks from {', '.join(PUBLISHED)}.")
    # The peers run on the CPU, and a ratio means nothing unless both sides do.
    jax.config.update("jax_platforms", "cpu")
    runners = {
        "lattice": lambda: lattice.run(networks or lattice.NETWORKS, size, compile=compile),
        "adaptive": lambda: adaptive.run(model or _DEFAULT_MODEL, data, images, compile=compile),
        "training": lambda: training.run(networks or training.NETWORKS, size, compile=compile),
    }
    lacking = {}
    if not (model or _DEFAULT_MODEL).exists():
        lacking["adaptive"] = (
            "needs a trained model. Run configs/ham_quick.py, and name its workdir with --model."
        )
    if absent := peers.missing():
        lacking |= dict.fromkeys(("adaptive", "training"), f"needs {', '.join(absent)}. {peers.INSTALL}")
    for case, reason in lacking.items():
        if case in cases:
            raise InputError(f"The {case} case {reason}")
        if not cases:
            say(f"Skipping the {case} case: it {reason}")
    rows = [row for case in cases or CASES if case not in lacking for row in runners[case]()]
    if as_json:
        print(json.dumps(rows, indent=2))
    else:
        _show(rows, f"JAX {jax.__version__} on {process.CORES} CPU cores, float32")
    return 0


def _show(rows: Sequence[dict], title: str) -> None:
    formats = {
        "case": "",
        "work": "",
        "seconds": ".3f",
        "peer": "",
        "peer_seconds": ".3f",
        "speedup": ".2f",
        "difference": ".0e",
    }
    cells = [[format(row[key], spec) for key, spec in formats.items()] for row in rows]
    terminal.table(title, [key.replace("_", " ").capitalize() for key in formats], cells)
    if row := next((row for row in rows if row["case"] == "adaptive"), None):
        terminal.note(
            "Adaptive shifting is an approximation, and its peers are exact. It used "
            f"{row['mean_shifts']:.1f} shifts an image, and made the full lattice's decision on "
            f"{row['agreement']:.2%} of {row['images']:,} images "
            f"(with no shifts: {row['unshifted_agreement']:.2%})."
        )
        if row["melanomas"]:
            terminal.note(f"On the {row['melanomas']} melanomas: {row['melanoma_agreement']:.2%}.")
