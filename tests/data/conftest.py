import io
import zipfile

import numpy as np
import pytest
from PIL import Image


@pytest.fixture
def jpeg():
    """A small JPEG of noise, different for each seed."""

    def make(seed):
        pixels = np.random.default_rng(seed).integers(0, 256, (30, 40, 3), np.uint8)
        buffer = io.BytesIO()
        Image.fromarray(pixels).save(buffer, "JPEG")
        return buffer.getvalue()

    return make


@pytest.fixture
def zipped():
    """The bytes of a zip of {name: text or bytes}."""

    def make(files):
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return buffer.getvalue()

    return make


@pytest.fixture
def lay_out(tmp_path_factory):
    """A new folder of {name: text or bytes}."""

    def make(files):
        folder = tmp_path_factory.mktemp("folder")
        for name, content in files.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return folder

    return make
