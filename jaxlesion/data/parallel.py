"""Work on many files at once. Threads suffice, as Pillow, zlib and hashlib release the interpreter."""

import collections
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from jaxlesion.runtime.process import CORES
from jaxlesion.runtime.progress import bar

Item = TypeVar("Item")
Result = TypeVar("Result")

_CHUNK = 16
_MOST_THREADS = 32


def map_images(
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> Generator[Result, None, None]:
    """`map` on all cores, in order, with a progress bar. Only a few results wait in memory."""
    threads = min(CORES, _MOST_THREADS)
    starts = range(0, len(items), _CHUNK)
    waiting: collections.deque[Future[list[Result]]] = collections.deque()
    with ThreadPoolExecutor(threads) as pool, bar(description, len(items), unit="image") as progress:
        for start in starts:
            waiting.append(pool.submit(list, map(function, items[start : start + _CHUNK])))
            while len(waiting) > (0 if start == starts[-1] else 2 * threads):
                results = waiting.popleft().result()
                progress.update(len(results))
                yield from results
