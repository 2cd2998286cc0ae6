import numpy as np
import pytest

from jaxlesion.runtime import programs

TRACES = []


def scaled(factor, arrays):
    TRACES.append(factor)
    return {"sum": factor * (arrays["a"] + arrays["b"])}


@pytest.fixture
def in_a_new_process(tmp_path, monkeypatch):
    monkeypatch.setenv("JAXLESION_CACHE", str(tmp_path))
    TRACES.clear()

    def call(factor, length=2):
        programs._program.cache_clear()
        ones = np.ones(length, np.float32)
        return programs.stored_jit(scaled, factor)({"a": ones, "b": ones})["sum"].tolist()

    return call


def test_a_program_is_traced_once_for_each_setting_and_shape(in_a_new_process):
    found = [in_a_new_process(*own) for own in ((3,), (3,), (4,), (3, 1), (4,))]
    assert found == [[6, 6], [6, 6], [8, 8], [6], [8, 8]]
    assert TRACES == [3, 4, 3]


def test_a_program_for_another_processor_is_not_loaded(in_a_new_process, monkeypatch):
    in_a_new_process(3)
    monkeypatch.setattr(programs, "cpu_flags", lambda: frozenset({"other"}))
    assert in_a_new_process(3) == [6, 6]
    assert TRACES == [3, 3]


def test_a_damaged_program_is_made_again(in_a_new_process, tmp_path):
    in_a_new_process(3)
    (path,) = (tmp_path / "programs").iterdir()
    path.write_bytes(path.read_bytes()[:-9])
    assert in_a_new_process(3) == [6, 6]
