"""Orbax checkpoints of a training state. Every host has the whole state, so process 0 alone stores it."""

import contextlib
import hashlib
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import jax
import numpy as np
import orbax.checkpoint as ocp

from jaxlesion.runtime.cluster import on_process_0
from jaxlesion.runtime.progress import say

_PROCESS_0 = ocp.options.MultiprocessingOptions(
    primary_host=0, active_processes={0}, barrier_sync_key_prefix="own"
)


def _sealed(leaves: list) -> dict[str, np.ndarray]:
    """Copies of the arrays, with their hash: Orbax notices a missing file, but not every changed byte."""
    arrays, digest = {str(number): np.array(leaf) for number, leaf in enumerate(leaves)}, hashlib.sha256()
    for array in arrays.values():
        digest.update(array.tobytes())
    return arrays | {"hash": np.frombuffer(digest.digest(), np.uint8)}


class Checkpoints:
    """Keeps the newest two. Saving goes on in the background, unless `saved` is to be told of each."""

    def __init__(self, folder: Path, saved: Callable[[], None] | None = None) -> None:
        self._folder, self._saved = folder.absolute(), saved
        self._manager: ocp.CheckpointManager | None = None

    def restore(self, state: Any) -> tuple[int, Any]:
        """The newest whole step and its state, as NumPy arrays; with none, 0 and `state` itself."""
        leaves, structure = jax.tree.flatten(state)
        step, stored = self._newest(leaves)
        return step, jax.tree.unflatten(structure, stored) if step else state

    @on_process_0
    def save(self, step: int, state: Any) -> None:
        with self._failures():
            if self._manager is None:
                self._folder.mkdir(parents=True, exist_ok=True)
                for unfinished in self._folder.glob(f"*{ocp.utils.TMP_DIR_SUFFIX}*"):
                    shutil.rmtree(unfinished)
                options = ocp.CheckpointManagerOptions(
                    max_to_keep=2, create=False, multiprocessing_options=_PROCESS_0
                )
                self._manager = ocp.CheckpointManager(self._folder, options=options)
            self._manager.save(step, args=ocp.args.StandardSave(_sealed(jax.tree.leaves(state))), force=True)
            if self._saved:
                self._manager.wait_until_finished()
                self._saved()

    def close(self) -> None:
        """Waits for the last save. It needs no other process, since one may have died."""
        if self._manager:
            with self._failures():
                self._manager.close()

    @on_process_0
    def _newest(self, leaves: list) -> tuple[int, list]:
        steps = [int(path.name) for path in self._folder.glob("*") if path.name.isdecimal()]
        for step in sorted(steps, reverse=True):
            path = self._folder / str(step)
            try:
                with ocp.StandardCheckpointer(multiprocessing_options=_PROCESS_0) as checkpointer:
                    stored = checkpointer.restore(path / "default", _sealed(leaves))
                arrays = [np.asarray(stored[str(number)]) for number in range(len(leaves))]
                if np.array_equal(_sealed(arrays)["hash"], stored["hash"]):
                    return step, arrays
            except Exception:  # Damage shows as an error of Orbax, TensorStore, JSON or the system.
                pass
            say(f"The checkpoint {path} is damaged. It is set aside, and the one before is used.")
            shutil.rmtree(aside := path.with_name(f"damaged-{step}"), ignore_errors=True)
            path.rename(aside)
        return 0, []

    @contextlib.contextmanager
    def _failures(self) -> Iterator[None]:
        try:
            yield
        except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError.
            cause = str(error).partition(" [source locations")[0][:300]
            raise OSError(
                f"A checkpoint could not be written in {self._folder} ({cause}). "
                "The earlier ones are kept: make room, and repeat the command."
            ) from error
