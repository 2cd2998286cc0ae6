"""Arrays that a stage computes once and keeps in the workdir: their keys, checksums and writing."""

import dataclasses
import hashlib
import json
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING

import jax
import numpy as np
from flax import traverse_util

from jaxlesion.experiment.store.keys import Key, changes
from jaxlesion.experiment.store.workdir import Workdir
from jaxlesion.runtime import stopping
from jaxlesion.runtime.cluster import gather, on_process_0
from jaxlesion.runtime.files import replacing
from jaxlesion.runtime.progress import bar, say
from jaxlesion.runtime.tensors import CHECKSUM, Arrays, checksum, flattened

if TYPE_CHECKING:
    from jaxlesion.runtime.checkpoints import Checkpoints


@dataclasses.dataclass(frozen=True)
class Parts:
    """Files in one folder under one key. Process 0 reads and writes them, and all get what it has."""

    workdir: Workdir
    folder: Path
    key: Key

    @on_process_0
    def read(self, name: str) -> Arrays | None:
        """None if there is no such file, or if it has another key or is damaged."""
        path = self.folder / f"{name}.npz"
        if not path.exists():
            return None
        with path.open("rb") as file:
            try:
                flat = dict(np.load(file))
                key, wanted = json.loads(flat.pop("stamp").item()), flat.pop(CHECKSUM, None)
                # Files of workdir format 1 have only their zip's CRCs.
                sound = wanted == checksum(flat, key) if "version" in key else wanted is None
            except Exception:  # Damage shows as an error of zipfile, of NumPy's parser or of JSON.
                sound = False
        if not sound:
            say(f"{path} is damaged, and is computed again.")
        usable = sound and not changes({"version": 1} | key, self.key)
        return traverse_util.unflatten_dict(flat, "/") if usable else None

    @on_process_0
    def save(self, name: str, arrays: Arrays) -> None:
        flat, key = flattened(arrays), json.dumps(self.key, sort_keys=True)
        content: Arrays = {**flat, "stamp": key, CHECKSUM: checksum(flat, json.loads(key))}
        with replacing(self.folder / f"{name}.npz") as temporary:
            np.savez(temporary, **content)
        self.workdir.keep()

    def checkpoints(self) -> Checkpoints:
        digest = hashlib.sha256(json.dumps(self.key, sort_keys=True).encode()).hexdigest()[:16]
        return self.workdir.checkpoints(self.folder / digest)


@dataclasses.dataclass(frozen=True)
class Store:
    """The results of one split. `data` is the key of the images and of how they are split."""

    workdir: Workdir
    data: Key
    fold: int

    def cached(
        self, name: str, settings: Key, inputs: Key, version: int, compute: Callable[[Parts], Arrays]
    ) -> Arrays:
        """What `compute` gives, from the workdir if it is there, sound, and was made in the same way.

        Args:
            name: the result's place, which holds one result at a time.
            settings: those that it depends on.
            inputs: fingerprints of the weights and any other data that it depends on.
            version: of the code that computes it.
            compute: it may save `Parts` on its way, and go on from them after a stop.
        """
        stopping.check()
        name, key = f"fold{self.fold}-{name}", self.data | inputs | settings | {"version": version}
        whole = Parts(self.workdir, self.workdir.root / "scores", key)
        if (found := whole.read(name)) is not None:
            return found
        parts = dataclasses.replace(whole, folder=whole.folder / f"{name}.parts")
        return _finish(whole, name, compute(parts), parts)


@on_process_0
def _finish(whole: Parts, name: str, arrays: Arrays, parts: Parts) -> Arrays:
    """All processes go on with the arrays of process 0, so that rounding cannot part their ways."""
    whole.save(name, arrays)
    shutil.rmtree(parts.folder, ignore_errors=True)
    return traverse_util.unflatten_dict(flattened(arrays), "/")


def over_blocks(
    title: str, one_block: Callable[[np.ndarray], Arrays], rows: np.ndarray, step: int
) -> Callable[[Parts], Arrays]:
    """A `compute` that joins what `one_block` gives for `step` of the rows at a time.

    Blocks are shared among the processes, and a pass that is cut short goes on from its last block.
    """
    processes = jax.process_count()
    step = min(step, -(-len(rows) // processes))

    def compute(parts: Parts) -> Arrays:
        blocks: list[Arrays] = []
        done = 0
        while (part := parts.read(str(done))) is not None:
            blocks.append(part)
            done += len(jax.tree.leaves(part)[0])
        with bar(title, len(rows), unit="image", initial=done) as progress:
            for start in range(done, len(rows), processes * step):
                own = rows[start + jax.process_index() * step :][:step]
                found = gather(one_block(own) if len(own) else None)
                blocks.append(_joined([block for block in found if block is not None]))
                if start + processes * step < len(rows):
                    parts.save(str(start), blocks[-1])
                    stopping.check()
                progress.update(min(processes * step, len(rows) - start))
        return _joined(blocks)

    return compute


def _joined(blocks: list[Arrays]) -> Arrays:
    return {key: np.concatenate([block[key] for block in blocks]) for key in blocks[0]}
