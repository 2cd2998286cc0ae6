"""The folder of one run. It knows which data and split it holds, and who is at work in it."""

import contextlib
import dataclasses
import hashlib
import json
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import filelock

from jaxlesion.errors import InputError, some
from jaxlesion.experiment.store.keys import Key, require_same
from jaxlesion.model.file import MODEL_FILE
from jaxlesion.runtime import buckets
from jaxlesion.runtime.cluster import is_process_0, on_process_0
from jaxlesion.runtime.files import (
    UNFINISHED,
    cache_dir,
    read_json,
    replacing,
    require_known_format,
    write_json,
)
from jaxlesion.runtime.outputs import CHECKSUMS, Outputs, digest
from jaxlesion.runtime.progress import say

if TYPE_CHECKING:
    from jaxlesion.runtime.checkpoints import Checkpoints

FORMAT = 2
WEIGHTS_FILE = "weights.safetensors"
SUBMISSION_FILE = "submission.csv"
_OURS = (
    *(
        "config.json",
        "splits.csv",
        "metrics.json",
        "cases.csv",
        "sweep.csv",
        SUBMISSION_FILE,
        "localization.csv",
        "report.html",
    ),
    *(MODEL_FILE, "earlier", "members", "predictions", "report", "scores", "tensorboard", CHECKSUMS),
)


@dataclasses.dataclass(frozen=True)
class Workdir:
    """With a `mirror`, `root` is process 0's local copy of a workdir in a bucket.

    With `force`, results that someone has changed are replaced too, after a copy is set aside.
    """

    root: Path
    mirror: buckets.Mirror | None = None
    force: bool = False

    def __str__(self) -> str:
        return self.mirror.url if self.mirror else str(self.root)

    @property
    def outputs(self) -> Outputs:
        return Outputs(self.force, self.root)

    def checkpoints(self, folder: Path) -> Checkpoints:
        # Orbax takes seconds to import, which a run with nothing left to train is spared.
        from jaxlesion.runtime.checkpoints import Checkpoints

        return Checkpoints(folder, self.keep if self.mirror else None)

    def keep(self) -> None:
        """Makes what has been written outlive this machine."""
        if self.mirror:
            self.mirror.push()

    @on_process_0
    def check(self, split: Key, *, shared: bool = False) -> None:
        """Raises if a run with this split may not go on here. With `shared`, other jobs may be at work."""
        if self.root.is_file():
            raise InputError(f"The workdir {self} is a file. Name a folder.")
        record = read_json(self.root / "workdir.json")
        if not (isinstance(record.get("format"), int) and isinstance(record.get("split"), dict)):
            if isinstance(record.get("format"), int):
                require_known_format(record["format"], FORMAT, self)
            if (self.root / "workdir.json").exists():
                raise InputError(
                    f"{self}/workdir.json is damaged, or is not jaxlesion's and would be overwritten. "
                    "Restore it, or use a new --workdir."
                )
            if theirs := [name for name in _OURS if (self.root / name).exists()]:
                raise InputError(
                    f"{self} is not a jaxlesion workdir, and its {some(theirs)} would be overwritten. "
                    "Use a new --workdir."
                )
            return
        require_known_format(record["format"], FORMAT, self)
        if shared or any(map(has_work, self.root.glob("members/*/*"))):
            require_same(record["split"], split, f"{self} holds a run")

    @contextlib.contextmanager
    def claimed(self, split: Key, folds: Sequence[int], *, whole: bool) -> Iterator[None]:
        """Holds these splits, and for a `whole` run everything. The system lifts a dead process's locks."""
        with contextlib.ExitStack() as held:
            self._claim(held, split, folds, whole)
            yield

    @on_process_0
    def _claim(self, held: contextlib.ExitStack, split: Key, folds: Sequence[int], whole: bool) -> None:
        names = {f".lock-fold{number}" for number in folds}
        if whole:
            names |= {".lock", *(path.name for path in self.root.glob(".lock-fold*"))}
        try:
            self.root.mkdir(parents=True, exist_ok=True)
            for name in sorted(names):
                held.enter_context(filelock.FileLock(self.root / name).acquire(timeout=0))
            if self.mirror:
                held.enter_context(self.mirror.leased(sorted(names)))
                self.mirror.pull()
                held.callback(self.keep)
            with filelock.FileLock(self.root / ".claiming"):
                self.check(split, shared=not whole)
                if read_json(self.root / "workdir.json").get("format") == 1:
                    self._from_format_1()
                write_json(self.root / "workdir.json", {"format": FORMAT, "split": split})
        except filelock.Timeout:
            raise InputError(f"Another run is using {self}. Wait for it, or use a new --workdir.") from None
        except OSError as error:
            raise InputError(
                f"The workdir {self} cannot be written ({error.strerror or error}). "
                "Mend that, or use another."
            ) from error
        if whole:
            # What a killed run was writing.
            for unfinished in self.root.rglob(f"{UNFINISHED}*"):
                unfinished.unlink()

    def set_aside(self, files: Sequence[Path]) -> None:
        """Copies results to `earlier/`, before others take their place."""
        names = {
            file.relative_to(self.root).as_posix(): digest(file) for file in sorted(files) if file.is_file()
        }
        folder = f"earlier/{hashlib.sha256(json.dumps(names).encode()).hexdigest()[:8]}"
        if wanted := [name for name in names if not (self.root / folder / name).exists()]:
            for name in wanted:
                with replacing(self.root / folder / name) as temporary:
                    shutil.copyfile(self.root / name, temporary)
            self.keep()
            say(f"The earlier results are kept in {self}/{folder}.")

    def _from_format_1(self) -> None:
        """Its results have no checksums, so any may hold someone's edits. They are copied first."""
        listed = read_json(self.root / "metrics.json").get("files", [])
        names = {*listed, "metrics.json", "config.json", "splits.csv", MODEL_FILE, SUBMISSION_FILE}
        files = [
            p for p in self.root.rglob("*") if p.relative_to(self.root).as_posix() in names and p.is_file()
        ]
        self.set_aside(files)
        for file in files:
            self.outputs.record(file, digest(file))


@contextlib.contextmanager
def opened(place: str, *, force: bool = False) -> Iterator[Workdir]:
    """The workdir in a folder, or at a `gs://` address. Nothing is written there yet."""
    if not buckets.is_remote(place):
        yield Workdir(Path(place).expanduser(), force=force)
        return
    cache_dir("buckets").mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(prefix="workdir-", dir=cache_dir("buckets")) as local:
        workdir = Workdir(Path(local), buckets.Mirror(place, Path(local)) if is_process_0() else None, force)
        on_process_0(lambda: workdir.mirror.pull() if workdir.mirror else None)()
        yield workdir


def has_work(member: Path) -> bool:
    """Whether a member's folder holds trained weights or a checkpoint."""
    return (member / WEIGHTS_FILE).exists() or any(p.name.isdecimal() for p in member.glob("checkpoints/*"))
