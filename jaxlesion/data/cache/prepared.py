"""Images decoded once, and read back from the cache at random."""

import contextlib
import dataclasses
import hashlib
import io
import json
import shutil
from collections.abc import Iterator
from pathlib import Path

import filelock
import numpy as np
from numpy.typing import ArrayLike

from jaxlesion.data.cache import records
from jaxlesion.data.catalog import Catalog
from jaxlesion.data.parallel import map_images
from jaxlesion.errors import InputError
from jaxlesion.runtime.buckets import Mirror, is_remote
from jaxlesion.runtime.files import cache_dir
from jaxlesion.runtime.progress import say

# Raise this with any change to what `images.decode` returns or to how it is stored.
_FORMAT = 3
# Written last. It lists the size of each shard and the checksum of each other file.
_CONTENTS = "contents.txt"
_KEY_LENGTH = 20


@dataclasses.dataclass(frozen=True)
class _Shard:
    """Every record takes `stride` bytes, so none needs an index."""

    path: Path
    rows: range
    stride: int


@dataclasses.dataclass(frozen=True, eq=False)
class _Entry:
    """One set of images at one size in `folder`, which is kept in step with `url` if there is one."""

    catalog: Catalog
    size: int
    folder: Path
    url: str

    def shards(self, *, suspect: bool = False) -> list[_Shard]:
        """Fetches or builds the entry unless it is whole. If it is `suspect`, every record is checked."""
        with self._locked():
            mirror = Mirror(self.url, self.folder) if self.url else None
            if not (whole := _is_whole(self.folder, suspect)):
                if suspect or (self.folder / _CONTENTS).exists():
                    say(f"The decoded images in {self.folder} are damaged, and will be replaced.")
                shutil.rmtree(self.folder, ignore_errors=True)
                _remove_unfinished(self.folder.parent)
            if mirror and not whole:
                mirror.pull()
                whole = _is_whole(self.folder, suspect=True)
            if not whole:
                if suspect:
                    _check_unchanged(self.catalog)
                self._build()
            if mirror and not (whole and mirror.has(_CONTENTS)):
                mirror.push()
            return _shards(self.folder)

    def _build(self) -> None:
        from jaxlesion.data.cache.builder import LesionImages

        shutil.rmtree(self.folder, ignore_errors=True)
        _check_room(self.folder.parent, len(self.catalog.files) * 3 * self.size**2)
        try:
            # tfds announces a download on standard output, which is for results.
            with contextlib.redirect_stdout(io.StringIO()):
                LesionImages(self.catalog.files, self.size, self.folder).download_and_prepare()
            (self.folder / _CONTENTS).write_bytes(_contents(self.folder))
        except BaseException:
            shutil.rmtree(self.folder, ignore_errors=True)
            raise

    @contextlib.contextmanager
    def _locked(self) -> Iterator[None]:
        """Runs that start together wait for one of them to build."""
        try:
            self.folder.parent.mkdir(parents=True, exist_ok=True)
            with filelock.FileLock(f"{self.folder}.lock"):
                yield
        except OSError as error:
            raise InputError(
                f"The decoded images cannot be stored in {self.folder.parent} ({error}). "
                "Set JAXLESION_CACHE to a folder that can be written."
            ) from error


@dataclasses.dataclass(frozen=True, eq=False)
class Images:
    """`images[rows]` is uint8 `[N, size, size, 3]`, read from disk. Rows are the catalog's.

    Each image is checked as it is read, so a start need not read them all. Damage has the entry built again.
    """

    size: int
    _entry: _Entry = dataclasses.field(repr=False)
    _shards: list[_Shard] = dataclasses.field(repr=False)

    def __len__(self) -> int:
        return self._shards[-1].rows.stop

    def __getitem__(self, rows: ArrayLike | slice) -> np.ndarray:
        chosen = np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows)]
        pixels = np.empty((*chosen.shape, self.size, self.size, 3), np.uint8)
        flat = pixels.reshape(chosen.size, 3 * self.size**2)
        try:
            _read(self._shards, chosen.ravel(), flat)
        except records.Damaged, OSError:
            _read(self._entry.shards(suspect=True), chosen.ravel(), flat)
        return pixels


def prepare(catalog: Catalog, size: int, store: str = "") -> Images:
    """The catalog's images at `size`, decoded now unless the cache has them.

    `store` is a folder that stands for the cache, or a `gs://` address that the cache is kept in step with.
    """
    content = hashlib.sha256(",".join(catalog.digests).encode()).hexdigest()[:_KEY_LENGTH]
    name, remote = f"{content}-{size}px-v{_FORMAT}", is_remote(store)
    folder = (Path(store).expanduser().absolute() if store and not remote else cache_dir("prepared")) / name
    entry = _Entry(catalog, size, folder, f"{store.rstrip('/')}/{name}" if remote else "")
    return Images(size, entry, entry.shards())


def _read(shards: list[_Shard], rows: np.ndarray, into: np.ndarray) -> None:
    homes = np.searchsorted([shard.rows.stop for shard in shards], rows, "right")
    for home in np.unique(homes):
        shard = shards[home]
        with shard.path.open("rb") as file:
            for place in np.flatnonzero(homes == home):
                example = records.read(file, int(rows[place]) - shard.rows.start, shard.stride)
                # An example of one feature ends with its bytes. Importing tfds to parse it takes seconds.
                into[place] = np.frombuffer(example, np.uint8)[-into.shape[1] :]


def _shards(folder: Path) -> list[_Shard]:
    (info,) = folder.glob("*/*/dataset_info.json")
    lengths = map(int, json.loads(info.read_bytes())["splits"][0]["shardLengths"])
    shards, start = [], 0
    for path, length in zip(sorted(info.parent.glob("*.tfrecord-*")), lengths, strict=True):
        shards.append(_Shard(path, range(start, start + length), path.stat().st_size // length))
        start += length
    return shards


def _contents(folder: Path) -> bytes:
    def mark(path: Path) -> object:
        return (
            path.stat().st_size
            if ".tfrecord-" in path.name
            else hashlib.sha256(path.read_bytes()).hexdigest()
        )

    return "".join(f"{path.name} {mark(path)}\n" for path in sorted(folder.glob("*/*/[!.]*"))).encode()


def _is_whole(folder: Path, suspect: bool) -> bool:
    try:
        if not (folder / _CONTENTS).read_bytes() == _contents(folder) != b"":
            return False
        for shard in _shards(folder) if suspect else ():
            with shard.path.open("rb") as file:
                for index in range(len(shard.rows)):
                    records.read(file, index, shard.stride)
    except records.Damaged, OSError:
        return False
    return True


def _remove_unfinished(store: Path) -> None:
    """Entries whose build was killed: they have no list of contents, and no one holds their lock."""
    for folder in store.glob(f"{'[0-9a-f]' * _KEY_LENGTH}-*px-v{_FORMAT}"):
        with contextlib.suppress(OSError), filelock.FileLock(f"{folder}.lock", timeout=0):
            if not (folder / _CONTENTS).exists():
                shutil.rmtree(folder)


def _check_unchanged(catalog: Catalog) -> None:
    """Hours may have passed since the files were hashed, and the entry is keyed by what they held then."""
    now = map_images(lambda file: hashlib.sha256(file.read()).hexdigest(), catalog.files, "Reading images")
    for file, digest, before in zip(catalog.files, now, catalog.digests, strict=True):
        if digest != before:
            raise InputError(f"{file} has changed during the run. Put it back, or start a new run.")


def _check_room(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < 1.05 * needed:
        raise InputError(
            f"The decoded images need {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
            "Make room, or set JAXLESION_CACHE to a folder on a larger disk."
        )
