"""The pieces of work in each case. Each runs in a process of its own, one after another."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import jax

from jaxlesion.benchmarks.cases import lattice, training
from jaxlesion.benchmarks.machine import fresh
from jaxlesion.benchmarks.timing import Row

SIZES = (128, 224)
DEFAULT_MODEL = Path("runs/ham_quick")


@dataclasses.dataclass(frozen=True)
class Suite:
    """Each case is the method of its name. The fields are the command's flags."""

    networks: Sequence[str] | None
    sizes: Sequence[int] | None
    model: Path | None
    data: Path | None
    images: int
    compile: bool
    mealpy: Path | None
    peer_iterations: int
    rehearse: bool

    def lattice(self) -> Iterator[list[Row]]:
        for networks in self._networks(lattice):
            for size in self.sizes or (SIZES if networks in lattice.USUAL else SIZES[-1:]):
                yield fresh(functools.partial(lattice.run, networks, size, compile=self.compile))

    def training(self) -> Iterator[list[Row]]:
        for name in self._networks(training):
            for size in self.sizes or [0]:
                yield fresh(functools.partial(training.run, name, size, self.images, compile=self.compile))

    def adaptive(self) -> Iterator[list[Row]]:
        yield fresh(self._adaptive)

    def localization(self) -> Iterator[list[Row]]:
        for size in [0] if self.model else self.sizes or SIZES:
            yield fresh(functools.partial(self._localization, size))

    def selection(self) -> Iterator[list[Row]]:
        from jaxlesion.benchmarks.cases import selection

        yield selection.run(self._features(), mealpy=self.mealpy, peer_iterations=self.peer_iterations)

    def subsets(self) -> Iterator[list[Row]]:
        from jaxlesion.benchmarks.cases.selection_quality import quality

        yield [{"case": "subsets", **quality(self._features())}]

    def preparation(self) -> Iterator[list[Row]]:
        from jaxlesion.benchmarks.cases import preparation

        for folder in dict.fromkeys([None, self.data]):
            yield fresh(functools.partial(preparation.run, folder, max(self.sizes or SIZES), self.images))

    def startup(self) -> Iterator[list[Row]]:
        from jaxlesion.benchmarks.cases import startup

        yield startup.run(self.data)

    def prediction(self) -> Iterator[list[Row]]:
        from jaxlesion.benchmarks.cases import prediction

        yield prediction.command(self._run())
        yield fresh(self._prediction)

    def commands(self) -> Iterator[list[Row]]:
        from jaxlesion.benchmarks.cases import commands

        yield list(commands.run(self._run()))

    def recovery(self) -> Iterator[list[Row]]:
        from jaxlesion.benchmarks.cases import recovery

        yield [recovery.run()]

    def size(self) -> Iterator[list[Row]]:
        from jaxlesion.benchmarks.cases import size

        assert self.data
        yield size.run(self.data)

    def scaling(self) -> Iterator[list[Row]]:
        from jaxlesion.benchmarks.cases import scaling

        for name in self.networks or scaling.USUAL:
            yield [fresh(functools.partial(scaling.run, name, max(self.sizes or SIZES)))]

    def coverage(self) -> Iterator[list[Row]]:
        from jaxlesion.benchmarks.cases import coverage

        for scenario in coverage.SCENARIOS:
            yield [coverage.run(scenario)]

    def gpu(self) -> Iterator[list[Row]]:
        """With nothing frozen, as an accelerator trains. A rehearsal is the same on tiny inputs."""
        size, images, batch, platform = (64, 16, 8, "cpu") if self.rehearse else (224, 4096, 64, "cuda")
        settings: dict[str, Any] = {"compile": self.compile, "precision": "bfloat16"}
        works: list[Callable[[], list[Row]]] = [
            functools.partial(lattice.run, name, size, **settings)
            if "+" in name
            else functools.partial(
                training.run, name, size, images, batch_size=batch, frozen_stages=0, **settings
            )
            for name in self.networks or (*lattice.USUAL, *training.USUAL)
        ]
        for work in works:
            rows = fresh(work, platform)
            yield [
                row
                | {"case": "rehearsal" if self.rehearse else "gpu", "work": f"{row['case']}: {row['work']}"}
                for row in rows
            ]

    def _networks(self, case: Any) -> Sequence[str]:
        return case.ALL if self.networks == ["all"] else self.networks or case.USUAL

    def _run(self) -> Any:
        from jaxlesion.benchmarks.inputs.stored import open_run

        return open_run(self.model or DEFAULT_MODEL, self.data)

    def _adaptive(self) -> list[Row]:
        from jaxlesion.benchmarks.cases import adaptive

        return adaptive.run(self._run(), self.images, compile=self.compile)

    def _prediction(self) -> list[Row]:
        from jaxlesion.benchmarks.cases import prediction

        return prediction.beside_baselines(self._run(), self.images)

    def _localization(self, size: int) -> list[Row]:
        from jaxlesion.benchmarks.cases import localization
        from jaxlesion.benchmarks.inputs import drawn, stored

        inputs = stored.localizer(self._run(), self.images) if self.model else drawn.drawn(size, self.images)
        return localization.run(*inputs)

    def _features(self) -> dict | None:
        from jaxlesion.benchmarks.inputs.stored import fused_parts

        return fused_parts(self._run()) if self.model else None


def has_gpu() -> bool:
    return jax.default_backend() == "gpu"
