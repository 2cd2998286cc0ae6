"""Downloads that appear whole or not at all."""

import hashlib
import time
import zipfile
import zlib
from pathlib import Path

import requests

from jaxlesion.data.intake.tables import read_table
from jaxlesion.data.published import LICENCES
from jaxlesion.data.remotes import REMOTES
from jaxlesion.errors import InputError
from jaxlesion.runtime.files import cache_dir, replacing
from jaxlesion.runtime.progress import bar, say

_WAITS = (0.5, 2.0, 4.0)
_TIMEOUTS = (10, 60)
_WORTH_RETRYING = (408, 416, 429)


class _BrokenError(Exception):
    """What arrived, or lies in the cache, is not the file."""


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
        download(remote.url, folder / remote.name, rows=remote.rows)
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

    Args:
        url: where the file is published.
        target: where it goes. If it is named `.zip`, it must be a sound zip.
        sha256_prefix: how the file's SHA-256 begins, if that is known.
        md5: its MD5, if that is known.
        rows: how many rows it has, if it is a table.
    """
    digests = {kind: start for kind, start in {"SHA-256": sha256_prefix, "MD5": md5}.items() if start}
    if target.exists():
        try:
            _check_content(target, digests, rows)
            return target
        except _BrokenError as error:
            say(f"{target} is damaged ({error}), so it is downloaded again.")
    try:
        with replacing(target) as partial:
            _retrieve(url, partial, target.name, digests, rows)
    except (OSError, _BrokenError) as error:
        raise InputError(
            f"{url} could not be downloaded: {_cause(error)}. Try again, or fetch it another way and put it "
            f"in {target.parent} as {target.name}."
        ) from error
    return target


def _retrieve(url: str, partial: Path, name: str, digests: dict[str, str], rows: int | None) -> None:
    with requests.Session() as session:
        # Lengths and ranges count the bytes as sent.
        session.headers["Accept-Encoding"] = "identity"
        for wait in (*_WAITS, None):
            try:
                delimited = _transfer(session, url, partial, name)
                _check_content(partial, digests, rows)
                if partial.suffix == ".zip":
                    _check_members(partial)
                elif not (delimited or digests or (rows and partial.read_bytes().endswith(b"\n"))):
                    raise _BrokenError("the server gave no length, so the end may be missing")
                return
            except (requests.RequestException, _BrokenError) as error:
                if wait is None or _is_final(error):
                    raise
                if isinstance(error, _BrokenError | requests.HTTPError):
                    partial.unlink(missing_ok=True)
                time.sleep(wait)


def _transfer(session: requests.Session, url: str, partial: Path, name: str) -> bool:
    """Fills `partial`, going on from its end if the server can. Returns whether a cut would have shown."""
    have = partial.stat().st_size if partial.exists() and "If-Range" in session.headers else 0
    headers = {"Range": f"bytes={have}-"} if have else {}
    with session.get(url, headers=headers, stream=True, timeout=_TIMEOUTS) as response:
        response.raise_for_status()
        if response.status_code != requests.codes.partial_content:
            have = 0
        if version := response.headers.get("ETag"):
            session.headers["If-Range"] = version
        length = response.headers.get("Content-Length", "")
        total = have + int(length) if length.isdecimal() else None
        with (
            partial.open("ab" if have else "wb") as file,
            bar(name, total, unit="B", initial=have) as progress,
        ):
            # urllib3 raises if the body stops short of its length or its last chunk.
            for chunk in response.iter_content(1 << 16):
                progress.update(file.write(chunk))
        return total is not None or "chunked" in response.headers.get("Transfer-Encoding", "")


def _check_content(path: Path, digests: dict[str, str], rows: int | None) -> None:
    with path.open("rb") as file:
        start = file.read(512).lstrip().lower()
        if not start or start.startswith((b"<!doctype", b"<html", b"<?xml")):
            raise _BrokenError("it is a web page, not the file" if start else "it is empty")
        for kind, digest in digests.items():
            file.seek(0)
            if not hashlib.file_digest(file, kind.replace("-", "").lower()).hexdigest().startswith(digest):
                raise _BrokenError(f"its {kind} does not begin with {digest}")
    if path.suffix == ".zip" and not zipfile.is_zipfile(path):
        raise _BrokenError("it is not a whole zip")
    if rows:
        try:
            found = len(read_table(path))
        except InputError as error:
            raise _BrokenError("it is not a table") from error
        if found != rows:
            raise _BrokenError(f"it has {found:,} rows, not {rows:,}")


def _check_members(path: Path) -> None:
    """Reads the whole zip, so it is done once, on arrival."""
    try:
        with zipfile.ZipFile(path) as archive:
            bad = archive.testzip()
    except (zipfile.BadZipFile, zlib.error, EOFError, RuntimeError) as error:
        raise _BrokenError(f"the zip is corrupt ({error})") from error
    if bad:
        raise _BrokenError(f"{bad} in the zip is corrupt")


def _is_final(error: Exception) -> bool:
    if not isinstance(error, requests.HTTPError) or error.response is None:
        return False
    return error.response.status_code < 500 and error.response.status_code not in _WORTH_RETRYING


def _cause(error: Exception) -> str:
    """requests' own words for these are several nested reprs."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return "the connection broke before the end"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server could not be reached"
    return str(error)
