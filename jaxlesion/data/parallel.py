"""Work on many files at once. Threads suffice, as Pillow, zlib and hashlib release the interpreter."""

import collections
from collections.abc import Callable, Generator, Iterable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor

from jaxlesion.runtime.process import CORES
from jaxlesion.runtime.progress import bar

_CHUNK = 16
_THREADS = min(CORES, 32)


def map_threads[Result](function: Callable[..., Result], *columns: Iterable) -> list[Result]:
    """`map` on all cores, for a block of images that is already in memory."""
    with ThreadPoolExecutor(_THREADS) as pool:
        return list(pool.map(function, *columns))


def map_images[Item, Result](
    function: Callable[[Item], Result], items: Sequence[Item], description: str
) -> Generator[Result]:
    """`map` on all cores, in order, with a progress bar. Only a few results wait in memory."""
    starts = range(0, len(items), _CHUNK)
    waiting: collections.deque[Future[list[Result]]] = collections.deque()
    with ThreadPoolExecutor(_THREADS) as pool, bar(description, len(items), unit="image") as progress:
        for start in starts:
            waiting.append(pool.submit(list, map(function, items[start : start + _CHUNK])))
            while len(waiting) > (0 if start == starts[-1] else 2 * _THREADS):
                results = waiting.popleft().result()
                progress.update(len(results))
                yield from results
