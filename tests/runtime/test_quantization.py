import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from jaxlesion.runtime.quantization import rounded
from jaxlesion.runtime.tensors import fingerprint, load_tree, save_tree

KERNELS = arrays.arrays(np.float32, (3, 3, 1, 4), elements=st.floats(-(2.0**20), 2.0**20, width=32))


@given(KERNELS)
def test_rounding_moves_a_weight_by_half_a_level_at_most_and_only_once(kernel):
    once = rounded(kernel)
    assert (np.abs(once - kernel) <= np.abs(kernel).max((0, 1, 2)) / 253 + 2e-38).all()
    assert rounded(once).tobytes() == once.tobytes()


@pytest.mark.parametrize(("change", "share"), [(rounded, 0.27), (dict, 1.01)])
def test_a_packed_file_gives_back_every_bit(change, share, tmp_path):
    random = np.random.RandomState(0)
    shapes = {"conv": (3, 3, 64, 64), "bias": (64,), "token": (1, 1, 64)}
    tree = {name: random.randn(*shape).astype(np.float32) for name, shape in shapes.items()}
    tree["conv"][..., 0] = 0
    tree = {"layer": change(tree), "odd": np.full((9, 2), np.nan, np.float32)}
    save_tree(tmp_path / "packed", tree, pack=True)
    assert fingerprint(load_tree(tmp_path / "packed")[0]) == fingerprint(tree)
    assert (tmp_path / "packed").stat().st_size < share * tree["layer"]["conv"].nbytes + 1000
