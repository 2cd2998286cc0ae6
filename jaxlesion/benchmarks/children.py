"""The command, run as users run it, and watched from outside."""

import contextlib
import dataclasses
import os
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from jaxlesion.errors import InputError

COMMAND = (sys.executable, "-m", "jaxlesion.main")


@dataclasses.dataclass(frozen=True)
class Watched:
    """`megabytes` is the most memory that no file backs, which is what cannot be paged out. Linux only."""

    seconds: float
    megabytes: float
    killed: bool


def watch(
    arguments: Sequence[object], environment: Mapping[str, object], kill: Callable[[], bool] = lambda: False
) -> Watched:
    """Runs jaxlesion to its end, or until `kill` says so. `kill` is asked many times a second."""
    command, peak = [*COMMAND, *map(str, arguments)], 0
    variables = os.environ | {name: str(value) for name, value in environment.items()}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)  # Or every start would compile JAX's source.
    with tempfile.TemporaryFile("w+") as log:
        start = time.perf_counter()
        with subprocess.Popen(command, stdout=log, stderr=log, env=variables) as child:
            try:
                while child.poll() is None and not kill():
                    with contextlib.suppress(OSError, IndexError):
                        status = Path(f"/proc/{child.pid}/status").read_text()
                        peak = max(peak, int(re.findall(r"RssAnon:\s*(\d+)", status)[0]))
                    time.sleep(0.02)
                seconds, killed = time.perf_counter() - start, child.poll() is None
            finally:
                child.kill()
        if child.returncode and not killed:
            log.seek(0)
            raise InputError(
                f"The command ended with status {child.returncode}: {log.read()[-2000:].strip()}"
            )
    return Watched(seconds, peak / 1024, killed)
