"""Images decoded once, and read back from the cache at random."""

import contextlib
import dataclasses
import hashlib
import io
import shutil
import threading
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import filelock
import numpy as np
from numpy.typing import ArrayLike

from jaxlesion.data.catalog import Catalog
from jaxlesion.errors import InputError
from jaxlesion.runtime.buckets import Mirror, is_remote
from jaxlesion.runtime.files import cache_dir

# Raise this with any change to what `images.decode` returns or to how it is stored.
_FORMAT = 2


@dataclasses.dataclass(frozen=True, eq=False)
class Images:
    """`images[rows]` is uint8 `[N, size, size, 3]`, read from disk. Rows are the catalog's."""

    size: int
    _records: Sequence[dict[str, Any]] = dataclasses.field(repr=False)
    _lock: threading.Lock = dataclasses.field(default_factory=threading.Lock, repr=False)

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, rows: ArrayLike | slice) -> np.ndarray:
        chosen = np.arange(len(self))[rows if isinstance(rows, slice) else np.asarray(rows)]
        pixels = np.empty((*chosen.shape, self.size, self.size, 3), np.uint8)
        with self._lock:
            for place, row in np.ndenumerate(chosen):
                pixels[place] = self._records[int(row)]["pixels"]
        return pixels


def prepare(catalog: Catalog, size: int, store: str = "") -> Images:
    """The catalog's images at `size`, decoded now unless the cache has them.

    `store` is a folder that stands for the cache, or a `gs://` address that the cache is kept in step with.
    """
    from jaxlesion.data.builder import SPLIT, LesionImages

    content = hashlib.sha256(",".join(catalog.digests).encode()).hexdigest()[:20]
    name, remote = f"{content}-{size}px-v{_FORMAT}", is_remote(store)
    folder = (Path(store).expanduser().absolute() if store and not remote else cache_dir("prepared")) / name
    mirror = Mirror(f"{store.rstrip('/')}/{name}", folder) if remote else None
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        # Runs that start together wait for one of them to build.
        with filelock.FileLock(f"{folder}.lock"):
            if mirror and not _is_whole(folder):
                mirror.pull()
            if not _is_whole(folder):
                shutil.rmtree(folder, ignore_errors=True)
                _check_room(folder.parent, len(catalog.files) * 3 * size**2)
                # tfds announces a download on standard output, which is for results.
                with contextlib.redirect_stdout(io.StringIO()):
                    LesionImages(catalog.files, size, folder).download_and_prepare()
                (folder / "sizes.txt").write_text(_sizes(folder))
                if mirror:
                    mirror.push()
            elif mirror and not mirror.has("sizes.txt"):
                mirror.push()
    except OSError as error:
        raise InputError(
            f"The decoded images cannot be stored in {folder.parent} ({error}). "
            "Set JAXLESION_CACHE to a folder that can be written."
        ) from error
    return Images(size, LesionImages(catalog.files, size, folder).as_data_source(SPLIT))


def _sizes(folder: Path) -> str:
    return "".join(f"{path.name} {path.stat().st_size}\n" for path in sorted(folder.glob("*/*/*")))


def _is_whole(folder: Path) -> bool:
    """The list of sizes is written last, and also shows a file that was lost or cut short since."""
    record = folder / "sizes.txt"
    return record.exists() and record.read_text() == _sizes(folder) != ""


def _check_room(folder: Path, needed: int) -> None:
    free = shutil.disk_usage(folder).free
    if free < 1.05 * needed:
        raise InputError(
            f"The decoded images need {needed / 1e9:.1f} GB, and {folder} has {free / 1e9:.1f} GB free. "
            "Make room, or set JAXLESION_CACHE to a folder on a larger disk."
        )
