"""One whale search from a cold start, beside mealpy with a scikit-learn fitness."""

import functools
import json
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

import jax
import numpy as np

from jaxlesion.benchmarks import machine
from jaxlesion.benchmarks.inputs.planted import Parts, planted
from jaxlesion.benchmarks.timing import Row, row, timed
from jaxlesion.errors import InputError
from jaxlesion.runtime import process
from jaxlesion.selection.rows import shares
from jaxlesion.selection.softmax import fit_softmax, probabilities
from jaxlesion.selection.subsets import Search, Selection, select

SEARCH = Search()
# Two searches find different subsets. They agree if our test error is at most this much higher.
_ERROR_MARGIN = 0.05
_PEER = Path(__file__).parents[1] / "baselines" / "selection.py"


class Cost(NamedTuple):
    mask: np.ndarray
    seconds: float
    warm_seconds: float
    peak_megabytes: float | None  # Known only on Linux.


def _classes(parts: Parts) -> int:
    return 1 + max(int(labels.max()) for _, labels in parts.values())


def searches(parts: Parts, search: Search, seeds: int) -> Selection:
    keys = jax.random.split(jax.random.key(0), seeds)
    return select(keys, parts["train"], parts["validation"], _classes(parts), search)


def balanced_accuracies(parts: Parts, masks: np.ndarray, search: Search) -> np.ndarray:
    """On test rows, for each mask's converged classifier."""
    classifiers = fit_softmax(*parts["train"], _classes(parts), masks, l2=search.l2)
    features, labels = parts["test"]
    return (np.asarray(probabilities(classifiers, features)).argmax(-1) == labels) @ shares(labels, True)


def or_generated(parts: Parts | None) -> tuple[Parts, str]:
    """The data to use, and a few words that describe it."""
    kind, parts = ("fused", parts) if parts else ("generated", planted()[0])
    rows = len(parts["train"][0]) + len(parts["validation"][0])
    return parts, f"{rows:,} x {parts['train'][0].shape[1]:,} {kind} features"


def _measure(parts: Parts, search: Search, copies: int) -> Cost:
    parts = {part: (np.tile(x, (copies, 1)), np.tile(y, copies)) for part, (x, y) in parts.items()}
    (cold, found), (warm, _) = (timed(lambda: searches(parts, search, 1)) for _ in range(2))
    return Cost(found.mask[0], cold, warm, machine.peak_megabytes())


def cost(parts: Parts, search: Search, copies: int = 1) -> Cost:
    """Of one search in a fresh process, on `copies` of each training and validation row."""
    needed = {part: parts[part] for part in ("train", "validation")}
    return machine.fresh(functools.partial(_measure, needed, search, copies))


def _peer(parts: Parts, search: Search, mealpy: Path | None, iterations: int) -> dict:
    with tempfile.TemporaryDirectory() as folder:
        np.savez(
            task := Path(folder, "task.npz"),
            x=parts["train"][0],
            y=parts["train"][1],
            validation_x=parts["validation"][0],
            validation_y=parts["validation"][1],
            whales=search.whales,
            iterations=search.iterations,
            l2=search.l2,
            timed=iterations,
            cores=process.CORES,
            mealpy=mealpy is not None,
        )
        try:
            done = subprocess.run(
                [mealpy or sys.executable, "-P", _PEER, task], capture_output=True, text=True
            )
        except OSError as error:
            raise InputError(f"{mealpy} must be a Python that has mealpy: {error.strerror}.") from error
    if done.returncode:
        reason = done.stderr.strip().rpartition("\n")[2]
        raise InputError(f"The baseline needs mealpy and scikit-learn. It said: {reason}")
    return json.loads(done.stdout.splitlines()[-1])


def run(
    parts: Parts | None, *, mealpy: Path | None, peer_iterations: int = 5, search: Search = SEARCH
) -> list[Row]:
    """`mealpy` is a Python that has it. Without one, the baseline is one pod's scikit-learn fits.

    The baseline's time is extrapolated from its fitness calls, and its subset is the best that those found.
    `difference` is the gap between the two balanced test errors.
    """
    parts, data = or_generated(parts)
    peer, ours = _peer(parts, search, mealpy, peer_iterations), cost(parts, search)
    calls = search.whales * (search.iterations + 1)
    peer_seconds = peer["seconds"] * calls / peer["calls"]
    error, peer_error = 1 - balanced_accuracies(parts, np.array([ours.mask, peer["mask"]]), search)
    share = f", extrapolated from {peer['calls']} of {calls:,} fits" if peer["calls"] < calls else ""
    return [
        row(
            "selection",
            f"{data}, {search.whales} whales x {search.iterations}",
            ours.seconds,
            ("mealpy" if mealpy else "scikit-learn fits") + share,
            peer_seconds,
            difference=float(abs(error - peer_error)),
            agrees=bool(error <= peer_error + _ERROR_MARGIN),
            warm_seconds=ours.warm_seconds,
            peak_megabytes=ours.peak_megabytes,
            test_error=float(error),
            peer_test_error=float(peer_error),
            kept=int(ours.mask.sum()),
            peer_kept=sum(peer["mask"]),
        )
    ]
