"""The other commands, each in a new process, on a few of a run's images and on all of them."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from jaxlesion.benchmarks.children import watch
from jaxlesion.benchmarks.timing import Row, row
from jaxlesion.experiment.subset import Subset
from jaxlesion.reporting.submission import write_csv, write_submission

_FEW = 200


def run(test: Subset) -> Iterator[Row]:
    """Cold for the few. For all images, only compiled programs are in the cache."""
    catalog, random = test.fold.catalog, np.random.RandomState(0)
    with tempfile.TemporaryDirectory() as name:
        for count in sorted({min(_FEW, len(catalog.files)), len(catalog.files)}):
            (folder := Path(name, str(count))).mkdir()
            rows, guesses = catalog.rows.iloc[:count], Path(name, f"{count}.csv")
            for file in catalog.files[:count]:
                (folder / f"{file.id}{file.suffix}").write_bytes(file.read())
            write_csv(folder / "labels.csv", rows[["image", "lesion", "label"]])
            classes = sorted(set(rows["label"]))
            write_submission(guesses, rows["image"], random.rand(count, len(classes)), classes, classes)
            commands = [["inspect", folder], ["score", folder / "labels.csv", guesses]]
            if test.model.localization:
                model = f"--model={test.store.workdir.root}"
                commands.append(["segment", folder, model, f"--output={folder}-masks"])
            for command in commands:
                own = watch(command, {"JAXLESION_CACHE": Path(name, "cache")})
                work = f"{command[0]}, {count:,} images"
                yield row("commands", work, own.seconds, None, None, peak_megabytes=own.megabytes)
