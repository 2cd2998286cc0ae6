"""The readers of Darknet's and Keras's files. `test_reference.py` checks what sound files compute."""

import shutil

import h5py
import numpy as np
import pytest

from jaxlesion.backbones import weights
from jaxlesion.backbones.catalog import find
from jaxlesion.backbones.importers.darknetfile import read_darknet19
from jaxlesion.backbones.importers.kerasfile import read_nasnet_mobile
from jaxlesion.errors import InputError
from tests.backbones.seeded_files import FOLDER, WRITERS, nasnet_layers, write_darknet19, write_keras


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    folder = tmp_path_factory.mktemp("weights")
    for name, write in WRITERS.items():
        write(folder / name)
    shutil.copy(FOLDER / "zip.pth", folder / "pytorch")
    return folder


def assert_same_tensors(found, wanted):
    assert found.keys() == wanted.keys()
    assert [key for key in wanted if not np.array_equal(found[key], wanted[key])] == []


def test_darknet_counts_images_in_four_bytes_before_version_two(files, tmp_path):
    write_darknet19(tmp_path / "old", minor=1)
    assert_same_tensors(read_darknet19(tmp_path / "old"), read_darknet19(files / "darknet19"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content[:-1], "cut short.* 83,427,123 bytes, not 83,427,124"),
        (lambda content: content[:14], "cut short"),
        (lambda content: content + bytes(4), "too long"),
        (lambda content: b"", "Darknet's header"),
        (lambda content: content[:-4] + np.float32("inf").tobytes(), "not finite: head.weight"),
    ],
)
def test_a_damaged_darknet_file(files, tmp_path, change, message):
    (tmp_path / "damaged").write_bytes(change((files / "darknet19").read_bytes()))
    with pytest.raises(InputError, match=message):
        weights.read(find("darknet19"), tmp_path / "damaged")


def test_keras_layers_with_todays_names_may_come_in_any_order(files, tmp_path):
    write_keras(tmp_path / "sorted", dict(sorted(nasnet_layers().items())))
    assert_same_tensors(read_nasnet_mobile(tmp_path / "sorted"), read_nasnet_mobile(files / "nasnet_mobile"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"predictions": {"kernel": np.zeros((1056, 9))}}, "389 layers .* has 388"),
        ({"stem_bn1": {}}, "387 layers"),
        ({"stem_conv1": {"kernel": np.zeros((3, 3, 3, 32)), "bias": np.zeros(32)}}, "stem_conv1 has tensors"),
        ({"stem_conv1": {"kernel": np.zeros((3, 3, 3, 96))}}, "another shape: stem_conv1"),
        ({"stem_conv1": {"kernel": np.full((3, 3, 3, 32), np.nan)}}, "not finite: stem_conv1"),
    ],
)
def test_a_keras_file_with_other_layers(tmp_path, change, message):
    write_keras(tmp_path / "other", nasnet_layers() | change)
    with pytest.raises(InputError, match=message):
        weights.read(find("nasnet_mobile"), tmp_path / "other")


def test_hdf5_that_is_cut_short_or_in_another_layout(files, tmp_path):
    (tmp_path / "cut").write_bytes((files / "nasnet_mobile").read_bytes()[:-9])
    h5py.File(tmp_path / "bare", "w").close()
    for file, message in {"cut": "truncated", "bare": "no layer_names"}.items():
        with pytest.raises(InputError, match=message):
            weights.read(find("nasnet_mobile"), tmp_path / file)


@pytest.mark.parametrize(
    ("name", "file", "cause"),
    [
        ("darknet19", "nasnet_mobile", "Darknet's header"),
        ("darknet19", "pytorch", "Darknet's header"),
        ("nasnet_mobile", "darknet19", "not an HDF5 file"),
        ("darknet53", "darknet19", "not written by torch.save"),
        ("darknet53", "nasnet_mobile", "not written by torch.save"),
        ("darknet53", "pytorch", "tensors missing"),
    ],
)
def test_another_networks_file(files, name, file, cause):
    with pytest.raises(InputError, match=f"{name} .*{cause}"):
        weights.read(find(name), files / file)
