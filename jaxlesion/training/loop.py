"""Trains one network, resumably, and keeps the epoch that does best on the validation rows."""

import collections
import contextlib
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np
from scipy import special

from jaxlesion.errors import Stopped
from jaxlesion.evaluation import measures
from jaxlesion.models.network import Architecture, Variables
from jaxlesion.runtime import mesh, progress, stopping
from jaxlesion.runtime.checkpoints import Checkpoints
from jaxlesion.training import divergence, sampling
from jaxlesion.training.feeding import Batch, Feed, Rows, feed
from jaxlesion.training.recipe import Recipe
from jaxlesion.training.statistics import remeasured
from jaxlesion.training.step import jit_for, make_step, training_network

VALIDATION_MEASURES = ("balanced_accuracy", "accuracy", "loss")
# A loss is read this many steps late, so that the device never waits for the host.
_AHEAD = 4
# How many training images a finished network is tried on.
_TRIAL_IMAGES = 64


def _logits(forward: Callable, batches: Feed, table: np.ndarray, variables: Variables) -> np.ndarray:
    """`[steps B, K]` for `[steps, B]` positions."""
    logits = [forward(variables, images) for images, _ in batches(table)]
    return np.concatenate([np.asarray(own)[: table.shape[1]] for own in logits])


def _validation_measures(
    logits: np.ndarray, labels: np.ndarray, prior: np.ndarray, prevalence: np.ndarray
) -> list:
    """Each of `VALIDATION_MEASURES`: an accuracy under its own decision rule, and the class-balanced loss.

    Dividing by `prior`, the share of draws that each class got, gives the probabilities for equal classes.
    """
    balanced = special.log_softmax(logits.astype(np.float64) - np.log(prior), 1)
    return [
        measures.balanced_accuracy(measures.confusion(labels, balanced.argmax(1), len(prior))),
        measures.accuracy(measures.confusion(labels, (balanced + np.log(prevalence)).argmax(1), len(prior))),
        np.average(-balanced[np.arange(len(labels)), labels], weights=1 / np.bincount(labels)[labels]),
    ]


def _best_epoch(validation: np.ndarray, choose_by: str) -> int:
    """The index of the best row of `validation`; of equals, the latest."""
    if choose_by == "last":
        return len(validation) - 1
    values = validation[:, VALIDATION_MEASURES.index(choose_by)] * (-1 if choose_by == "loss" else 1)
    return int(np.flatnonzero(values == values.max())[-1])


def train(
    seed: int,
    architecture: Architecture,
    variables: Variables,
    recipe: Recipe,
    training: Rows,
    validation: Rows,
    *,
    name: str,
    checkpoints: Checkpoints,
    checkpoint_steps: int,
    watch: Callable[[dict], None] = lambda history: None,
) -> tuple[Variables, dict]:
    """The chosen epoch's variables, and the history. Resumes from the newest checkpoint.

    `watch` is given the history so far, after each epoch. With no validation rows, the last epoch is kept.
    Raises `InputError` if training diverges.
    """
    classes = len(variables["params"]["head"]["bias"])
    network = training_network(architecture, classes, recipe)
    per_epoch = sampling.steps_per_epoch(len(training.labels), recipe.batch_size)
    steps = recipe.epochs * per_epoch
    prior, prevalence = (sampling.class_prior(training.labels, classes, b) for b in (recipe.balance, 0.0))
    start, step_fn = make_step(network, recipe, steps)
    batch, replicated = mesh.shardings()
    forward = jit_for(network)(network.logits, in_shardings=(replicated, batch), out_shardings=replicated)
    key = jax.random.key(seed)
    measured, choose_by = (VALIDATION_MEASURES, recipe.choose_by) if len(validation.labels) else ((), "last")
    kept: dict[str, Any] = {
        "best": jax.device_get(variables),
        "losses": np.zeros(steps, np.float32),
        "validation": np.zeros((recipe.epochs, len(VALIDATION_MEASURES))),
    }

    training_batches, validation_batches = feed(training), feed(validation)

    def batches(done: int) -> Iterator[Batch]:
        for epoch in range(done // per_epoch, recipe.epochs):
            table = sampling.epoch_batches(seed, epoch, training.labels, recipe.batch_size, recipe.balance)
            yield from training_batches(table[max(done - epoch * per_epoch, 0) :])

    def history(epochs: int) -> dict:
        return {
            "chosen_epoch": _best_epoch(kept["validation"][:epochs], choose_by) + 1,
            "loss": kept["losses"].reshape(recipe.epochs, -1)[:epochs].mean(1).tolist(),
            "validation": dict(zip(measured, kept["validation"][:epochs].T.tolist(), strict=False)),
        }

    def end_epoch(epoch: int, variables: Variables) -> None:
        if measured:
            count, size = len(validation.labels), recipe.batch_size
            table = np.arange(sampling.steps_per_epoch(count, size) * size).reshape(-1, size) % count
            logits = _logits(forward, validation_batches, table, variables)[:count]
            if not np.isfinite(logits).all():
                divergence.stop_on("its outputs are not finite", name, (epoch + 1) * per_epoch, recipe)
            kept["validation"][epoch] = _validation_measures(logits, validation.labels, prior, prevalence)
        so_far = history(epoch + 1)
        if so_far["chosen_epoch"] == epoch + 1:
            kept["best"] = jax.tree.map(np.array, variables)
        watch(so_far)
        shown = ", ".join(f"{measure} {values[-1]:.3f}" for measure, values in so_far["validation"].items())
        progress.say(
            f"{name} epoch {epoch + 1}/{recipe.epochs}: loss {so_far['loss'][-1]:.3f}"
            + f"; validation {shown}" * bool(measured)
        )

    def tried(variables: Variables) -> tuple[Variables, str]:
        """The variables to keep, and any fault in their outputs that fresh statistics do not mend."""
        table = sampling.epoch_batches(seed, 0, training.labels, recipe.batch_size, recipe.balance)
        table = table[: sampling.steps_per_epoch(_TRIAL_IMAGES, recipe.batch_size)]
        distinct = len({image.tobytes() for image in training.pixels(np.unique(table))})

        def fault(variables: Variables) -> str:
            logits = _logits(forward, training_batches, table, mesh.replicated(variables))
            return divergence.output_fault(logits, training.labels[table.ravel()], distinct)

        if not fault(variables):
            return variables, ""
        images = [images for images, _ in training_batches(table)]
        variables = remeasured(network, variables, images, recipe.batch_size)
        return variables, fault(variables)

    with stopping.deferred(), contextlib.closing(checkpoints):
        done, (state, kept) = checkpoints.restore((start(variables), kept))
        if done:
            state, kept = mesh.replicated(state), jax.tree.map(np.array, kept)
            progress.say(f"{name}: resuming from step {done} of {steps}")
        with progress.bar(f"train {name}", steps, unit="step", initial=done) as bar:
            unread: collections.deque[tuple[int, jax.Array]] = collections.deque()
            for step, (images, labels) in enumerate(batches(done), done + 1):
                state, loss = step_fn(key, state, images, labels)
                unread.append((step, loss))
                stop = stopping.asked(step)
                saves = stop or step % per_epoch == 0 or step % checkpoint_steps == 0
                while len(unread) > (0 if saves else _AHEAD):
                    earlier, loss = unread.popleft()
                    divergence.stop_on(divergence.step_fault(float(loss), classes), name, earlier, recipe)
                    kept["losses"][earlier - 1] = loss
                    bar.update()
                if step % per_epoch == 0:
                    end_epoch(step // per_epoch - 1, state.variables)
                if saves:
                    checkpoints.save(step, (state, kept))
                if stop:
                    raise Stopped(stop)
    fault = divergence.curve_fault(kept["losses"].reshape(recipe.epochs, -1), classes)
    divergence.stop_on(fault, name, steps, recipe)
    whole, (variables, fault) = history(recipe.epochs), tried(kept["best"])
    if fault and whole["chosen_epoch"] < recipe.epochs:
        # On few validation rows, an epoch in the middle of a spike can win by luck.
        progress.say(f"{name}: epoch {whole['chosen_epoch']} is passed over for the last, as {fault}.")
        whole["chosen_epoch"] = recipe.epochs
        variables, fault = tried(jax.tree.map(np.array, state.variables))
    divergence.stop_on(fault, name, steps, recipe)
    return variables, whole
