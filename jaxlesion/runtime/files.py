"""Where caches live, and how files are written whole or not at all."""

import contextlib
import errno
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import platformdirs

from jaxlesion.errors import InputError

# How the name of a file starts while it is being written.
UNFINISHED = ".unfinished-"


def cache_dir(kind: str) -> Path:
    """The folder for things of one kind that can be fetched or computed again."""
    root = os.environ.get("JAXLESION_CACHE") or platformdirs.user_cache_dir("jaxlesion")
    return Path(root).expanduser().absolute() / kind


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a temporary path, which takes the place of `path` if the block succeeds."""
    if path.name.startswith(UNFINISHED):
        yield path
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f"{UNFINISHED}{uuid.uuid4().hex[:12]}{path.suffix}")
    try:
        yield temporary
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())  # Or a machine that is cut off may keep the name without the content.
        with contextlib.suppress(OSError):  # A file that was made private stays so.
            shutil.copymode(path, temporary)
        temporary.replace(path)
    except OSError as error:
        full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        if not (full or os.fspath(temporary) == error.filename):
            raise
        mend = "What was written before is kept: make room" if full else "Mend that"
        raise OSError(f"{path} could not be written ({error.strerror}). {mend}, and try again.") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def require_writable(folder: Path) -> None:
    """So that it shows before the work, and not after it."""
    try:
        nearest = next(own for own in (folder, *folder.absolute().parents) if own.exists())
        tempfile.TemporaryFile(dir=nearest).close()
    except OSError as error:
        raise InputError(
            f"Nothing can be written in {folder} ({error.strerror}). Name another --output."
        ) from error


def remembered(kind: str, key: str, compute: Callable[[], bytes]) -> bytes:
    """What `compute` gives, from the cache if it is there and whole. An unusable cache is no error."""
    path = cache_dir(kind) / hashlib.sha256(key.encode()).hexdigest()[:32]
    with contextlib.suppress(OSError):
        stored = path.read_bytes()
        if stored[:32] == hashlib.sha256(stored[32:]).digest():
            return stored[32:]
    content = compute()
    with contextlib.suppress(OSError), replacing(path) as temporary:
        temporary.write_bytes(hashlib.sha256(content).digest() + content)
    return content


def require_known_format(found: int, known: int, path: object) -> None:
    if found > known:
        raise InputError(
            f"{path} has format {found}, and this jaxlesion reads up to {known}. Upgrade jaxlesion."
        )


def read_json(path: Path) -> dict[str, Any]:
    """A file of ours, or an empty dict if it is not there or does not hold one."""
    try:
        content = json.loads(path.read_bytes())
    except FileNotFoundError, NotADirectoryError, ValueError:
        return {}
    return content if isinstance(content, dict) else {}


def write_json(path: Path, value: Any) -> None:
    with replacing(path) as temporary:
        temporary.write_text(json.dumps(value, indent=2, allow_nan=False) + "\n", encoding="utf-8")
