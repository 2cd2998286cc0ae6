"""Reads a PyTorch state dict without PyTorch, and without running code from the file.

Both of `torch.save`'s formats hold a pickle whose tensors point into numbered storages. Since PyTorch 1.6
the storages are entries of a zip file. Before, they follow the pickle, each after its length in elements.
"""

import collections
import io
import pickle
import zipfile
from pathlib import Path
from typing import IO, Any

import numpy as np
import safetensors.numpy

_MAGIC = 0x1950A86A20F9469CFC6C
_STORAGES = {"FloatStorage": "<f4", "HalfStorage": "<f2", "DoubleStorage": "<f8", "LongStorage": "<i8"}


class _WeightsOnly(pickle.Unpickler):
    """Builds each tensor as `((storage key, dtype), offset, shape, strides)`, and refuses other classes."""

    def __init__(self, file: IO[bytes]) -> None:
        super().__init__(file)
        self.dtypes: dict[str, np.dtype] = {}

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("collections", "OrderedDict"):
            return collections.OrderedDict
        if (module, name) == ("torch._utils", "_rebuild_tensor_v2"):
            return lambda *fields: fields[:4]
        if module == "torch" and name in _STORAGES:
            return _STORAGES[name]
        raise pickle.UnpicklingError(f"it holds a {module}.{name}, and only plain tensors are read")

    def persistent_load(self, identity: Any) -> str:
        _, dtype, key, *_ = identity
        self.dtypes[key] = np.dtype(dtype)
        return key


def _read_zip(path: Path) -> tuple[dict, dict[str, np.ndarray]]:
    with zipfile.ZipFile(path) as archive:
        root = archive.namelist()[0].split("/")[0]
        reader = _WeightsOnly(io.BytesIO(archive.read(f"{root}/data.pkl")))
        tensors = reader.load()
        return tensors, {
            k: np.frombuffer(archive.read(f"{root}/data/{k}"), t) for k, t in reader.dtypes.items()
        }


def _read_stream(path: Path) -> tuple[dict, dict[str, np.ndarray]]:
    file = io.BytesIO(path.read_bytes())
    if not file.getvalue().startswith(pickle.PROTO) or _WeightsOnly(file).load() != _MAGIC:
        raise pickle.UnpicklingError("it was not written by torch.save")
    for _header in ("protocol version", "system description"):
        _WeightsOnly(file).load()
    reader = _WeightsOnly(file)
    tensors, storages = reader.load(), {}
    for key in _WeightsOnly(file).load():
        length, dtype = int.from_bytes(file.read(8), "little"), reader.dtypes[key]
        storages[key] = np.frombuffer(file.read(length * dtype.itemsize), dtype, length)
    return tensors, storages


def read_state_dict(path: Path) -> dict[str, np.ndarray]:
    if path.suffix == ".safetensors":
        return safetensors.numpy.load_file(path)
    tensors, storages = _read_zip(path) if zipfile.is_zipfile(path) else _read_stream(path)
    arrays = {}
    for name, (key, offset, shape, strides) in tensors.items():
        storage = storages[key]
        # Unlike `as_strided`, the constructor checks that the view stays inside the storage.
        steps = [stride * storage.itemsize for stride in strides]
        arrays[name] = np.ndarray(shape, storage.dtype, storage, offset * storage.itemsize, steps)
    return arrays
