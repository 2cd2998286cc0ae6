"""Published files in the cache. They appear whole or not at all, and one process fetches for all."""

import contextlib
import itertools
import os
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxlesion.data.downloads import transfer
from jaxlesion.data.downloads.remotes import REMOTES
from jaxlesion.data.integrity import BrokenError, Checks, beside
from jaxlesion.data.published import LICENCES
from jaxlesion.errors import InputError
from jaxlesion.runtime.files import cache_dir
from jaxlesion.runtime.progress import say


def fetch(name: str) -> Path:
    """The folder that holds a public set's training files, downloaded if need be. Zips stay zipped."""
    if name not in REMOTES:
        raise InputError(
            f"There is no public set {name!r}. Name a data folder, or one of {', '.join(REMOTES)}."
        )
    folder = cache_dir("datasets") / name
    if not all((folder / remote.name).exists() for remote in REMOTES[name]):
        say(f"Downloading {name} into {folder}.\nLicence: {LICENCES[name]}")
    for remote in REMOTES[name]:
        try:
            download(remote.url, folder / remote.name, md5=remote.md5, rows=remote.rows)
        except InputError as error:
            raise InputError(f"{error} A copy of the set in any layout can be --config.data.dir.") from error
    return folder


def download(
    url: str,
    target: Path,
    *,
    sha256_prefix: str | None = None,
    md5: str | None = None,
    rows: int | None = None,
) -> Path:
    """`target`, fetched from `url` unless it is there already and passes the checks.

    A file there that fails them may be the user's. It is set aside once the published one has arrived.

    Args:
        url: where the file is published.
        target: where it goes. If it is named `.zip`, it must be a sound zip.
        sha256_prefix: how the file's SHA-256 begins, if that is known.
        md5: its MD5, if that is known.
        rows: how many rows it has, if it is a table.
    """
    checks, partial, fault = Checks(sha256_prefix, md5, rows), beside(target), ""
    try:
        # Without the lock, so that a cache that cannot be written still serves.
        if target.exists() and not (fault := _fault(target, checks)):
            return target
        with _alone(target):
            if target.exists() and not (fault := _fault(target, checks)):
                return target
            if fault:
                say(f"{fault}It is downloaded again.")
            transfer.retrieve(url, partial, checks)
            _install(partial, target)
            checks.verify_cached(target, just_verified=True)
    except (OSError, transfer.TransferError) as error:
        size = transfer.arrived(partial)
        kept = f" The {size / 1e6:,.1f} MB that arrived are kept." if size else ""
        raise InputError(
            f"{fault}{url} could not be downloaded: {error}.{kept} Try again, or fetch it another way and "
            f"put it in {target.parent} as {target.name}."
        ) from error
    return target


def _fault(target: Path, checks: Checks) -> str:
    """A sentence on what is wrong with the file in the cache, or nothing."""
    try:
        checks.verify_cached(target)
    except BrokenError as error:
        return f"{target} is damaged, or not the published file ({error}). "
    except FileNotFoundError:
        return f"{target} is being replaced. "
    return ""


@contextlib.contextmanager
def _alone(target: Path) -> Iterator[None]:
    """The system lifts the lock of a process that dies, and the next one goes on from its last byte."""
    beside(target).parent.mkdir(parents=True, exist_ok=True)
    lock = filelock.FileLock(beside(target, ".lock"))
    try:
        held = lock.acquire(timeout=0)
    except filelock.Timeout:
        say(f"Another process is downloading {target.name}. Waiting for it.")
        held = lock.acquire()
    with held:
        yield


def _install(partial: Path, target: Path) -> None:
    with partial.open("rb+") as file:
        os.fsync(file.fileno())  # Or a machine that is cut off may keep the name without the content.
    if os.path.lexists(target):
        places = (beside(target, f".set-aside-{number}") for number in itertools.count(1))
        aside = target.rename(next(place for place in places if not os.path.lexists(place)))
        say(f"The earlier {target.name} is now {aside}. Delete it if you have no use for it.")
    partial.rename(target)
