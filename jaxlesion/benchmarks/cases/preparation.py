"""Decoding a data folder once, beside torchvision."""

import functools
import os
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np

from jaxlesion.benchmarks import machine
from jaxlesion.benchmarks.timing import OURS, Row, rows, timed
from jaxlesion.data import generated
from jaxlesion.data.cache.prepared import Images, prepare
from jaxlesion.data.images import ImageFile
from jaxlesion.data.survey import read_catalog
from jaxlesion.runtime.process import CORES

_DRAWN_SIZE, _COMPARED = 450, 64


def _torchvision(file: ImageFile, size: int) -> np.ndarray:
    import torch
    from torchvision import io
    from torchvision.transforms.v2 import InterpolationMode, functional

    torch.set_num_threads(1)
    image = io.decode_image(torch.frombuffer(bytearray(file.read()), dtype=torch.uint8), "RGB")
    return functional.resize(image, [size, size], InterpolationMode.BICUBIC).permute(1, 2, 0).numpy()


def run(folder: Path | None, size: int, lesions: int) -> list[Row]:
    """Without a folder, `lesions` are drawn. The difference is the mean over pixels, as a share of 255.

    Ours also reads the tables, hashes each file and stores the result. The baseline only decodes.
    The cold time includes importing tensorflow-datasets, and `cached_seconds` is what a later run pays.
    """
    with tempfile.TemporaryDirectory() as scratch:
        data = folder or generated.draw_dataset(
            Path(scratch, "data"), lesions=lesions, size=_DRAWN_SIZE, seed=0
        )

        def ours(cache: str) -> Images:
            os.environ["JAXLESION_CACHE"] = str(Path(scratch, cache))
            return prepare(read_catalog(data), size)

        (cold, _), (warm, _), (cached, images) = (timed(functools.partial(ours, c)) for c in ("a", "b", "b"))
        peak, files = machine.peak_megabytes(), read_catalog(data).files
        _torchvision(files[0], size)
        with ThreadPoolExecutor(CORES) as pool:
            peer, decoded = timed(lambda: list(pool.map(functools.partial(_torchvision, size=size), files)))
        return rows(
            "preparation",
            f"{len(files):,} {'' if folder else 'drawn '}images to {size} px",
            {OURS: warm, "torchvision": peer},
            {OURS: images[:_COMPARED], "torchvision": np.stack(decoded[:_COMPARED])},
            0.01,
            gap=lambda ours, theirs: float(np.abs(ours.astype(int) - theirs).mean() / 255),
            cold_seconds=cold,
            cached_seconds=cached,
            peak_megabytes=peak,
        )
