"""Folders in a bucket, such as `gs://bucket/runs/a`. Work is done on a local copy, which is kept in step."""

import contextlib
import hashlib
import json
import threading
import time
import uuid
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import filelock

from jaxlesion.errors import InputError
from jaxlesion.runtime.files import cache_dir, write_json
from jaxlesion.runtime.progress import say

# A lease is renewed this often. One that stays the same for three such times is a dead run's.
RENEWAL_SECONDS = 15.0
_TRANSFERS, _TRIES = 32, 5
_VERSION_KEYS = ("size", "generation", "md5Hash", "created", "mtime")


def is_remote(place: object) -> bool:
    return str(place).startswith("gs://")


def _is_kept(name: str) -> bool:
    """Locks and unfinished writes stay where they are, and no name leads out of the folder."""
    return all(
        part and not part.startswith(".") and "-checkpoint-tmp" not in part for part in name.split("/")
    )


class Mirror:
    """`local` as a copy of the folder or file at `url`. Only what this copy changes is changed there."""

    def __init__(self, url: str, local: Path) -> None:
        import fsspec

        self.url, self.local = url.rstrip("/"), local
        with self._failures():
            self._system, self._root = fsspec.url_to_fs(self.url, use_listings_cache=False)
        self._sent: dict[str, tuple[int, int]] = {}
        self._lost = False

    def pull(self) -> None:
        """Other jobs may be at work there. A file that one of them deletes meanwhile is left out."""
        record = self.local / ".pulled.json"
        pulled = json.loads(record.read_bytes()) if record.exists() else {}
        with self._failures():
            found = self._system.find(self._root, detail=True)
            paths = {path.removeprefix(f"{self._root}/"): path for path in found if path != self._root}
            paths |= {self._root.rpartition("/")[2]: self._root} if self._root in found else {}
            versions = {
                name: str([found[path].get(key) for key in _VERSION_KEYS])
                for name, path in paths.items()
                if _is_kept(name)
            }
            here = self._files()
            stale = [
                name
                for name, version in versions.items()
                if pulled.get(name) != version or here.get(name, (0, -1))[1] != found[paths[name]]["size"]
            ]
            with ThreadPoolExecutor(_TRANSFERS) as pool:
                arrived = list(pool.map(lambda name: self._get(paths[name], self.local / name), stale))
        gone = {name for name, whole in zip(stale, arrived, strict=True) if not whole}
        versions = {name: version for name, version in versions.items() if name not in gone}
        for name in (set(here) | gone) - set(versions):
            self._remove(name)
        write_json(record, versions)
        self._sent = self._files()

    def has(self, name: str) -> bool:
        with self._failures():
            return self._system.exists(f"{self._root}/{name}")

    def push(self) -> None:
        """In the order of writing, with removals last, so that a cut leaves what a local stop would."""
        if self._lost:
            raise InputError(f"Another run has taken over {self.url}, so this one stops.")
        here = self._files()
        with self._failures():
            for name in sorted((n for n in here if here[n] != self._sent.get(n)), key=here.__getitem__):
                self._system.put_file(str(self.local / name), f"{self._root}/{name}")
                self._sent[name] = here[name]
            for name in set(self._sent) - set(here):
                with contextlib.suppress(FileNotFoundError):
                    self._system.rm_file(f"{self._root}/{name}")
                del self._sent[name]

    @contextlib.contextmanager
    def leased(self, names: Sequence[str]) -> Iterator[None]:
        """With no locks, a run keeps rewriting these objects. Raises `filelock.Timeout` if another does."""
        owner, paths, done = uuid.uuid4().hex, [f"{self._root}/{name}" for name in names], threading.Event()

        def read() -> list[str]:
            return [self._text(path) for path in paths]

        def write() -> None:
            for path in paths:
                self._system.pipe_file(path, f"{owner} {uuid.uuid4().hex}".encode())

        def is_ours() -> bool:
            return all(text.startswith(owner) for text in read())

        def renew() -> None:
            while not (done.wait(RENEWAL_SECONDS) or self._lost):
                # A lasting fault shows in the next push.
                with contextlib.suppress(Exception):
                    self._lost = not is_ours()
                    if not self._lost:
                        write()

        with self._failures():
            if any(before := read()):
                say(f"Waiting {3 * RENEWAL_SECONDS:.0f} s to see if the run in {self.url} is alive.")
                time.sleep(3 * RENEWAL_SECONDS)
            free = all(now in ("", then) for now, then in zip(read(), before, strict=True))
            if free:
                write()
                time.sleep(RENEWAL_SECONDS / 10)  # Of two runs that start together, the later writer goes on.
            free = free and is_ours()
        if not free:
            raise filelock.Timeout(self.url)
        renewing = threading.Thread(target=renew, daemon=True)
        renewing.start()
        try:
            yield
        finally:
            done.set()
            renewing.join()
            if not self._lost:
                with self._failures():
                    self._system.rm(paths)

    def _get(self, path: str, local: Path, tries: int = _TRIES) -> bool:
        """Whether the object is still there. One that is replaced while it is read also shows as missing."""
        try:
            self._system.get_file(path, str(local))
        except FileNotFoundError:
            if not self._system.exists(path):
                return False
            if tries == 1:
                raise
            return self._get(path, local, tries - 1)
        return True

    def _remove(self, name: str) -> None:
        """With the folders that this empties: a bucket has none, and an empty one looks like a checkpoint."""
        (self.local / name).unlink(missing_ok=True)
        for folder in Path(name).parents[:-1]:
            with contextlib.suppress(OSError):
                (self.local / folder).rmdir()

    def _text(self, path: str) -> str:
        try:
            return self._system.cat_file(path).decode()
        except FileNotFoundError:
            return ""

    def _files(self) -> dict[str, tuple[int, int]]:
        """When each was written, and its size."""
        names = {path.relative_to(self.local).as_posix(): path for path in self.local.rglob("*")}
        stats = {name: path.stat() for name, path in names.items() if _is_kept(name) and path.is_file()}
        return {name: (own.st_mtime_ns, own.st_size) for name, own in stats.items()}

    @contextlib.contextmanager
    def _failures(self) -> Iterator[Any]:
        try:
            yield
        except Exception as error:  # Storage and its credentials have many kinds of error.
            raise InputError(
                f"{self.url} cannot be used ({type(error).__name__}: {error}). "
                "Check the address and your credentials."
            ) from error


def fetched(place: str | Path) -> Path:
    """A local folder or file as it is, or the cache's copy of one in a bucket, brought up to date."""
    if not is_remote(place):
        return Path(place).expanduser()
    url = str(place).rstrip("/")
    local = cache_dir("buckets") / hashlib.sha256(url.encode()).hexdigest()[:20]
    local.mkdir(parents=True, exist_ok=True)
    with filelock.FileLock(f"{local}.lock"):
        Mirror(url, local).pull()
    found = [path for path in local.iterdir() if _is_kept(path.name)]
    if not found:
        raise InputError(f"There is nothing at {url}. Check the address.")
    return found[0] if [path.name for path in found if path.is_file()] == [url.rpartition("/")[2]] else local
