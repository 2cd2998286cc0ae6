import dataclasses
import email.utils
import hashlib
import http.server
import os
import threading
import time
import types
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from tqdm import tqdm

import jaxlesion
from jaxlesion.backbones import weights
from jaxlesion.backbones.catalog import find
from jaxlesion.data.downloads import download as module
from jaxlesion.data.downloads import transfer
from jaxlesion.data.downloads.download import download, fetch
from jaxlesion.data.downloads.remotes import REMOTES, Remote
from jaxlesion.data.intake.sources import walk
from jaxlesion.data.integrity import Checks
from jaxlesion.data.survey import read_catalog
from jaxlesion.errors import InputError

BODY = bytes(range(256)) * 1024
SHA = hashlib.sha256(BODY).hexdigest()[:8]
TABLE = b"image_id,lesion_id,dx\na,L1,nv\nb,L2,mel\n"
DATE = "Wed, 21 Oct 2015 07:28:00 GMT"
STARTS = range(1000, 13_000, 1000)


def reply(body, *, status=200, length=True, cut=None, headers=""):
    """A raw response, which stops after `cut` bytes of its body."""
    headers += f"Content-Length: {len(body)}\r\n" * length
    return f"HTTP/1.1 {status} Status\r\nConnection: close\r\n{headers}\r\n".encode() + body[:cut]


@dataclasses.dataclass
class Server:
    """Gives `replies` in turn, and the last one ever after."""

    url: str = ""
    replies: list = dataclasses.field(default_factory=list)
    requests: list = dataclasses.field(default_factory=list)
    waits: list = dataclasses.field(default_factory=list)
    before: Callable = lambda: None


@pytest.fixture
def server(monkeypatch):
    state = Server()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.headers)
            state.before()
            self.wfile.write(state.replies[min(len(state.requests), len(state.replies)) - 1])

    monkeypatch.setattr(transfer, "time", types.SimpleNamespace(sleep=state.waits.append))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        state.url = f"http://127.0.0.1:{listener.server_port}/file"
        threading.Thread(target=listener.serve_forever, args=(0.005,), daemon=True).start()
        yield state
        listener.shutdown()


def part(start, stop=None, *, body=BODY, tag='"1"', **options):
    """The answer to a request for a range."""
    stop = stop or len(body)
    headers = f"Content-Range: bytes {start}-{stop - 1}/{len(body)}\r\n" + f"ETag: {tag}\r\n" * bool(tag)
    return reply(body[start:stop], status=206, headers=headers, **options)


def ranges(server):
    return [request["Range"] for request in server.requests]


BEGUN, BUSY = reply(BODY, cut=1000, headers='ETag: "1"\r\n'), reply(b"busy", status=503)


def test_retries_and_then_keeps_the_file(server, tmp_path):
    server.replies = [BUSY, reply(BODY, cut=100_000), reply(BODY)]
    for _ in range(2):
        assert download(server.url, tmp_path / "new/w.bin").read_bytes() == BODY
    assert ranges(server) == [None] * 3, "with no version and no checksum, nothing is joined"
    assert {request["User-Agent"] for request in server.requests} == {f"jaxlesion/{jaxlesion.__version__}"}


@pytest.mark.parametrize("rest", [part(1000), part(600), reply(BODY)], ids=["asked", "earlier", "all"])
@pytest.mark.parametrize(
    ("headers", "checks", "version"),
    [
        ('ETag: "1"\r\n', {}, '"1"'),
        (f'ETag: W/"1"\r\nLast-Modified: {DATE}\r\n', {}, DATE),
        ("", {"sha256_prefix": SHA}, None),
    ],
    ids=["tag", "date", "checksum"],
)
def test_goes_on_from_a_cut(server, tmp_path, rest, headers, checks, version):
    server.replies = [
        reply(BODY, cut=1000, headers=headers),
        rest.replace(b'ETag: "1"\r\n', headers.encode()),
    ]
    assert download(server.url, tmp_path / "w.bin", **checks).read_bytes() == BODY
    assert (ranges(server), server.requests[1]["If-Range"]) == ([None, "bytes=1000-"], version)


def test_attempts_that_make_progress_use_up_no_retries(server, tmp_path):
    cuts = [part(start, cut=1000) if start % 2000 else part(start, start + 1000) for start in STARTS]
    server.replies = [BEGUN, *(own for cut in cuts for own in (BUSY, cut)), part(STARTS.stop)]
    assert download(server.url, tmp_path / "w.bin").read_bytes() == BODY
    assert ranges(server)[2::2] == [f"bytes={start}-" for start in STARTS]


@pytest.mark.parametrize(
    "failure",
    [BUSY, reply(b"", status=403), reply(b"<html>Sign in"), reply(b""), part(1000, cut=0), b""],
    ids=["503", "403", "page", "empty", "stall", "hang-up"],
)
def test_a_later_call_goes_on_from_a_failed_one(server, tmp_path, failure):
    server.replies = [BEGUN, failure]
    with pytest.raises(InputError, match="arrived are kept"):
        download(server.url, tmp_path / "w.bin")
    server.replies = [part(1000)]
    assert download(server.url, tmp_path / "w.bin").read_bytes() == BODY
    assert ranges(server)[-1] == "bytes=1000-"


@pytest.mark.parametrize(("owner", "name"), [(tqdm, "update"), (Checks, "verify")])
def test_ctrl_c_loses_nothing(server, tmp_path, owner, name):
    server.replies = [reply(BODY, headers='ETag: "1"\r\n')]
    with mock.patch.object(owner, name, side_effect=KeyboardInterrupt), pytest.raises(KeyboardInterrupt):
        download(server.url, tmp_path / "w.bin")
    have = 65536 if name == "update" else len(BODY)
    nothing_left = reply(b"", status=416, headers=f"Content-Range: bytes */{have}\r\n")
    server.replies = [part(have) if BODY[have:] else nothing_left]
    assert download(server.url, tmp_path / "w.bin").read_bytes() == BODY
    assert ranges(server) == [None, f"bytes={have}-"]


@pytest.mark.parametrize(
    ("rest", "checks"),
    [
        (part(1000, body=BODY[::-1], tag='"2"'), {}),
        (part(2000), {}),
        (reply(b"", status=416, headers="Content-Range: bytes */10\r\n"), {}),
        (part(1000, body=BODY[::-1], tag=""), {"md5": hashlib.md5(BODY[::-1]).hexdigest()}),
    ],
    ids=["other version", "gap", "shorter", "checksum"],
)
def test_parts_that_do_not_belong_together_are_not_joined(server, tmp_path, rest, checks):
    server.replies = [BEGUN, rest, reply(BODY[::-1])]
    assert download(server.url, tmp_path / "w.bin", **checks).read_bytes() == BODY[::-1]
    assert ranges(server) == [None, "bytes=1000-", None]


@pytest.mark.parametrize(("asked", "wait"), [("7", 7), (90, 90), ("soon", 0), (DATE, 0)])
def test_waits_as_long_as_the_server_asks(server, tmp_path, asked, wait):
    asked = email.utils.formatdate(time.time() + asked, usegmt=True) if isinstance(asked, int) else asked
    server.replies = [reply(b"", status=429, headers=f"Retry-After: {asked}\r\n"), reply(BODY)]
    download(server.url, tmp_path / "w.bin")
    assert server.waits == [pytest.approx(wait, rel=0.3)]


def test_a_very_long_wait_is_left_to_the_user(server, tmp_path):
    server.replies = [reply(b"", status=503, headers="Retry-After: 3600\r\n")]
    with pytest.raises(InputError, match="60 minutes"):
        download(server.url, tmp_path / "w.bin")
    assert (server.waits, len(server.requests)) == ([], 1)


def test_of_several_callers_one_downloads(server, tmp_path, monkeypatch):
    """The server answers only when all the others have found the lock taken."""
    server.replies, waiting = [reply(BODY)], threading.Semaphore(0)
    monkeypatch.setattr(module, "say", lambda message: waiting.release())
    server.before = lambda: [waiting.acquire(timeout=20) for _ in range(3)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda _: download(server.url, tmp_path / "w.bin").read_bytes(), range(4)))
    assert (found, len(server.requests)) == ([BODY] * 4, 1)


@pytest.mark.parametrize(
    ("response", "checks", "cause", "tries"),
    [
        (reply(BODY, cut=1000), {}, "connection broke", 5),
        (reply(b"5\r\nhello\r\n", length=False, headers="Transfer-Encoding: chunked\r\n"), {}, "broke", 5),
        (reply(BODY, cut=1000, length=False), {}, "gave no length", 5),
        (reply(BODY, cut=1000, length=False), {"sha256_prefix": SHA}, "SHA-256", 5),
        (reply(BODY[1:]), {"sha256_prefix": SHA}, "SHA-256", 2),
        (reply(b"\n<!DOCTYPE html><p>Sign in"), {}, "web page", 5),
        (reply(b""), {}, "empty", 5),
        (reply(TABLE[:-9]), {"rows": 2}, "1 rows, not 2", 2),
        (reply(TABLE, cut=-2, length=False), {"rows": 2}, "gave no length", 5),
    ],
    ids=["cut", "chunks", "no length", "hash", "other file", "page", "empty", "at a row", "in the last row"],
)
def test_a_broken_download_is_never_used(server, tmp_path, response, checks, cause, tries):
    server.replies = [response]
    with pytest.raises(InputError, match=cause) as caught:
        download(server.url, tmp_path / "file", **checks)
    assert server.url in str(caught.value)
    assert f"in {tmp_path} as file" in str(caught.value)
    assert (list(walk(tmp_path)), len(server.requests)) == ([], tries)


def test_broken_zips_are_fetched_again(server, tmp_path, zipped):
    whole = zipped({"a.txt": "lesion" * 50})
    flipped = whole.replace(b"lesion", b"legion", 1)
    server.replies = [reply(whole, cut=-30, length=False), reply(flipped), reply(whole, length=False)]
    assert download(server.url, tmp_path / "a.zip").read_bytes() == whole


def test_not_found_is_not_retried(server, tmp_path):
    server.replies = [reply(b"no", status=404)]
    with pytest.raises(InputError, match="answered 404"):
        download(server.url, tmp_path / "file")
    assert len(server.requests) == 1


def test_a_file_that_fails_its_check_is_set_aside_once_the_right_one_is_there(server, tmp_path):
    target = tmp_path / "w.bin"
    target.write_bytes(b"mine")
    server.replies = [reply(b"", status=404), reply(BODY, length=False)]
    with pytest.raises(InputError, match=r"w\.bin is damaged, or not the published file.*404"):
        download(server.url, target, sha256_prefix=SHA)
    assert target.read_bytes() == b"mine"
    download(server.url, target, sha256_prefix=SHA).write_bytes(b"mine too")
    assert download(server.url, target, sha256_prefix=SHA).read_bytes() == BODY
    assert [path.read_bytes() for path in sorted(tmp_path.rglob("*set-aside*"))] == [b"mine", b"mine too"]


@pytest.mark.parametrize("by_hand", [False, True])
def test_damage_shows_even_with_no_published_checksum(server, tmp_path, by_hand):
    server.replies, target = [reply(BODY)], tmp_path / "w.bin"
    if by_hand:
        target.write_bytes(BODY)
    download(server.url, target).write_bytes(BODY[:-9] + bytes(9))
    for _ in range(2):
        assert download(server.url, target).read_bytes() == BODY
    assert len(server.requests) == 2 - by_hand


@pytest.mark.parametrize("by_hand", [False, True])
def test_a_zip_is_read_again_only_after_a_write(server, tmp_path, zipped, by_hand):
    whole, target = zipped({"a.txt": "lesion" * 50}), tmp_path / "a.zip"
    server.replies, md5 = [reply(whole)], hashlib.md5(whole).hexdigest()
    if by_hand:
        target.write_bytes(whole)
    with mock.patch.object(hashlib, "file_digest", wraps=hashlib.file_digest) as hashed:
        for _ in range(3):
            download(server.url, target, md5=md5)
    assert (hashed.call_count, len(server.requests)) == (1, 1 - by_hand)
    target.write_bytes(whole.replace(b"lesion", b"legion", 1))
    os.utime(target, (0, 0))
    assert download(server.url, target, md5=md5).read_bytes() == whole


def test_a_file_with_the_right_md5_is_kept(server, tmp_path):
    server.replies = [reply(BODY[1:]), reply(BODY)]
    assert download(server.url, tmp_path / "w.h5", md5=hashlib.md5(BODY).hexdigest()).read_bytes() == BODY


@pytest.mark.parametrize(
    ("name", "status", "cause"), [("nasnet_mobile", 200, "MD5 .* 1ed92395"), ("darknet19", 404, "404")]
)
def test_weights_that_do_not_arrive(server, tmp_path, monkeypatch, name, status, cause):
    monkeypatch.setenv("JAXLESION_CACHE", str(tmp_path))
    published = dataclasses.replace(find(name).weights, source=server.url)
    server.replies = [reply(BODY, status=status)]
    with pytest.raises(InputError, match=cause) as caught:
        weights.fetch(dataclasses.replace(find(name), weights=published))
    assert server.url in str(caught.value)
    assert f"in {tmp_path / 'weights'} as file" in str(caught.value)


def test_fetch_gives_a_readable_folder_and_shows_the_licence(
    server, monkeypatch, tmp_path, zipped, jpeg, capsys
):
    monkeypatch.setenv("JAXLESION_CACHE", str(tmp_path))
    monkeypatch.setitem(REMOTES, "ham10000", (Remote("t.csv", server.url, 2), Remote("i.zip", server.url)))
    server.replies = [reply(TABLE), reply(zipped({"a.jpg": jpeg(0), "b.jpg": jpeg(1)}))]
    folder = fetch("ham10000")
    assert "CC BY-NC 4.0" in capsys.readouterr().err
    assert list(read_catalog(folder).rows["label"]) == ["NV", "MEL"]
    assert (fetch("ham10000"), len(server.requests)) == (tmp_path / "datasets/ham10000", 2)


def test_only_training_sets_are_listed():
    assert not [remote for remotes in REMOTES.values() for remote in remotes if "test" in remote.url.lower()]
    with pytest.raises(InputError, match="ham10000, isic2018, isic2019"):
        fetch("mnist")


def test_fetch_holds_a_set_to_its_md5s(server, monkeypatch, tmp_path):
    monkeypatch.setenv("JAXLESION_CACHE", str(tmp_path))
    local = [dataclasses.replace(remote, url=server.url) for remote in REMOTES["ham10000"]]
    monkeypatch.setitem(REMOTES, "ham10000", local)
    server.replies = [reply(TABLE)]
    with pytest.raises(InputError, match=r"MD5 is not 8f85fb1a.*data\.dir"):
        fetch("ham10000")
    assert all(remote.md5 for remote in local)
