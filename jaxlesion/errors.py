"""The exceptions that end a command with a message, and no traceback."""

from collections.abc import Iterable


class InputError(Exception):
    """Bad data, config or weights. The message names the cause and the mend; the program exits with 2."""


class DamagedError(InputError):
    """A file of ours no longer holds what was written."""

    def __str__(self) -> str:
        path, cause = self.args
        return f"{path} is damaged ({cause}). Restore it from a copy, or repeat the command that wrote it."


class Stopped(KeyboardInterrupt):
    """The signal with this number asked for a stop, and what could be saved has been."""

    def __init__(self, number: int) -> None:
        super().__init__(number)
        self.number = number


def some(names: Iterable[object], limit: int = 5) -> str:
    """The first few of `names`, for a message: `a, b and 7 more`."""
    names = [str(name) for name in names]
    rest = f" and {len(names) - limit:,} more" if len(names) > limit else ""
    return ", ".join(names[:limit]) + rest
