"""Time and memory for each image, on a data set and on ten times as much. No score of it means anything."""

import shutil
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image, ImageEnhance

from jaxlesion.benchmarks.children import watch
from jaxlesion.benchmarks.timing import Row
from jaxlesion.data.catalog import Catalog
from jaxlesion.data.images import opened, upright
from jaxlesion.data.parallel import map_images
from jaxlesion.data.survey import read_catalog

COPIES = 10
_SHAPE = (256, 192)
# The network is the smallest, so that it hides no cost that grows faster than the data.
_SETTINGS = (
    *("members=tiny", "train.weights=random", "train.epochs=1", "train.learning_rate=5e-3", "data.size=96"),
    *("whale.enabled", "whale.controls=False", "shifting.rho=6", "evaluate.final=shifting"),
)


def _vary(catalog: Catalog, folder: Path, copies: int) -> None:
    """Each image in several crops, turns and lights. Each copy of a lesion counts as another lesion."""
    for copy in range(copies):
        (folder / str(copy)).mkdir(parents=True)

    def write(row: int) -> None:
        with opened(catalog.files[row]) as picture:
            image = upright(picture)
        for copy in range(copies):
            random = np.random.default_rng([row, copy])
            size = np.array(image.size) * random.uniform(0.5, 1, 2)
            corner = random.uniform(0, 1, 2) * (image.size - size)
            varied = image.resize(_SHAPE, Image.Resampling.BILINEAR, (*corner, *(corner + size)))
            if turn := (None, Image.Transpose.FLIP_LEFT_RIGHT, Image.Transpose.ROTATE_180)[copy % 3]:
                varied = varied.transpose(turn)
            ImageEnhance.Brightness(varied).enhance(random.uniform(0.8, 1.2)).save(
                folder / f"{copy}/{copy}-{row}.jpg"
            )

    list(map_images(write, range(len(catalog.files)), f"Varying images {copies} times"))
    rows = catalog.rows[["lesion", "label"]]
    tables = [
        rows.assign(image=[f"{c}-{r}" for r in rows.index], lesion=f"{c}-" + rows["lesion"])
        for c in range(copies)
    ]
    pd.concat(tables).to_csv(folder / "labels.csv", index=False)


def _measure(folder: Path, images: int, scratch: Path) -> Row:
    workdir, start = Path(tempfile.mkdtemp(dir=scratch)), time.time()
    flags = [
        f"--config.{setting}" for setting in (*_SETTINGS, f"data.dir={folder}", "localize.enabled=False")
    ]
    watched = watch(
        [
            "--config=demo",
            "--config.shifting.table=False",
            "--config.sweep.enabled=False",
            "--config.whale.classifiers=False",
            "--config.whale.repeats=1",
            *flags,
            f"--workdir={workdir}",
        ],
        {"JAXLESION_CACHE": scratch / "cache"},
    )
    for kind in ("prepared", "duplicates"):
        shutil.rmtree(scratch / "cache" / kind)
    marks = [
        (workdir / name).stat().st_mtime for name in ("splits.csv", "members/fold0/tiny/weights.safetensors")
    ]
    spans = [*np.diff([start, *marks, start + watched.seconds]), watched.seconds]
    each = {
        name: 1000 * span / images
        for name, span in zip(("prepare", "train", "score", "whole"), spans, strict=True)
    }
    return {
        "case": "size",
        "images": images,
        "seconds": watched.seconds,
        **each,
        "megabytes": watched.megabytes,
    }


def run(data: Path) -> list[Row]:
    """The small set runs twice, and the first time only fills the caches of programs."""
    catalog, rows = read_catalog(data), []
    with tempfile.TemporaryDirectory() as name:
        for copies in (1, COPIES):
            _vary(catalog, folder := Path(name, f"data{copies}"), copies)
            for _ in range(2 if copies == 1 else 1):
                row = _measure(folder, copies * len(catalog.files), Path(name))
            rows.append(row)
    return rows
