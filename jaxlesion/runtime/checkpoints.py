"""Orbax checkpoints of a training state."""

from pathlib import Path
from typing import Any

import jax
import orbax.checkpoint as ocp


def manager(folder: Path) -> ocp.CheckpointManager:
    """Saves in the background whenever asked. An older checkpoint goes only once a newer one is whole."""
    options = ocp.CheckpointManagerOptions(max_to_keep=2, cleanup_tmp_directories=True)
    return ocp.CheckpointManager(folder.absolute(), options=options)


def save(checkpoints: ocp.CheckpointManager, step: int, state: Any) -> None:
    checkpoints.save(step, args=ocp.args.StandardSave(state), force=True)


def restore(checkpoints: ocp.CheckpointManager, state: Any) -> tuple[int, Any]:
    """The newest step and its state, placed as `state` is; with no checkpoint, 0 and `state` itself."""
    step = checkpoints.latest_step()
    if step is None:
        return 0, state
    target = jax.tree.map(ocp.utils.to_shape_dtype_struct, state)
    return step, checkpoints.restore(step, args=ocp.args.StandardRestore(target))
