"""`predict` from the command line: one image, and folders of two sizes."""

import statistics
import tempfile
from pathlib import Path

from jaxlesion.benchmarks.children import Watched, watch
from jaxlesion.benchmarks.inputs.stored import sample
from jaxlesion.benchmarks.timing import Row, row
from jaxlesion.experiment.subset import Subset

_SINGLES, _FOLDERS = 7, (200, 2000)


def run(test: Subset) -> list[Row]:
    """On a seeded sample of the run's test images. A cold call has traced and compiled nothing."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)

        def predict(rows: list[int]) -> Watched:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            for number in rows:
                file = test.fold.catalog.files[number]
                (folder / f"{number}{file.suffix}").write_bytes(file.read())
            flags = [f"--model={test.store.workdir.root}", f"--output={scratch / 'out.csv'}"]
            return watch(["predict", folder, *flags], {"JAXLESION_CACHE": scratch / "cache"})

        rows = sample(test, max(_FOLDERS)).tolist()
        cold, *warm = (predict([number]) for number in (rows[0], *rows[:_SINGLES]))
        seconds = [own.seconds for own in warm]
        figures = {"cold_seconds": cold.seconds, "slowest_seconds": max(seconds)}
        peak = max(own.megabytes for own in warm)
        found = [
            row(
                "prediction",
                "one image",
                statistics.median(seconds),
                None,
                None,
                **figures,
                peak_megabytes=peak,
            )
        ]
        for count in sorted({min(count, len(rows)) for count in _FOLDERS}):
            own = predict(rows[:count])
            figures = {"images_a_second": count / own.seconds, "peak_megabytes": own.megabytes}
            found.append(row("prediction", f"{count:,} images", own.seconds, None, None, **figures))
        return found
