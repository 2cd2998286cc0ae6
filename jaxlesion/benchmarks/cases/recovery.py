"""A run that is killed again and again, beside one that is never stopped."""

import collections
import random
import re
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from jaxlesion.benchmarks.children import Watched, watch
from jaxlesion.benchmarks.timing import Row

KILLS = 20
_SETTINGS = ("data.generated_lesions=700", "train.checkpoint_steps=7", "localize.steps=600", "localize.crop")
_WATCHED = ("cache/*/*", "run/*.*", "run/scores/**/*.npz", "run/members/*/*/*.*", "run/members/*/*/*/[0-9]*")
# The stage that is under way once a file like this has appeared.
_STAGES = {
    r"^cache": "preparation",
    r"located-(boxes|validation)|members": "training",
    r"(workdir|config)\.json|splits|localizer": "localization",
    r"search|softmax|fusion|classifier": "selection",
    r"scores": "scoring",
    r"": "the report",
}


def _files(folder: Path) -> set[str]:
    try:
        names = {path.relative_to(folder).as_posix() for pattern in _WATCHED for path in folder.glob(pattern)}
    except FileNotFoundError:  # The run removed a folder meanwhile.
        return set()
    return {name for name in names if not re.search(r"/\.|tmp|programs/", name)}


def run(seed: int = 0) -> Row:
    """The demo, on crops. Moments are spread over the files that appear in the run that is not stopped."""
    chance = random.Random(seed)
    with tempfile.TemporaryDirectory() as name:
        whole, cut = Path(name, "whole"), Path(name, "cut")

        def attempt(folder: Path, kill: Callable[[], bool]) -> Watched:
            flags = ["--config=demo", f"--workdir={folder / 'run'}", *(f"--config.{s}" for s in _SETTINGS)]
            caches = {"JAXLESION_CACHE": folder / "cache", "JAX_COMPILATION_CACHE_DIR": Path(name, "xla")}
            return watch(flags, caches, kill)

        seen: dict[str, None] = {}
        reference = attempt(whole, lambda: bool(seen.update(dict.fromkeys(sorted(_files(whole))))))
        marks = [mark for mark in seen if mark != "run/metrics.json"]
        stages = [next(stage for pattern, stage in _STAGES.items() if re.search(pattern, m)) for m in marks]
        each = [[n for n, own in enumerate(stages) if own == stage] for stage in _STAGES.values()]
        # Stages take turns to give up one of their marks, so that a short one is hit as often as a long one.
        turns = [(turn, n) for own in each for turn, n in enumerate(chance.sample(own, len(own)))]
        kills, seconds = collections.Counter[str](), 0.0
        for target in sorted(n for _, n in sorted(turns)[:KILLS]):
            watched = attempt(
                cut, _soon_after(cut, set(marks[target:]) - _files(cut), chance.uniform(0, 0.5))
            )
            reached = max(map(marks.index, _files(cut) & set(marks)))
            kills[stages[reached]] += watched.killed
            seconds += watched.seconds
        seconds += attempt(cut, lambda: False).seconds
        results = [p.relative_to(whole) for p in whole.glob("run/predictions/*")]
        results += [Path("run", own) for own in ("splits.csv", "cases.csv", "model.safetensors")]
        differing = [p.name for p in results if (whole / p).read_bytes() != (cut / p).read_bytes()]
    return {
        "case": "recovery",
        "seconds": seconds,
        "unstopped_seconds": reference.seconds,
        "kills": kills.total(),
        "stages": dict(kills),
        "compared": len(results),
        "differing": differing,
        "same": not differing,
    }


def _soon_after(folder: Path, marks: set[str], delay: float) -> Callable[[], bool]:
    appeared: list[float] = []

    def due() -> bool:
        if not appeared and marks & _files(folder):
            appeared.append(time.perf_counter())
        return bool(appeared) and time.perf_counter() > appeared[0] + delay

    return due
