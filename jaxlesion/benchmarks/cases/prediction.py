"""From JPEG files to probabilities: `predict` beside the baselines, and the whole command on its own."""

import functools
import io
import statistics
import tempfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from scipy import special

from jaxlesion.benchmarks.baselines import installed
from jaxlesion.benchmarks.children import Watched, watch
from jaxlesion.benchmarks.inputs.stored import sample
from jaxlesion.benchmarks.timing import OURS, Row, race, row, rows, timed
from jaxlesion.data.images import ImageFile
from jaxlesion.data.parallel import map_threads
from jaxlesion.experiment.subset import Subset
from jaxlesion.kernels.products import cpu_has_bfloat16
from jaxlesion.model.model import Model
from jaxlesion.model.prediction import Prediction
from jaxlesion.shifting.ensemble import pool

_SINGLES, _FOLDERS = 7, (200, 2000)
# Several short rounds, since a machine's speed drifts more within a long one than the contenders differ.
_TIMED, _ROUNDS, _BUDGET = 128, 3, 240
_EARLY = "early stopping"


def _decoded(file: ImageFile, sizes: set[int]) -> dict[int, np.ndarray]:
    with Image.open(io.BytesIO(file.read())) as image:
        image.draft("RGB", (3 * max(sizes),) * 2)
        return {
            size: np.asarray(image.resize((size, size), Image.Resampling.BICUBIC, None, 3)) for size in sizes
        }


def _theirs(model: Model, engines: Sequence[Any], files: Sequence[ImageFile]) -> np.ndarray:
    sizes = [member.size for member in model.members.values()]
    images = map_threads(functools.partial(_decoded, sizes=set(sizes)), files)
    scores = [
        special.softmax(engine.views([own[size] for own in images], share), -1)
        for engine, size, share in zip(engines, sizes, model.ensemble.shares(), strict=True)
    ]
    return model.posterior.probabilities(pool(scores, model.ensemble.pooling))


def _agreement(early: Prediction, whole: Prediction, labels: np.ndarray) -> Row:
    """Of both decisions at once: over all images, and in the true class where it is lowest."""
    same = np.equal(early.labels, whole.labels) & np.equal(early.balanced_labels, whole.balanced_labels)
    return {
        "approximate": True,
        "images": len(same),
        "agreement": same.mean(),
        "least_class_agreement": min(same[labels == k].mean() for k in np.unique(labels)),
        "mean_shifts": early.shifts.mean(),
    }


def beside_baselines(test: Subset, count: int) -> list[Row]:
    """Warm, in one process. Ours also looks for OOD and training images. The baselines score every view."""
    if installed.missing() or test.model.crop_detail or "tiny" in test.model.networks.values():
        return []
    from jaxlesion.benchmarks.baselines.inference import fastest

    chosen, model = sample(test, count), test.model.using("all")
    files, weights = [test.fold.catalog.files[number] for number in chosen], model.folds[0].weights
    sides = {OURS: model, _EARLY: model.using("adaptive")}
    cold, _ = timed(lambda: model.predict(files[:1]))
    whole, early = (own.predict(files) for own in sides.values())
    engines = [
        fastest(member.network, weights.members[name], member.size, precision=None)
        for name, member in model.members.items()
    ]
    files = files[:_TIMED]
    contenders = {name: functools.partial(own.predict, files) for name, own in sides.items()} | {
        peer: functools.partial(_theirs, model, [own[peer] for own in engines], files) for peer in engines[0]
    }
    seconds, results = race("prediction", contenders, _ROUNDS, _BUDGET, always=True)
    results[OURS], early_seconds = results[OURS].probabilities, seconds.pop(_EARLY)
    work = f"{len(files):,} files, {len(model.ensemble.offsets)} views each"
    tolerance = 0.1 if cpu_has_bfloat16() else 1e-3
    figures = _agreement(early, whole, test.fold.catalog.labels[chosen])
    return [
        *rows("prediction", work, seconds, results, tolerance, cold_seconds=cold),
        *rows(
            "prediction", f"{work}, {_EARLY}", seconds | {OURS: early_seconds}, results, tolerance, **figures
        ),
    ]


def command(test: Subset) -> list[Row]:
    """On a seeded sample of the run's test images. A cold call has traced and compiled nothing."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)

        def predict(numbers: list[int]) -> Watched:
            folder = Path(tempfile.mkdtemp(dir=scratch))
            for number in numbers:
                file = test.fold.catalog.files[number]
                (folder / f"{number}{file.suffix}").write_bytes(file.read())
            flags = [f"--model={test.store.workdir.root}", f"--output={scratch / 'out.csv'}"]
            return watch(["predict", folder, *flags], {"JAXLESION_CACHE": scratch / "cache"})

        def line(work: str, seconds: float, **figures: float) -> Row:
            return row("prediction", f"the command, {work}", seconds, None, None, **figures)

        numbers = sample(test, max(_FOLDERS)).tolist()
        cold, *warm = (predict([number]) for number in (numbers[0], *numbers[:_SINGLES]))
        seconds, peak = [own.seconds for own in warm], max(own.megabytes for own in warm)
        figures = {"cold_seconds": cold.seconds, "slowest_seconds": max(seconds), "peak_megabytes": peak}
        found = [line("one image", statistics.median(seconds), **figures)]
        for count in sorted({min(count, len(numbers)) for count in _FOLDERS}):
            own = predict(numbers[:count])
            found.append(line(f"{count:,} images", own.seconds, peak_megabytes=own.megabytes))
        return found
