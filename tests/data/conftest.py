import io
import json
import zipfile

import numpy as np
import pytest
from PIL import Image

from jaxlesion.commands.inspect import inspect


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


@pytest.fixture
def with_images(lay_out, jpeg):
    """A new folder of `tables`, and a different picture under each of the `names`."""
    return lambda names, tables=None: lay_out(
        {name: jpeg(n) for n, name in enumerate(names)} | (tables or {})
    )


@pytest.fixture
def inspected(capsys):
    """What `inspect --json` prints. Settings are as `data__classes="a,b"`."""

    def run(folder, **settings):
        capsys.readouterr()
        inspect(folder, as_json=True, overrides={k.replace("__", "."): v for k, v in settings.items()})
        return json.loads(capsys.readouterr().out)

    return run
