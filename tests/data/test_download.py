import dataclasses
import hashlib
import http.server
import threading

import pytest

from jaxlesion.data import download as module
from jaxlesion.data.catalog import read_catalog
from jaxlesion.data.download import download, fetch
from jaxlesion.data.remotes import REMOTES, Remote
from jaxlesion.errors import InputError
from jaxlesion.models import weights
from jaxlesion.models.zoo import PUBLISHED

BODY = bytes(range(256)) * 1024
SHA = hashlib.sha256(BODY).hexdigest()[:8]
TABLE = b"image_id,lesion_id,dx\na,L1,nv\nb,L2,mel\n"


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


@pytest.fixture
def server(monkeypatch):
    state = Server()

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            state.requests.append(self.headers)
            self.wfile.write(state.replies[min(len(state.requests), len(state.replies)) - 1])

    monkeypatch.setattr(module, "_WAITS", (0, 0))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as listener:
        state.url = f"http://127.0.0.1:{listener.server_port}/file"
        threading.Thread(target=listener.serve_forever, args=(0.005,), daemon=True).start()
        yield state
        listener.shutdown()


def test_retries_and_then_keeps_the_file(server, tmp_path):
    server.replies = [reply(b"busy", status=503), reply(BODY, cut=100_000), reply(BODY)]
    for _ in range(2):
        assert download(server.url, tmp_path / "new/w.bin").read_bytes() == BODY
    assert len(server.requests) == 3


@pytest.mark.parametrize("resumes", [True, False])
def test_goes_on_from_a_cut_if_the_server_can(server, tmp_path, resumes):
    rest = reply(BODY[65536:], status=206) if resumes else reply(BODY)
    server.replies = [reply(BODY, cut=65536, headers='ETag: "1"\r\n'), rest]
    assert download(server.url, tmp_path / "w.bin").read_bytes() == BODY
    assert (server.requests[1]["Range"], server.requests[1]["If-Range"]) == ("bytes=65536-", '"1"')


@pytest.mark.parametrize(
    ("response", "checks", "cause"),
    [
        (reply(BODY, cut=1000), {}, "connection broke"),
        (reply(b"5\r\nhello\r\n", length=False, headers="Transfer-Encoding: chunked\r\n"), {}, "broke"),
        (reply(BODY, cut=1000, length=False), {}, "gave no length"),
        (reply(BODY, cut=1000, length=False), {"sha256_prefix": SHA}, "SHA-256"),
        (reply(b"\n<!DOCTYPE html><p>Sign in"), {}, "web page"),
        (reply(b""), {}, "empty"),
        (reply(TABLE[:-9]), {"rows": 2}, "1 rows, not 2"),
        (reply(TABLE, cut=-2, length=False), {"rows": 2}, "gave no length"),
    ],
    ids=["cut", "chunks", "no length", "hash", "page", "empty", "at a row", "in the last row"],
)
def test_a_broken_download_leaves_nothing(server, tmp_path, response, checks, cause):
    server.replies = [response]
    with pytest.raises(InputError, match=cause) as caught:
        download(server.url, tmp_path / "file", **checks)
    assert server.url in str(caught.value)
    assert f"in {tmp_path} as file" in str(caught.value)
    assert (list(tmp_path.iterdir()), len(server.requests)) == ([], 3)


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


def test_a_damaged_file_is_replaced(server, tmp_path):
    (tmp_path / "w.bin").write_bytes(BODY[:9])
    server.replies = [reply(BODY, length=False)]
    assert download(server.url, tmp_path / "w.bin", sha256_prefix=SHA).read_bytes() == BODY


def test_a_file_with_the_right_md5_is_kept(server, tmp_path):
    server.replies = [reply(BODY[1:]), reply(BODY)]
    assert download(server.url, tmp_path / "w.h5", md5=hashlib.md5(BODY).hexdigest()).read_bytes() == BODY


@pytest.mark.parametrize(
    ("name", "status", "cause"), [("nasnet_mobile", 200, "MD5 .* 1ed92395"), ("darknet19", 404, "404")]
)
def test_weights_that_do_not_arrive(server, tmp_path, monkeypatch, name, status, cause):
    monkeypatch.setenv("JAXLESION_CACHE", str(tmp_path))
    monkeypatch.setitem(PUBLISHED, name, dataclasses.replace(PUBLISHED[name], source=server.url))
    server.replies = [reply(BODY, status=status)]
    with pytest.raises(InputError, match=cause) as caught:
        weights.fetch(name)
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
