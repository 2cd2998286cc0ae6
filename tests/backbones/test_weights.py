import contextlib
import hashlib
import http.server
import os
import pickle
import subprocess
import sys
import threading

import huggingface_hub
import numpy as np
import pytest
import safetensors.numpy

from jaxlesion.backbones import weights
from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.importers.published import from_published
from jaxlesion.backbones.importers.torchfile import read_state_dict
from jaxlesion.errors import InputError
from tests.backbones.make_reference import seeded_state_dict
from tests.backbones.seeded_files import FOLDER


@pytest.fixture(scope="module")
def tensors():
    return seeded_state_dict("mobilenet_v2")


@pytest.mark.parametrize("file", ["zip.pth", "stream.pth"])
def test_reads_what_pytorch_wrote(file):
    state, grid = read_state_dict(FOLDER / file), np.arange(12).reshape(3, 4)
    np.testing.assert_array_equal(state["grid"], grid)
    np.testing.assert_array_equal(state["view"], grid.T[1:])
    np.testing.assert_array_equal(state["half"], grid)
    assert state["running_var"].tolist() == [1, 1]
    assert state["num_batches_tracked"] == 0


def test_a_pickle_of_anything_but_tensors_is_refused(tmp_path):
    (tmp_path / "other.pth").write_bytes(pickle.dumps(range(3)))
    with pytest.raises(InputError, match=r"builtins\.range"):
        weights.read(find("googlenet"), tmp_path / "other.pth")


@pytest.mark.parametrize("file", ["zip.pth", "stream.pth"])
def test_a_file_cut_short_is_refused(file, tmp_path):
    (tmp_path / file).write_bytes((FOLDER / file).read_bytes()[:-9])
    with pytest.raises(InputError, match="cannot be read"):
        weights.read(find("googlenet"), tmp_path / file)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"bn1.bias": None}, "missing: bn1.bias"),
        ({"extra.weight": np.zeros(1)}, "unused: extra.weight"),
        ({"bn1.bias": np.zeros(3)}, "another shape: bn1.bias"),
        ({"bn1.bias": np.full(32, np.nan)}, "not finite: bn1.bias"),
    ],
)
def test_import_is_strict(tensors, change, message):
    with pytest.raises(InputError, match=message):
        from_published(find("mobilenet_v2"), {k: v for k, v in (tensors | change).items() if v is not None})


def test_unreachable_weights_name_the_address_and_the_place_that_then_works(tensors, tmp_path, monkeypatch):
    def offline(*_):
        raise OSError("no route")

    monkeypatch.setenv("JAXLESION_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    place = tmp_path / "weights" / "mobilenet_v2.safetensors"
    with pytest.raises(InputError, match=r"timm/mobilenetv2_100\.ra_in1k/resolve") as error:
        weights.fetch(find("mobilenet_v2"))
    assert str(place) in str(error.value)
    place.parent.mkdir()
    safetensors.numpy.save_file(tensors, place)
    assert weights.fetch(find("mobilenet_v2")) == place
    place.write_bytes(place.read_bytes()[:-64] + bytes(64))
    with pytest.raises(InputError, match=r"safetensors is damaged.*delete .*sha256"):
        weights.fetch(find("mobilenet_v2"))


@pytest.mark.parametrize("arrives", [b"sound", b"other"])
def test_a_damaged_file_in_the_hubs_cache_is_fetched_again(tmp_path, monkeypatch, arrives):
    blob, link = tmp_path / hashlib.sha256(b"sound").hexdigest(), tmp_path / "model.safetensors"
    blob.write_bytes(b"s\0und")
    link.symlink_to(blob)

    def fetch_again(*_, force_download):
        blob.write_bytes(arrives)
        return link

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_: str(link))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", fetch_again)
    with contextlib.nullcontext() if arrives == b"sound" else pytest.raises(InputError, match="SHA-256"):
        assert weights.fetch(find("resnet18")).read_bytes() == b"sound"


def test_a_download_works_where_the_hubs_timeout_is_set_to_years(tmp_path):
    class Hub(http.server.BaseHTTPRequestHandler):
        def do_HEAD(self):
            self.send_response(200)
            for header in {"X-Repo-Commit": "0" * 40, "ETag": '"a"', "Content-Length": "5"}.items():
                self.send_header(*header)
            self.end_headers()

        def do_GET(self):
            self.do_HEAD()
            self.wfile.write(b"sound")

    with http.server.HTTPServer(("127.0.0.1", 0), Hub) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        # The hub's client reads these as it is imported.
        settings = {
            **dict(HF_ENDPOINT=f"http://127.0.0.1:{server.server_port}", HF_HOME=str(tmp_path)),
            **dict(HF_HUB_ETAG_TIMEOUT="1500000000", HF_HUB_DISABLE_TELEMETRY="1", no_proxy="*"),
        }
        program = "from jaxlesion.backbones import hub; print(hub.weights('a/b', 'a/b').read_text())"
        done = subprocess.run([sys.executable, "-c", program], env=os.environ | settings, capture_output=True)
        server.shutdown()
    assert done.stdout.strip() == b"sound", done.stderr


def test_weights_at_an_address_are_held_to_the_hash_in_their_name(tmp_path, monkeypatch):
    asked = {}
    monkeypatch.setenv("JAXLESION_CACHE", str(tmp_path))
    monkeypatch.setattr(weights, "download", lambda url, target, **checks: asked.update(checks) or target)
    assert weights.fetch(find("googlenet")) == tmp_path / "weights" / "googlenet-1378be20.pth"
    assert asked == {"sha256_prefix": "1378be20"}
