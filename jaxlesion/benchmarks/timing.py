"""Times contenders side by side, and lays the result out as rows."""

import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxlesion.runtime.progress import bar

OURS = "jaxlesion"
Row = dict[str, Any]
# A contender this many times slower than the best two is not timed again.
_HOPELESS = 3


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def race[Key](
    title: str,
    contenders: Mapping[Key, Callable],
    rounds: int,
    budget: float = math.inf,
    *,
    always: bool = False,
) -> tuple[dict[Key, float], dict[Key, Any]]:
    """Each contender's best time and first result. They take turns, so a slow spell falls on all alike.

    No round starts after `budget` seconds. Unless they must `always` run, hopeless ones are dropped.
    """
    seconds = dict.fromkeys(contenders, math.inf)
    results: dict[Key, Any] = {}
    start = time.perf_counter()
    with bar(title, rounds, unit="round") as progress:
        while progress.n < rounds and (not results or time.perf_counter() - start < budget):
            bound = _HOPELESS * sorted(seconds.values())[:2][-1]
            for name in [name for name in contenders if always or seconds[name] <= bound]:
                # The last contender's threads spin for a moment before they sleep.
                time.sleep(0.1)
                taken, result = timed(contenders[name])
                seconds[name] = min(seconds[name], taken)
                results.setdefault(name, result)
            progress.update()
    return seconds, results


def difference(ours: Any, theirs: Any) -> float:
    """The largest gap, over the largest result."""
    ours, theirs = np.asarray(ours, np.float64), np.asarray(theirs, np.float64)
    return float(np.abs(ours - theirs).max() / np.abs(theirs).max())


def row(
    case: str, work: str, seconds: float, peer: str | None, peer_seconds: float | None, **figures: Any
) -> Row:
    speedup = peer_seconds / seconds if peer_seconds else None
    timing = {"seconds": seconds, "peer": peer, "peer_seconds": peer_seconds, "speedup": speedup}
    return {"case": case, "work": work, **timing, **figures}


def rows(
    case: str,
    work: str,
    seconds: Mapping[str, float],
    results: Mapping[str, Any],
    tolerance: float,
    *,
    gap: Callable[[Any, Any], float] = difference,
    **figures: Any,
) -> list[Row]:
    """A row for each baseline. It `agrees` if the `gap` from our result is within the tolerance."""
    gaps = {peer: gap(results[OURS], results[peer]) for peer in seconds if peer != OURS}
    return [
        row(case, work, seconds[OURS], peer, seconds[peer], difference=g, agrees=g <= tolerance, **figures)
        for peer, g in gaps.items()
    ]
