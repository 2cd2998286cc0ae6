"""Whether a downloaded file is the published one."""

import contextlib
import dataclasses
import hashlib
import zipfile
import zlib
from pathlib import Path

from jaxlesion.data.intake.tables import read_table
from jaxlesion.errors import InputError
from jaxlesion.runtime.files import remembered, replacing


class BrokenError(Exception):
    """What arrived, or lies in the cache, is not the file."""


@dataclasses.dataclass(frozen=True)
class Checks:
    """What is known of a published file. One that is named `.zip` must also be a sound zip."""

    sha256_prefix: str | None = None
    md5: str | None = None
    rows: int | None = None

    def cover_every_byte(self, path: Path) -> bool:
        return bool(self.sha256_prefix or self.md5 or path.suffix == ".zip")

    def show_the_end(self, path: Path) -> bool:
        """Whether a file that has passed cannot have been cut short."""
        return self.cover_every_byte(path) or bool(self.rows and path.read_bytes().endswith(b"\n"))

    def verify(self, path: Path) -> None:
        """Reads the whole file. Raises `BrokenError`."""
        with path.open("rb") as file:
            require_no_page(file.read(512))
        if self.md5 and digest(path, "md5") != self.md5:
            raise BrokenError(f"its MD5 is not {self.md5}")
        if self.sha256_prefix and not digest(path).startswith(self.sha256_prefix):
            raise BrokenError(f"its SHA-256 does not begin with {self.sha256_prefix}")
        if path.suffix == ".zip" and not self.md5:
            _verify_members(path)
        if self.rows:
            _verify_rows(path, self.rows)

    def verify_cached(self, path: Path, *, just_verified: bool = False) -> None:
        """As `verify`, but quick for a zip, and strict even where no checksum is published."""

        def verify() -> bytes:
            if not just_verified:
                self.verify(path)
            return b"passed"

        if path.suffix == ".zip":
            # Gigabytes are read again only after a write. Each member's CRC is checked whenever it is used.
            status = path.stat()
            written = status.st_size, status.st_mtime_ns, status.st_ctime_ns
            remembered("verified", f"{path} {written} {self}", verify)
            return
        verify()
        if not self.cover_every_byte(path):
            require_unchanged(path, anew=just_verified)


def digest(path: Path, algorithm: str = "sha256") -> str:
    with path.open("rb") as file:
        # FIPS builds of Python allow MD5 only with this flag.
        return hashlib.file_digest(file, lambda: hashlib.new(algorithm, usedforsecurity=False)).hexdigest()


def beside(path: Path, ending: str = "") -> Path:
    """A place for what is kept about `path`. Hidden, so that it is never read as data."""
    return path.parent / ".downloads" / f"{path.name}{ending}"


def require_unchanged(path: Path, *, anew: bool = False) -> None:
    """Holds a file to the checksum that it had when first seen, or has now if it is to start `anew`.

    A file of another size is another file, such as a whole copy in place of a short one.
    """
    record, found = beside(path, f".{path.stat().st_size}.sha256"), digest(path)
    if anew or not record.exists():
        with contextlib.suppress(OSError), replacing(record) as temporary:  # The cache may be read-only.
            temporary.write_text(found)
    elif record.read_bytes() != found.encode():
        raise BrokenError(f"it has changed since it was first used; if you meant that, delete {record}")


def require_no_page(start: bytes) -> None:
    """Proxies and servers under repair answer 200 with a page of their own."""
    start = start[:512].lstrip().lower()
    if not start or start.startswith((b"<!doctype", b"<html", b"<?xml")):
        raise BrokenError("it is a web page, not the file" if start else "it is empty")


def _verify_members(path: Path) -> None:
    try:
        with zipfile.ZipFile(path) as archive:
            bad = archive.testzip()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ValueError, OSError) as error:
        raise BrokenError(f"it is not a sound zip: {error}") from error
    if bad:
        raise BrokenError(f"{bad} in the zip is corrupt")


def _verify_rows(path: Path, rows: int) -> None:
    try:
        found = len(read_table(path))
    except InputError as error:
        raise BrokenError("it is not a table") from error
    if found != rows:
        raise BrokenError(f"it has {found:,} rows, not {rows:,}")
