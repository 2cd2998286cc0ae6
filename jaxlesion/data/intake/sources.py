"""Files on disk or inside a zip, read where they lie."""

import dataclasses
import functools
import os
import zipfile
import zlib
from collections.abc import Iterator
from pathlib import Path

from jaxlesion.errors import InputError

MAX_FILE_BYTES = 1_000_000_000
# Photographs hardly compress. A zip may expand this many times, or to one file's limit.
MAX_EXPANSION = 100

# zipfile raises RuntimeError for an encrypted member and for a compression that it lacks.
_READ_ERRORS = (OSError, EOFError, RuntimeError, UnicodeDecodeError, zipfile.BadZipFile, zlib.error)


@dataclasses.dataclass(frozen=True)
class Source:
    """The file at `path`, or the file `member` of the zip at `path`."""

    path: Path
    member: str = ""

    def __str__(self) -> str:
        return f"{self.path}/{self.member}" if self.member else str(self.path)

    @property
    def name(self) -> str:
        return self.member.rpartition("/")[2] or self.path.name

    @property
    def suffix(self) -> str:
        return os.path.splitext(self.name)[1].lower()

    @property
    def absolute(self) -> str:
        return str(Source(Path(os.path.abspath(self.path)), self.member))

    @property
    def size(self) -> int:
        """In bytes. zipfile never gives more than a member's stated size."""
        try:
            return (
                _open_zip(self.path).getinfo(self.member).file_size
                if self.member
                else self.path.stat().st_size
            )
        except _READ_ERRORS as error:
            raise _unreadable(self, error) from error

    def folders(self, root: Path) -> tuple[str, ...]:
        """Those between `root` and the file. A zip counts as a folder, less its extension."""
        inside = self.member.split("/")[:-1]
        if self.path == root:
            return tuple(inside)
        above = _between(root, os.path.dirname(self.path))
        return (*above, self.path.stem, *inside) if self.member else above

    def read(self, limit: int = -1) -> bytes:
        if limit < 0 and self.size > MAX_FILE_BYTES:
            raise InputError(
                f"{self} is larger than {MAX_FILE_BYTES // 10**9} GB. Scale it down or remove it."
            )
        try:
            with _open_zip(self.path).open(self.member) if self.member else self.path.open("rb") as file:
                return file.read(limit)
        except _READ_ERRORS as error:
            raise _unreadable(self, error) from error


@functools.lru_cache(maxsize=4096)
def _between(root: Path, folder: str) -> tuple[str, ...]:
    """Cached, as `relative_to` is slow beside all else that is done with a file's name."""
    return Path(folder).relative_to(root).parts


def walk(
    path: Path, problems: list[str] | None = None, hidden: list[Source] | None = None
) -> Iterator[Source]:
    """Every file at or under `path`, in a fixed order, looking into zips and following links.

    A folder or zip below `path` that cannot be read is added to `problems` if that is given, or else raises.
    Hidden files, and the files of hidden folders, are added to `hidden` instead.
    """
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path.")
    hidden = [] if hidden is None else hidden
    if not path.is_dir():
        yield from _contents(path, hidden)
        return

    def report(error: InputError) -> None:
        if problems is None:
            raise error
        problems.append(str(error))

    visited = set()
    for folder, folders, names in os.walk(
        path, onerror=lambda error: report(_unreadable(error.filename, error)), followlinks=True
    ):
        real = os.path.realpath(folder)
        if real in visited:  # A link may lead back up.
            folders.clear()
            continue
        visited.add(real)
        parent = Path(folder)
        hidden += [Source(parent / name) for name in names if _is_hidden(name) and not _is_litter(name)]
        for name in folders:
            if _is_hidden(name) and not _is_litter(name):
                hidden += [Source(Path(at, own)) for at, _, files in os.walk(parent / name) for own in files]
        folders[:] = sorted(name for name in folders if not _is_hidden(name))
        for name in sorted(name for name in names if not _is_hidden(name)):
            try:
                yield from _contents(parent / name, hidden)
            except InputError as error:
                report(error)


def _contents(path: Path, hidden: list[Source]) -> list[Source]:
    if not path.name.lower().endswith(".zip"):
        return [Source(path)]
    try:
        archive = _open_zip(path)
    except _READ_ERRORS as error:
        raise _unreadable(path, error) from error
    expanded = sum(member.file_size for member in archive.infolist())
    if expanded > max(MAX_FILE_BYTES, MAX_EXPANSION * path.stat().st_size):
        raise InputError(
            f"{path} expands to {expanded / 1e9:,.1f} GB, more than {MAX_EXPANSION} times its size. "
            "If that is as it should be, unpack it."
        )
    shown: list[Source] = []
    for member in sorted(archive.namelist()):
        names = [name for name in member.split("/") if name != "."]
        if not (member.endswith("/") or any(map(_is_litter, names))):
            (hidden if any(map(_is_hidden, names)) else shown).append(Source(path, member))
    return shown


def _is_hidden(name: str) -> bool:
    return name.startswith(".") or _is_litter(name)


def _is_litter(name: str) -> bool:
    """What macOS, Office and tools leave beside real files."""
    return name.startswith(("._", "~$")) or name in ("__MACOSX", ".git", ".venv")


def _open_zip(path: Path) -> zipfile.ZipFile:
    status = path.stat()
    return _zip_as_of(path.absolute(), status.st_mtime_ns, status.st_size)


@functools.lru_cache(maxsize=16)
def _zip_as_of(path: Path, modified: int, size: int) -> zipfile.ZipFile:
    """Stays open, since parsing the directory of a large zip costs as much as reading 100 members."""
    # macOS writes names in UTF-8 without setting the flag that says so.
    return zipfile.ZipFile(path, metadata_encoding="utf-8")


def _unreadable(place: object, error: Exception) -> InputError:
    if isinstance(error, UnicodeDecodeError):
        return InputError(f"{place} holds file names that are not UTF-8. Unpack it, and name the folder.")
    cause = getattr(error, "strerror", None) or error
    return InputError(f"{place} cannot be read ({cause}). Check the file, or copy or download it again.")
