"""Times contenders side by side, and lays the result out as rows."""

import time
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

import numpy as np

from jaxlesion.runtime.progress import bar

OURS = "jaxlesion"
Row = dict[str, Any]
Key = TypeVar("Key")


def timed(work: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = work()
    return time.perf_counter() - start, result


def race(
    title: str, contenders: Mapping[Key, Callable], rounds: int
) -> tuple[dict[Key, float], dict[Key, Any]]:
    """Each contender's best time and first result. They take turns, so a slow spell falls on all alike."""
    seconds = dict.fromkeys(contenders, np.inf)
    results: dict[Key, Any] = {}
    with bar(title, rounds * len(contenders), unit="run") as progress:
        for _ in range(rounds):
            for name, work in contenders.items():
                # The last contender's threads spin for a moment before they sleep.
                time.sleep(0.1)
                taken, result = timed(work)
                seconds[name] = min(seconds[name], taken)
                results.setdefault(name, result)
                progress.update()
    return seconds, results


def rows(case: str, work: str, seconds: Mapping[str, float], results: Mapping[str, Any]) -> list[Row]:
    """A row for each peer. `difference` is the largest gap between results, over the largest result."""
    return [
        {
            "case": case,
            "work": work,
            "seconds": seconds[OURS],
            "peer": peer,
            "peer_seconds": seconds[peer],
            "speedup": seconds[peer] / seconds[OURS],
            "difference": float(np.abs(results[OURS] - results[peer]).max() / np.abs(results[peer]).max()),
        }
        for peer in seconds
        if peer != OURS
    ]
