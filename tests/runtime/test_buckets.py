"""Jobs that share a bucket, on an in-memory stand-in."""

from unittest import mock

import pytest
from fsspec.implementations.memory import MemoryFileSystem

from jaxlesion.errors import InputError
from jaxlesion.runtime import buckets

OLD, NEW, RECORD = (
    "members/fold1/a/checkpoints/4/state",
    "members/fold1/a/checkpoints/8/state",
    "workdir.json",
)


@pytest.fixture
def bucket():
    system = MemoryFileSystem()
    system.pipe({f"/run/{name}": b"first" for name in (OLD, NEW, RECORD)})
    yield system
    system.rm("/run", recursive=True)


def content(folder):
    return {p.relative_to(folder).as_posix(): p.read_bytes() for p in folder.rglob("[!.]*") if p.is_file()}


@pytest.mark.parametrize("pulled_before", [False, True])
def test_a_pull_survives_a_job_that_deletes_and_replaces_files(bucket, tmp_path, pulled_before):
    mirror, find = buckets.Mirror("memory://run", tmp_path), bucket.find
    if pulled_before:
        mirror.pull()
        bucket.pipe({f"/run/{name}": b"second" for name in (OLD, RECORD)})

    def listed_and_then_changed(*arguments, **options):
        found = find(*arguments, **options)
        bucket.rm_file(f"/run/{OLD}")
        bucket.pipe_file(f"/run/{RECORD}", b"the latest")
        return found

    with mock.patch.object(mirror._system, "find", listed_and_then_changed):
        mirror.pull()
    assert content(tmp_path) == {NEW: b"first", RECORD: b"the latest"}
    assert not (tmp_path / OLD).parent.exists()

    bucket.pipe_file(f"/run/{OLD}", b"written again")
    mirror.push()
    assert bucket.cat_file(f"/run/{OLD}") == b"written again", "another job's files are left alone"


@pytest.mark.parametrize("failures", [2, 99])
def test_a_file_that_is_replaced_while_it_is_read_is_never_taken_for_deleted(bucket, tmp_path, failures):
    """gcsfs reads one generation of a large object, which is not found once there is a newer one."""
    mirror, get_file, left = buckets.Mirror("memory://run", tmp_path), bucket.get_file, [None] * failures

    def pinned(path, local):
        if path.endswith(RECORD) and left:
            raise FileNotFoundError(left.pop())
        get_file(path, local)

    with mock.patch.object(mirror._system, "get_file", pinned):
        if failures == 2:
            mirror.pull()
            assert content(tmp_path)[RECORD] == b"first"
        else:
            with pytest.raises(InputError, match="cannot be used"):
                mirror.pull()


def test_a_lease_that_is_given_up_while_it_is_read_is_free(bucket, tmp_path, monkeypatch):
    mirror, cat_file = buckets.Mirror("memory://run", tmp_path), bucket.cat_file
    bucket.pipe_file("/run/.lock", b"another")

    def given_up(path):
        if cat_file(path) == b"another":
            bucket.rm_file(path)
        return cat_file(path)

    monkeypatch.setattr(buckets, "RENEWAL_SECONDS", 0.1)
    with mock.patch.object(mirror._system, "cat_file", given_up), mirror.leased([".lock"]):
        assert bucket.exists("/run/.lock")
