"""The training loop, for members and the localizer alike. It saves before a stop, and resumes to the bit."""

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np

from jaxlesion.backbones.backbone import Variables
from jaxlesion.errors import Stopped
from jaxlesion.runtime import mesh, progress, stopping
from jaxlesion.training.step import Batch, Objective, ahead, in_turn, make_step

if TYPE_CHECKING:  # Orbax takes seconds to import.
    from jaxlesion.runtime.checkpoints import Checkpoints

# A loss is read this many steps late, so that the device never waits for the host.
_AHEAD = 4


def train(
    objective: Objective,
    variables: Variables,
    batches: Callable[[int], Iterator[Batch]],
    log: dict[str, Any],
    *,
    name: str,
    seed: int,
    epochs: int,
    epoch_steps: int,
    checkpoints: Checkpoints,
    checkpoint_steps: int,
    check_loss: Callable[[float, int], None],
    end_epoch: Callable[[int, Variables], None] = lambda epoch, variables: None,
) -> Variables:
    """The variables after the last step.

    Args:
        objective: the loss and the Optax rule.
        variables: where a first start begins.
        batches: given the steps that are done, the batches of the rest.
        log: arrays that are saved and restored with the state. The loop adds each step's `losses`.
        name: for the progress bar.
        seed: a step's key is this seed's, folded with the step.
        epochs: how many.
        epoch_steps: the steps in each. A checkpoint follows each epoch.
        checkpoints: the newest is resumed from.
        checkpoint_steps: the most steps between two.
        check_loss: given each loss and its step. It raises to end the training.
        end_epoch: given the epoch, from 0, and the variables. It may write to `log`.
    """
    (start, step_fn), key, steps = make_step(objective), jax.random.key(seed), epochs * epoch_steps
    log["losses"] = np.zeros(steps, np.float32)
    with stopping.deferred(), contextlib.closing(checkpoints):
        done, (state, restored) = checkpoints.restore((start(variables), log))
        if done:
            state = mesh.replicated(state)
            log.update(jax.tree.map(np.array, restored))
            progress.say(f"{name}: resuming from step {done} of {steps}")
        with progress.bar(f"train {name}", steps, unit="step", initial=done) as bar:
            unread: collections.deque[tuple[int, jax.Array]] = collections.deque()
            for step, batch in enumerate(ahead(objective, key, variables, batches(done), done), done + 1):
                state, loss = step_fn(key, in_turn(state), batch)
                unread.append((step, loss))
                stop = stopping.asked(step)
                saves = stop or step % epoch_steps == 0 or step % checkpoint_steps == 0
                while len(unread) > (0 if saves else _AHEAD):
                    earlier, loss = unread.popleft()
                    check_loss(float(loss), earlier)
                    log["losses"][earlier - 1] = loss
                    bar.update()
                if step % epoch_steps == 0:
                    end_epoch(step // epoch_steps - 1, state.variables)
                if saves:
                    checkpoints.save(step, (state, log))
                if stop:
                    raise Stopped(stop)
    return jax.tree.map(np.array, state.variables)
