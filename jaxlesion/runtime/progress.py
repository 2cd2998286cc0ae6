"""Progress on standard error, which leaves standard output to results."""

import sys
import threading

from tqdm import tqdm

_silent = False


class _Bar(tqdm):
    # tqdm's own lock is for several processes, and making it starts another Python.
    _lock = threading.RLock()


def silence(silent: bool) -> None:
    """For all processes of a run but one."""
    global _silent
    _silent = silent


def bar(description: str, total: int | None, *, unit: str, initial: int = 0) -> tqdm:
    """A bar with the time left. In a log file it is redrawn only twice a minute."""
    interval = 0.2 if sys.stderr.isatty() else 30.0
    return _Bar(
        desc=description,
        total=total,
        initial=initial,
        unit=unit,
        unit_scale=unit == "B",
        mininterval=interval,
        maxinterval=2 * interval,
        dynamic_ncols=True,
        smoothing=0.1,
        disable=_silent,
    )


def say(message: str) -> None:
    """Prints a line without breaking a bar."""
    if not _silent:
        _Bar.write(message, file=sys.stderr)
