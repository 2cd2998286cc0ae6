"""One file over HTTP, going on from whatever an earlier attempt or an earlier run left.

urllib3's `Retry` says what is tried again, and when. It never sees a cut in the body, and pooch starts again
from nothing, so the ranges are asked for here.
"""

import contextlib
import itertools
import re
import time
from pathlib import Path

import requests
from urllib3 import Retry
from urllib3.exceptions import InvalidHeader

from jaxlesion import __version__
from jaxlesion.data.integrity import BrokenError, Checks, require_no_page
from jaxlesion.runtime.progress import bar, say

_RETRY = Retry(total=4, backoff_factor=0.5, status_forcelist=(408, 429, *range(500, 600)))
_LONGEST_WAIT = 300
_TIMEOUTS = (10, 60)
_HEADERS = {
    # Harvard Dataverse answers 403 to the name that requests gives itself.
    "User-Agent": f"jaxlesion/{__version__}",
    # Lengths and ranges count the bytes as sent.
    "Accept-Encoding": "identity",
}
_CUT = "the connection broke before the end"


class TransferError(Exception):
    """The file did not arrive, and the message says why."""


def retrieve(url: str, partial: Path, checks: Checks) -> None:
    """Completes `partial`, so that it passes `checks`. Raises `TransferError`.

    What has arrived is dropped only if it has proved wrong, or the server sends the file from its start.
    """
    retry, furthest, wrong_files = _RETRY, arrived(partial), 0
    while True:
        whole = False
        try:
            whole = _go_on(url, partial, checks)
            checks.verify(partial)
            if not (whole or checks.show_the_end(partial)):
                raise BrokenError("the server gave no length, so the end may be missing")
            _version_file(partial).unlink(missing_ok=True)
            return
        except (requests.RequestException, BrokenError) as error:
            if whole:
                partial.unlink()
                furthest, wrong_files = 0, wrong_files + 1
            elif arrived(partial) > furthest:
                retry, furthest = _RETRY, arrived(partial)
            refusal = error.response if isinstance(error, requests.HTTPError) else None
            is_final = refusal is not None and not retry.is_retry("GET", refusal.status_code)
            # A file that is wrong twice has changed at its source, and more gigabytes would not help.
            if is_final or wrong_files == 2 or not retry.total:
                raise TransferError(_cause(error)) from error
            retry = retry.increment()
            time.sleep(max(retry.get_backoff_time(), _asked_wait(refusal)))


def arrived(partial: Path) -> int:
    return partial.stat().st_size if partial.exists() else 0


def _go_on(url: str, partial: Path, checks: Checks) -> bool:
    """One request. Returns whether the server has shown that the file ends there."""
    record = _version_file(partial)
    version = record.read_text("latin-1") if record.exists() else ""
    # With neither a version nor a checksum, the halves of two different files could be joined.
    have = arrived(partial) if version or checks.cover_every_byte(partial) else 0
    asked = {"Range": f"bytes={have}-"} if have else {}
    asked |= {"If-Range": version} if have and version else {}
    with requests.get(url, headers=_HEADERS | asked, stream=True, timeout=_TIMEOUTS) as response:
        start, total = _span(response, have)
        goes_on = have and response.status_code in (206, 416)
        # Not every server heeds If-Range.
        is_other = version and _version(response) not in ("", version)
        is_packed = response.ok and "Content-Encoding" in response.headers
        if goes_on and (is_other or is_packed or start > have or (total is not None and total < have)):
            partial.unlink()
            raise BrokenError("the server did not send the rest of the same file")
        if goes_on and response.status_code == 416:
            return True
        response.raise_for_status()
        # Left on, urllib3 2 drops the last bytes before a cut; urllib3 1 does not check the length at all.
        response.raw.enforce_content_length = False
        chunks = response.iter_content(1 << 16)
        first = next(chunks, b"")
        if not start:
            require_no_page(first)
        with partial.open("ab") as file, bar(partial.name, total, unit="B", initial=start) as progress:
            file.truncate(start)
            if not start:
                record.write_text(_version(response), "latin-1")
            for chunk in itertools.chain([first], chunks):
                progress.update(file.write(chunk))
        if response.raw.length_remaining or arrived(partial) < (total or 0):
            raise BrokenError(_CUT)
        return response.raw.length_remaining == 0 or total is not None or response.raw.chunked


def _span(response: requests.Response, have: int) -> tuple[int, int | None]:
    """Where in the file the body starts, and the file's length if that is given."""
    if response.status_code not in (206, 416):
        return 0, None if "Content-Encoding" in response.headers else response.raw.length_remaining
    given = re.fullmatch(r"bytes (?:(\d+)-\d+|\*)/(\d+)?\*?", response.headers.get("Content-Range", ""))
    start, total = given.groups() if given else (None, None)
    return int(start or have), int(total) if total else None


def _version(response: requests.Response) -> str:
    """What If-Range accepts: a strong ETag, or else a date (RFC 9110, 13.1.5). An error page has its own."""
    tag = response.headers.get("ETag", "W/")
    version = response.headers.get("Last-Modified", "") if tag.startswith("W/") else tag
    return version if response.ok else ""


def _version_file(partial: Path) -> Path:
    return partial.with_name(f"{partial.name}.version")


def _asked_wait(refusal: requests.Response | None) -> float:
    """The seconds in Retry-After, which may also be a date."""
    seconds = 0.0
    with contextlib.suppress(InvalidHeader):
        seconds = (refusal is not None and _RETRY.get_retry_after(refusal.raw)) or 0.0
    if seconds > _LONGEST_WAIT:
        raise TransferError(f"the server is busy, and asks for a wait of {seconds / 60:,.0f} minutes or more")
    if seconds:
        say(f"The server is busy. Waiting {seconds:.0f} s, as it asks.")
    return seconds


def _cause(error: Exception) -> str:
    """requests' own words for these are several nested reprs."""
    if isinstance(error, requests.HTTPError) and error.response is not None:
        return f"the server answered {error.response.status_code} {error.response.reason}"
    if isinstance(error, requests.exceptions.ChunkedEncodingError):
        return _CUT
    if isinstance(error, requests.exceptions.SSLError):
        return "no secure connection could be made (behind a proxy, set REQUESTS_CA_BUNDLE)"
    if isinstance(error, requests.ConnectionError | requests.Timeout):
        return "the server could not be reached"
    return str(error)
