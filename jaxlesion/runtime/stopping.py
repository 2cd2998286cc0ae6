"""SIGTERM and Ctrl-C: stop at once where nothing would be lost, and otherwise after saving."""

import _thread
import contextlib
import dataclasses
import signal
import sys
import threading
from collections.abc import Iterator
from typing import Any

from jaxlesion.errors import Stopped

# Asking the other processes makes all devices wait, so a loop does it only this often.
_STEPS_BETWEEN_ASKING = 16
_RETRY_SECONDS = 0.02


@dataclasses.dataclass
class _State:
    received: int = 0
    deferring: bool = False
    together: bool = False


_state = _State()


def _receive(number: int, _: object) -> None:
    insists, _state.received = number == _state.received == signal.SIGINT, number
    if insists:
        raise KeyboardInterrupt
    if not (_state.together or _state.deferring):
        raise Stopped(number)


def _signals() -> list[int]:
    if threading.current_thread() is not threading.main_thread():
        return []
    # A closed terminal counts too, unless `nohup` has said otherwise.
    hangs_up = hasattr(signal, "SIGHUP") and signal.getsignal(signal.SIGHUP) != signal.SIG_IGN
    return [signal.SIGTERM, signal.SIGINT, *([signal.SIGHUP] if hangs_up else [])]


@contextlib.contextmanager
def handled() -> Iterator[None]:
    """In the block a signal raises `Stopped`, so that unfinished files are removed on the way out."""
    earlier_hook, retries = sys.unraisablehook, []

    def unraisable(report: Any) -> None:
        # Python drops what is raised in a finalizer or a garbage-collection callback, such as JAX's.
        if isinstance(report.exc_value, KeyboardInterrupt) and _state.received:
            retries.append(threading.Timer(_RETRY_SECONDS, _thread.interrupt_main, [_state.received]))
            _state.received = 0
            retries[-1].start()
        # After one of a checkpoint's writes fails, TensorStore finds no one waiting for the others.
        elif str(report.exc_value) != "Event loop is closed":
            earlier_hook(report)

    earlier = {number: signal.signal(number, _receive) for number in _signals()}
    sys.unraisablehook = unraisable
    try:
        yield
        for retry in retries:
            retry.join()
    except Exception as error:
        # A library may turn the interruption into an error of its own.
        if _state.received and not _state.together:
            raise Stopped(_state.received) from error
        raise
    finally:
        for retry in retries:
            retry.cancel()
        _state.received, _state.together, sys.unraisablehook = 0, False, earlier_hook
        for number, handler in earlier.items():
            signal.signal(number, handler)


def stop_together() -> None:
    """From now on a signal waits for a `check`, so that all processes of a run stop at the same place."""
    _state.together = True


@contextlib.contextmanager
def deferred() -> Iterator[None]:
    """A signal waits until the block asks for it, or ends. A second Ctrl-C does not wait."""
    earlier, _state.deferring = _state.deferring, True
    try:
        yield
    finally:
        _state.deferring = earlier
    check()


def asked(step: int = 0) -> int:
    """The signal that any process has received, or 0. All processes must ask at the same steps."""
    if not _state.together:
        return _state.received
    from jaxlesion.runtime import cluster

    if cluster.alone():
        return _state.received
    return 0 if step % _STEPS_BETWEEN_ASKING else max(cluster.gather(_state.received))


def check() -> None:
    if number := asked():
        raise Stopped(number)
