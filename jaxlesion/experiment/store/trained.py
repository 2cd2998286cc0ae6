"""A member's weights and history. Unlike other results they take long to make, so none is ever replaced."""

import contextlib
import dataclasses
import shutil
from pathlib import Path

from jaxlesion.backbones.backbone import Variables
from jaxlesion.errors import DamagedError, InputError
from jaxlesion.experiment.store.keys import Key, require_same
from jaxlesion.experiment.store.workdir import WEIGHTS_FILE, Workdir, has_work
from jaxlesion.model.file import MODEL_FILE
from jaxlesion.runtime.cluster import on_process_0
from jaxlesion.runtime.files import read_json, write_json
from jaxlesion.runtime.progress import say
from jaxlesion.runtime.tensors import fingerprint, load_tree, save_tree

_KEY_FILE, _HISTORY_FILE = "stamp.json", "history.json"
_WEIGHTS = "weights.fingerprint"
_HISTORY = {"chosen_epoch", "loss", "validation"}


@dataclasses.dataclass(frozen=True)
class Trained:
    """The place of one member on one split."""

    workdir: Workdir
    fold: int
    name: str
    key: Key

    @property
    def folder(self) -> Path:
        return self.workdir.root / "members" / f"fold{self.fold}" / self.name

    @on_process_0
    def exists(self) -> bool:
        """Raises if the member was trained, wholly or partly, in another way."""
        if has_work(self.folder):
            if not (stored := read_json(self.folder / _KEY_FILE)):
                raise InputError(
                    f"{self.folder / _KEY_FILE} is missing or damaged, so it is not known how that member "
                    "was trained. Restore it, or delete its folder to train it again."
                )
            require_same(stored, self.key, f"{self.folder} was trained")
        return (self.folder / WEIGHTS_FILE).exists()

    @on_process_0
    def begin(self) -> None:
        write_json(self.folder / _KEY_FILE, self.key)

    @on_process_0
    def finish(self, variables: Variables, history: dict) -> None:
        write_json(self.folder / _HISTORY_FILE, history)
        self._record(variables)
        save_tree(self.folder / WEIGHTS_FILE, variables)
        shutil.rmtree(self.folder / "checkpoints", ignore_errors=True)
        self.workdir.keep()

    @on_process_0
    def variables(self) -> Variables:
        """Damaged weights are restored from the workdir's model, if that holds the same ones."""
        path, model = self.folder / WEIGHTS_FILE, self.workdir.root / MODEL_FILE
        own, recorded = _readable(path), read_json(self.folder / _KEY_FILE).get(_WEIGHTS)
        if own and fingerprint(own) == recorded:
            return own
        copy = _readable(model).get(str(self.fold), {}).get("members", {}).get(self.name)
        if copy and fingerprint(copy) == recorded:
            say(f"{path} is damaged, and is restored from {model}.")
            save_tree(path, copy)
            return copy
        # Workdir format 1 has no record, so the two copies can only vouch for each other.
        if own and not recorded and fingerprint(copy or own) == fingerprint(own):
            self._record(own)
            return own
        doubt = f", or else {model} is, since they differ" if own and not recorded else ""
        raise InputError(
            f"{path} is damaged{doubt}. Restore the damaged file, or delete it to have it made again."
        )

    @on_process_0
    def history(self) -> dict | None:
        """Its training curves. Lost ones are taken from the earlier results, if they are there."""
        path = self.folder / _HISTORY_FILE
        if (own := read_json(path)).keys() >= _HISTORY:
            return own
        with contextlib.suppress(LookupError, TypeError):
            own = read_json(self.workdir.root / "metrics.json")["splits"][self.fold]["training"][self.name]
            write_json(path, own)
            return own
        say(f"{path} is missing or damaged, so the results lack that member's training curves.")
        return None

    def _record(self, variables: Variables) -> None:
        write_json(
            self.folder / _KEY_FILE, read_json(self.folder / _KEY_FILE) | {_WEIGHTS: fingerprint(variables)}
        )


def _readable(path: Path) -> dict:
    try:
        return load_tree(path)[0]
    except DamagedError, FileNotFoundError:
        return {}
