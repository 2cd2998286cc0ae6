"""The one rule for every command's results: replace only what we wrote and no one has changed since."""

import contextlib
import dataclasses
import hashlib
import os
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path

from jaxlesion.errors import InputError, some
from jaxlesion.runtime.files import cache_dir, replacing

CHECKSUMS = "checksums"
_SUFFIX = ".sha256"


def digest(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


@dataclasses.dataclass(frozen=True)
class Outputs:
    """Writes files, and records their checksums.

    A `workdir` holds the records of its own files, so that it can move. Those of other files are in the
    cache, which leaves the user's folders clean. With `force`, anything is replaced.
    """

    force: bool = False
    workdir: Path | None = None

    def obstacle(self, path: Path) -> str:
        """Why the file may not be replaced, or "" if nothing would be lost."""
        if path.is_symlink():
            return "is a symbolic link"
        if not path.exists():
            return ""
        if not path.is_file():
            return "is not a file"
        # The mode says what the user meant, even to a superuser who could write anyway.
        if not (path.stat().st_mode & 0o200 and os.access(path, os.W_OK)):
            return "is read-only"
        recorded = self.recorded(path)
        if not path.stat().st_size or (recorded and digest(path) in recorded):
            return ""
        return (
            "has been changed since jaxlesion wrote it"
            if recorded
            else "is not on record as written by jaxlesion"
        )

    def check(self, paths: Iterable[Path]) -> None:
        """Raises unless all may be replaced."""
        paths = list(paths)
        if others := [path for path in paths if path.exists() and not path.is_file()]:
            raise InputError(f"{others[0]} is not a file, so it cannot be replaced. Write elsewhere.")
        found = {} if self.force else {path: why for path in paths if (why := self.obstacle(path))}
        if found:
            (first, why), *rest = found.items()
            more = f", and also {some(path.name for path, _ in rest)}" if rest else ""
            elsewhere = "use a new --workdir" if self.workdir else "name another --output"
            raise InputError(
                f"{first} {why}. This command would overwrite it{more}. "
                f"Move it away, {elsewhere}, or give --force."
            )

    @contextlib.contextmanager
    def writing(self) -> Iterator[Callable[[Path], Path]]:
        """Yields a function that gives each file a temporary path. If the block succeeds, all move in."""
        staged: dict[Path, Path] = {}
        with contextlib.ExitStack() as files:

            def stage(path: Path) -> Path:
                staged[path] = files.enter_context(replacing(path.resolve() if path.is_symlink() else path))
                return staged[path]

            yield stage
            self.check(staged)
            for path, temporary in staged.items():
                self.record(path, digest(temporary))
                os.utime(
                    temporary
                )  # A bucket gets files in the order of their times, and the record goes first.

    def record(self, path: Path, checksum: str) -> None:
        """The checksum of the file that is there now is kept too, in case the new one never arrives."""
        recorded = self.recorded(path)
        if recorded[:1] == [checksum]:
            return
        present = digest(path) if recorded and path.is_file() else ""
        # Without a usable cache, a later command only has to ask for --force.
        with contextlib.suppress(*(() if self.workdir else (OSError,))), replacing(self._record(path)) as new:
            new.write_text("".join(f"{own}\n" for own in (checksum, *{present}.intersection(recorded))))

    def recorded(self, path: Path) -> list[str]:
        """The checksums of what we last wrote there, the newest first."""
        try:
            return self._record(path).read_text(errors="replace").split()
        except OSError:
            return []

    def files(self) -> list[Path]:
        """Those that we wrote in the workdir and that are still there."""
        assert self.workdir
        folder = self.workdir / CHECKSUMS
        names = sorted(record.relative_to(folder).with_suffix("") for record in folder.rglob(f"*{_SUFFIX}"))
        return [self.workdir / name for name in names if os.path.lexists(self.workdir / name)]

    def remove(self, path: Path) -> None:
        self.check([path])
        path.unlink(missing_ok=True)
        self._record(path).unlink(missing_ok=True)

    def _record(self, path: Path) -> Path:
        if self.workdir:
            return self.workdir / CHECKSUMS / f"{path.relative_to(self.workdir)}{_SUFFIX}"
        return cache_dir(CHECKSUMS) / hashlib.sha256(os.fsencode(path.resolve())).hexdigest()[:32]
