import shutil
import socket
import sys
from concurrent.futures import ThreadPoolExecutor

import filelock
import fsspec
import numpy as np
import pytest
from tensorboardX.record_writer import RecordWriter

from jaxlesion.data.cache import builder
from jaxlesion.data.cache.prepared import prepare
from jaxlesion.data.images import decode
from jaxlesion.data.survey import read_catalog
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
    assert len(list(cache.rglob("*.tfrecord-*"))) == 6
    batches = [*np.random.default_rng(0).integers(COUNT, size=(8, 25)), np.arange(0), slice(None)]
    with ThreadPoolExecutor(2) as pool:
        for rows, batch in zip(batches, pool.map(images.__getitem__, batches), strict=True):
            np.testing.assert_array_equal(batch, pixels[rows], strict=True)
    assert capsys.readouterr().out == ""
    assert not {"tensorflow", "array_record"} & set(sys.modules)


def test_cache_is_keyed_by_content_and_size(catalog_with, jpeg, monkeypatch):
    prepare(catalog_with(), SIZE)
    changed = catalog_with({"05.jpg": jpeg(99)})
    np.testing.assert_array_equal(prepare(changed, SIZE)[:], expected(changed))
    np.testing.assert_array_equal(prepare(changed, 8)[:], expected(changed, 8))
    monkeypatch.setattr(builder, "try_decode", lambda *_: pytest.fail("decoded again"))
    moved = catalog_with()
    np.testing.assert_array_equal(prepare(moved, SIZE)[:], expected(moved))


def test_an_interrupted_build_is_done_again(catalog_with, cache, monkeypatch):
    def interrupt(file, size):
        if file.id == "35":
            raise KeyboardInterrupt
        return decode(file, size)

    catalog = catalog_with()
    with monkeypatch.context() as patch:
        patch.setattr(builder, "try_decode", interrupt)
        with pytest.raises(KeyboardInterrupt):
            prepare(catalog, SIZE)
    assert not list(cache.glob("prepared/*/*"))
    np.testing.assert_array_equal(prepare(catalog, SIZE)[:], expected(catalog))


def zero_the_middle(content):
    middle = len(content) // 2
    return content[:middle] + bytes(4) + content[middle + 4 :]


@pytest.mark.slow
@pytest.mark.parametrize("name", ["*.tfrecord-00002-*", "dataset_info.json", "features.json", "contents.txt"])
@pytest.mark.parametrize(
    "damage", [zero_the_middle, lambda content: b"\xff" * len(content), lambda _: b"cut", None]
)
def test_a_damaged_cache_is_built_again(catalog_with, cache, name, damage):
    catalog = catalog_with()
    prepare(catalog, SIZE)
    path = next(cache.rglob(name))
    sound = path.read_bytes()
    path.write_bytes(damage(sound)) if damage else path.unlink()
    np.testing.assert_array_equal(prepare(catalog, SIZE)[:], expected(catalog))
    assert path.read_bytes() == sound


def test_a_cache_that_is_lost_while_in_use_is_built_again_once(catalog_with, cache, capsys):
    catalog = catalog_with()
    readers = [prepare(catalog, SIZE) for _ in range(2)]
    shutil.rmtree(cache)
    with ThreadPoolExecutor(4) as pool:
        for pixels in pool.map(lambda images: images[:], 2 * readers):
            np.testing.assert_array_equal(pixels, expected(catalog))
    assert capsys.readouterr().err.count("damaged") == 1


def test_an_image_that_changed_since_is_not_stored_under_the_old_key(catalog_with, cache, jpeg):
    catalog = catalog_with()
    images = prepare(catalog, SIZE)
    shutil.rmtree(cache)
    catalog.files[3].path.write_bytes(jpeg(99))
    with pytest.raises(InputError, match=r"03\.jpg has changed"):
        images[:]


def test_a_damaged_bucket_is_mended(catalog_with, cache, monkeypatch):
    bucket, catalog = fsspec.filesystem("memory"), catalog_with()
    monkeypatch.setattr(bucket, "store", {})
    monkeypatch.setattr(fsspec, "url_to_fs", lambda url, **_: (bucket, url.removeprefix("gs:/")))
    prepare(catalog, SIZE, "gs://b")
    for name in ("00002-of", "dataset_info"):
        path = next(path for path in bucket.find("/b") if name in path)
        sound = bucket.cat_file(path)
        bucket.pipe_file(path, zero_the_middle(sound))
        shutil.rmtree(cache)
        np.testing.assert_array_equal(prepare(catalog, SIZE, "gs://b")[:], expected(catalog))
        assert bucket.cat_file(path) == sound
    monkeypatch.setattr(builder, "try_decode", lambda *_: pytest.fail("decoded again"))
    local = next(cache.rglob("*00002-of*"))
    local.write_bytes(zero_the_middle(local.read_bytes()))
    np.testing.assert_array_equal(prepare(catalog, SIZE, "gs://b")[:], expected(catalog))


def test_what_a_killed_build_left_is_removed(catalog_with, cache):
    catalog = catalog_with()
    prepare(catalog, 8)
    (whole,) = (path for path in (cache / "prepared").iterdir() if path.is_dir())
    killed, building, foreign = (
        whole.with_name(whole.name.replace("-8px", n)) for n in ("-5px", "-6px", "mine")
    )
    for folder in (killed, building, foreign):
        (folder / "incomplete").mkdir(parents=True)
    with filelock.FileLock(f"{building}.lock"):
        prepare(catalog, SIZE)
    assert [folder.exists() for folder in (killed, building, foreign, whole)] == [False, True, True, True]


def test_the_files_are_tfrecords_that_tfds_can_parse(catalog_with, cache):
    catalog = catalog_with()
    prepare(catalog, SIZE)
    shard = next(cache.rglob("*.tfrecord-00000-*"))
    content, oracle = shard.read_bytes(), cache / "oracle"
    example = content[12:][: int.from_bytes(content[:8], "little")]
    writer = RecordWriter(str(oracle))
    writer.write(example)
    writer.close()
    assert content.startswith(oracle.read_bytes())
    features = builder.tfds.builder_from_directory(shard.parent).info.features
    np.testing.assert_array_equal(features.deserialize_example_np(example)["pixels"], expected(catalog)[0])


def test_one_error_lists_the_unreadable_images(catalog_with, jpeg):
    catalog = catalog_with({"03.jpg": b"", "38.jpg": jpeg(38)[:-200]})
    for _ in range(2):
        with pytest.raises(InputError, match=r"(?s)^2 images cannot be used.*03\.jpg.*38\.jpg"):
            prepare(catalog, SIZE)


def test_a_cache_that_cannot_be_written(catalog_with, cache):
    cache.write_text("a file")
    with pytest.raises(InputError, match="JAXLESION_CACHE"):
        prepare(catalog_with(), SIZE)
