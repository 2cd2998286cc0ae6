"""Fine-tunes one classifier, and keeps the epoch that does best on the validation rows."""

import functools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

import jax
import numpy as np
from scipy import special

from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.config.schema import Augment, Recipe
from jaxlesion.evaluation import metrics
from jaxlesion.runtime import mesh, progress
from jaxlesion.training import divergence, loop, sampling
from jaxlesion.training.augment import source_size
from jaxlesion.training.classification import augmented, objective, training_classifier
from jaxlesion.training.distillation import Teacher, teaching
from jaxlesion.training.feeding import Examples, Feed, feed, streamed
from jaxlesion.training.progressive import Size, epoch_sizes
from jaxlesion.training.statistics import remeasured
from jaxlesion.training.step import Batch

if TYPE_CHECKING:
    from jaxlesion.runtime.checkpoints import Checkpoints

VALIDATION_METRICS = ("balanced_accuracy", "accuracy", "loss")
# How many training images a finished network is tried on.
_TRIAL_IMAGES = 64


def finetune(
    seed: int,
    backbone: Backbone,
    variables: Variables,
    recipe: Recipe,
    augmentation: Augment,
    training: Examples,
    validation: Examples,
    *,
    name: str,
    checkpoints: Checkpoints,
    sources: Callable[[int], Examples] | None = None,
    teacher: Teacher | None = None,
    watch: Callable[[dict], None] = lambda history: None,
) -> tuple[Variables, dict]:
    """The chosen epoch's variables, and the history. Raises `InputError` if training diverges.

    `watch` is given the history so far, after each epoch. With no validation rows, the last epoch is kept.
    `sources` gives the training images at another side than the backbone's, for crops and for resizing.
    """
    classes, size = len(variables["params"]["head"]["bias"]), recipe.batch_size
    classifier = training_classifier(backbone, classes, recipe)
    epoch_steps = sampling.steps_per_epoch(len(training.labels), size)
    steps = recipe.epochs * epoch_steps
    prior, prevalence = (sampling.class_prior(training.labels, classes, b) for b in (recipe.balance, 0.0))
    minimised = objective(classifier, variables, recipe, augmentation, steps)
    forward = minimised.jit(
        classifier.logits, in_shardings=mesh.shardings()[::-1], out_shardings=mesh.shardings()[1]
    )
    tracked, choose_by = (VALIDATION_METRICS, recipe.choose_by) if len(validation.labels) else ((), "last")
    log: dict[str, Any] = {
        "best": jax.device_get(variables),
        "validation": np.zeros((recipe.epochs, len(VALIDATION_METRICS))),
    }
    sizes, validation_batches = epoch_sizes(backbone, recipe), feed(validation)
    # The yardstick of guessing holds for the cross-entropy alone.
    yardstick = classes if recipe.loss == "cross_entropy" and not teacher else None
    seen = functools.partial(augmented, recipe, augmentation, backbone.size)
    taught = teacher and teaching(teacher, classifier, seen, minimised.jit, seed)

    def positions(epoch: int) -> np.ndarray:
        return sampling.epoch_batches(seed, epoch, training.labels, size, recipe.balance)

    @functools.lru_cache(1)
    def training_batches(side: int) -> Feed:
        return feed(sources(side) if sources and side != backbone.size else training)

    def batches(done: int) -> Iterator[Batch]:
        for epoch in range(done // epoch_steps, recipe.epochs):
            table = positions(epoch)[max(done - epoch * epoch_steps, 0) :]
            for batch in training_batches(source_size(sizes[epoch], augmentation))(table):
                yield batch | {"size": Size(sizes[epoch])}

    def logits_of(variables: Variables, source: Feed, table: np.ndarray) -> np.ndarray:
        each = [forward(variables, batch["images"]) for batch in source(table)]
        return np.concatenate([np.asarray(own)[:size] for own in each])

    def history(epochs: int) -> dict:
        return {
            "chosen_epoch": _best_epoch(log["validation"][:epochs], choose_by) + 1,
            "loss": log["losses"].reshape(recipe.epochs, -1)[:epochs].mean(1).tolist(),
            "validation": dict(zip(tracked, log["validation"][:epochs].T.tolist(), strict=False)),
        }

    def end_epoch(epoch: int, variables: Variables) -> None:
        if count := len(validation.labels):
            table = np.arange(sampling.steps_per_epoch(count, size) * size).reshape(-1, size) % count
            logits = logits_of(variables, validation_batches, table)[:count]
            if not np.isfinite(logits).all():
                divergence.stop_on("its outputs are not finite", name, (epoch + 1) * epoch_steps, recipe)
            log["validation"][epoch] = _validation_metrics(logits, validation.labels, prior, prevalence)
        so_far = history(epoch + 1)
        if so_far["chosen_epoch"] == epoch + 1:
            log["best"] = jax.tree.map(np.array, variables)
        watch(so_far)
        shown = ", ".join(f"{metric} {values[-1]:.3f}" for metric, values in so_far["validation"].items())
        progress.say(
            f"{name} epoch {epoch + 1}/{recipe.epochs}: loss {so_far['loss'][-1]:.3f}"
            + f"; validation {shown}" * bool(tracked)
        )

    def tried(variables: Variables) -> tuple[Variables, str]:
        """The variables to keep, and any fault in their outputs that fresh statistics do not mend."""
        table = positions(0)[: sampling.steps_per_epoch(_TRIAL_IMAGES, size)]
        distinct = len({image.tobytes() for image in training.pixels(np.unique(table))})
        whole_images = streamed(training)

        def fault(variables: Variables) -> str:
            logits = logits_of(mesh.replicated(variables), whole_images, table)
            return divergence.output_fault(logits, training.labels[table.ravel()], distinct)

        if not fault(variables):
            return variables, ""
        images = [batch["images"] for batch in whole_images(table)]
        variables = remeasured(classifier, minimised.jit, variables, images, size)
        return variables, fault(variables)

    last = loop.train(
        minimised,
        variables,
        (lambda done: taught(batches(done), done)) if taught else batches,
        log,
        name=name,
        seed=seed,
        epochs=recipe.epochs,
        epoch_steps=epoch_steps,
        checkpoints=checkpoints,
        checkpoint_steps=recipe.checkpoint_steps,
        check_loss=lambda loss, step: divergence.stop_on(
            divergence.step_fault(loss, yardstick), name, step, recipe
        ),
        end_epoch=end_epoch,
    )
    if yardstick:
        fault = divergence.curve_fault(log["losses"].reshape(recipe.epochs, -1), yardstick)
        divergence.stop_on(fault, name, steps, recipe)
    whole, (variables, fault) = history(recipe.epochs), tried(log["best"])
    if fault and whole["chosen_epoch"] < recipe.epochs:
        # On few validation rows, an epoch in the middle of a spike can win by luck.
        progress.say(f"{name}: epoch {whole['chosen_epoch']} is passed over for the last, as {fault}.")
        whole["chosen_epoch"] = recipe.epochs
        variables, fault = tried(last)
    divergence.stop_on(fault, name, steps, recipe)
    return variables, whole


def _validation_metrics(
    logits: np.ndarray, labels: np.ndarray, prior: np.ndarray, prevalence: np.ndarray
) -> list:
    """Each of `VALIDATION_METRICS`: an accuracy under its own decision rule, and the class-balanced loss.

    Dividing by `prior`, the share of draws that each class got, gives the probabilities for equal classes.
    """
    balanced = special.log_softmax(logits.astype(np.float64) - np.log(prior), 1)
    return [
        metrics.balanced_accuracy(metrics.confusion(labels, balanced.argmax(1), len(prior))),
        metrics.accuracy(metrics.confusion(labels, (balanced + np.log(prevalence)).argmax(1), len(prior))),
        np.average(-balanced[np.arange(len(labels)), labels], weights=1 / np.bincount(labels)[labels]),
    ]


def _best_epoch(validation: np.ndarray, choose_by: str) -> int:
    """The index of the best row of `validation`; of equals, the latest."""
    if choose_by == "last":
        return len(validation) - 1
    values = validation[:, VALIDATION_METRICS.index(choose_by)] * (-1 if choose_by == "loss" else 1)
    return int(np.flatnonzero(values == values.max())[-1])
