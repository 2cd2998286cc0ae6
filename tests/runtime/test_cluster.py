"""Joining, with a stand-in for `jax.distributed.initialize`: real detection asks metadata servers."""

import importlib.util
import types
from unittest import mock

import jax
import pytest
from jax._src import clusters

from jaxlesion.errors import InputError
from jaxlesion.runtime import cluster, mesh


@pytest.fixture
def join(monkeypatch):
    """Returns the mocks of `initialize`, and of the settings that were made."""
    initialize, update = mock.create_autospec(jax.distributed.initialize), mock.Mock()
    monkeypatch.setattr(jax.distributed, "initialize", initialize)
    monkeypatch.setattr(jax.config, "update", update)

    def join(name, *, installed=True, error=None):
        monkeypatch.setenv("JAXLESION_CLUSTER", name)
        initialize.side_effect = error
        with mock.patch.object(importlib.util, "find_spec", return_value=installed), cluster.joined():
            return initialize.call_args.kwargs, dict(call.args for call in update.call_args_list)

    jax.devices()
    return join


@pytest.mark.parametrize("name", [name for name in cluster._DETECTED if name != "auto"])
def test_each_name_selects_its_own_detector_in_jax(join, name):
    method = join(name)[0]["cluster_detection_method"]
    selected = [own.__name__.lower() for own in clusters.ClusterEnv._cluster_types if own.name == method]
    assert selected == [f"{name}cluster"]


def test_a_cluster_that_cannot_be_joined_is_a_message(join):
    with pytest.raises(InputError, match="pip install kubernetes"):
        join("k8s", installed=False)
    with pytest.raises(InputError, match=r"slurm found no cluster.*INDEX/COUNT"):
        join("slurm", error=ValueError("coordinator_address should be defined."))


@pytest.mark.parametrize(("backend", "cached"), [("cpu", False), ("gpu", False), ("tpu", True)])
def test_no_process_loads_a_program_that_the_others_wait_to_compile_with_it(
    join, monkeypatch, backend, cached
):
    monkeypatch.setattr(jax, "default_backend", lambda: backend)
    assert join("0/2@127.0.0.1:8476")[1].get("jax_enable_compilation_cache", True) == cached


def device(number, slice_index, platform, **place):
    kind = "TPU v4" if platform == "tpu" else "NVIDIA H100"
    return types.SimpleNamespace(
        id=number, slice_index=slice_index, platform=platform, device_kind=kind, **place
    )


def test_gpu_nodes_of_any_size_follow_one_another():
    devices = [device(number, node, "gpu") for number, node in [(4, 1), (1, 0), (3, 1), (0, 0), (2, 0)]]
    assert [own.id for own in mesh.arranged(devices)] == [0, 1, 2, 3, 4]


def test_tpu_slices_each_keep_the_order_that_jax_gives_one():
    corners = [(x, y, z) for z in (0, 1) for y in (0, 1) for x in (0, 1)]
    slices = [
        [device(8 * index + n, index, "tpu", coords=xyz, core_on_chip=0) for n, xyz in enumerate(corners)]
        for index in (0, 1)
    ]
    wanted = [own for each in slices for own in mesh.mesh_utils.create_device_mesh((8,), each)]
    assert list(mesh.arranged(slices[1] + slices[0])) == wanted
