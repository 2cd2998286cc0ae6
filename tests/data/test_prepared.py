import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from jaxlesion.data import builder
from jaxlesion.data.catalog import read_catalog
from jaxlesion.data.images import decode
from jaxlesion.data.prepared import prepare
from jaxlesion.errors import InputError

COUNT, SIZE = 40, 12


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    """An empty cache, several shards, and no network."""
    monkeypatch.setenv("JAXLESION_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(builder, "_SHARD_BYTES", 7 * SIZE * SIZE * 3)
    monkeypatch.setattr(socket, "getaddrinfo", lambda *_, **__: pytest.fail("used the network"))
    return tmp_path / "cache"


@pytest.fixture
def catalog_with(lay_out, jpeg):
    files = {f"{n:02}.jpg": jpeg(n) for n in range(COUNT)}
    table = "image,dx\n" + "".join(f"{name},nv\n" for name in files)
    return lambda changes=(): read_catalog(lay_out(files | {"t.csv": table} | dict(changes)))


def expected(catalog, size=SIZE):
    return np.stack([decode(file, size) for file in catalog.files])


def test_rows_are_the_decoded_images(catalog_with, cache, capsys):
    catalog = catalog_with()
    images, pixels = prepare(catalog, SIZE), expected(catalog)
    assert len(images) == COUNT
    assert len(list(cache.rglob("*.array_record-*"))) == 6
    batches = [*np.random.default_rng(0).integers(COUNT, size=(8, 25)), np.arange(0), slice(None)]
    with ThreadPoolExecutor(2) as pool:
        for rows, batch in zip(batches, pool.map(images.__getitem__, batches), strict=True):
            np.testing.assert_array_equal(batch, pixels[rows], strict=True)
    assert capsys.readouterr().out == ""
    assert "tensorflow" not in sys.modules


def test_cache_is_keyed_by_content_and_size(catalog_with, jpeg, monkeypatch):
    prepare(catalog_with(), SIZE)
    changed = catalog_with({"05.jpg": jpeg(99)})
    np.testing.assert_array_equal(prepare(changed, SIZE)[:], expected(changed))
    np.testing.assert_array_equal(prepare(changed, 8)[:], expected(changed, 8))
    monkeypatch.setattr(builder, "try_decode", lambda *_: pytest.fail("decoded again"))
    moved = catalog_with()
    np.testing.assert_array_equal(prepare(moved, SIZE)[:], expected(moved))


def test_an_interrupted_build_is_done_again(catalog_with, monkeypatch):
    def interrupt(file, size):
        if file.id == "35":
            raise KeyboardInterrupt
        return decode(file, size)

    catalog = catalog_with()
    with monkeypatch.context() as patch:
        patch.setattr(builder, "try_decode", interrupt)
        with pytest.raises(KeyboardInterrupt):
            prepare(catalog, SIZE)
    np.testing.assert_array_equal(prepare(catalog, SIZE)[:], expected(catalog))


def test_a_damaged_cache_is_built_again(catalog_with, cache):
    catalog = catalog_with()
    prepare(catalog, SIZE)
    next(cache.rglob("*.array_record-*")).write_bytes(b"cut")
    np.testing.assert_array_equal(prepare(catalog, SIZE)[:], expected(catalog))


def test_one_error_lists_the_unreadable_images(catalog_with, jpeg):
    catalog = catalog_with({"03.jpg": b"", "38.jpg": jpeg(38)[:-200]})
    for _ in range(2):
        with pytest.raises(InputError, match=r"(?s)^2 images cannot be used.*03\.jpg.*38\.jpg"):
            prepare(catalog, SIZE)


def test_a_cache_that_cannot_be_written(catalog_with, cache):
    cache.write_text("a file")
    with pytest.raises(InputError, match="JAXLESION_CACHE"):
        prepare(catalog_with(), SIZE)
