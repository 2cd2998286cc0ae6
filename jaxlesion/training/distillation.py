"""Distillation: a student learns a teacher's outputs on the very images that it sees (Beyer et al., 2022)."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.kernels.products import compiler_options
from jaxlesion.runtime import mesh
from jaxlesion.training.step import Batch


@dataclasses.dataclass(frozen=True, eq=False)
class Teacher:
    """An ensemble whose heads give the student's classes, under the student's prior."""

    backbones: Sequence[Backbone]
    variables: Sequence[Variables]

    def logits(self, student: Classifier, variables: Sequence[Variables], images: jax.Array) -> jax.Array:
        """The members' mean, in the student's precision. Each sees the images at its own size."""
        each = [
            Classifier(backbone, student.classes, dtype=student.dtype, narrow=student.narrow).logits(
                own, jax.image.resize(images, (len(images), backbone.size, backbone.size, 3), "cubic")
            )
            for backbone, own in zip(self.backbones, variables, strict=True)
        ]
        return jnp.mean(jnp.stack(each), 0)


def teaching(
    teacher: Teacher, student: Classifier, seen: Callable[[Batch, jax.Array], Batch], jit: Callable, seed: int
) -> Callable[[Iterable[Batch], int], Iterator[Batch]]:
    """Adds the `teacher` logits to the batches that follow a number of steps.

    `seen(batch, the step's key)` has the student's `images`. They are made twice, which costs little, so that
    the teacher is a program of its own and no part of the state that checkpoints hold.
    """

    def logits(variables: Sequence[Variables], batch: Batch, step: int) -> jax.Array:
        images = seen(batch, jax.random.fold_in(jax.random.key(seed), step))["images"]
        return teacher.logits(student, variables, images)[mesh.padded_range(len(images))]

    program = jit(logits, out_shardings=mesh.shardings()[0], compiler_options=compiler_options())
    variables = mesh.replicated(teacher.variables)
    return lambda batches, done: (
        batch | {"teacher": program(variables, batch, np.int32(step))}
        for step, batch in enumerate(batches, done)
    )


def distillation_loss(logits: jax.Array, teacher: jax.Array, temperature: float) -> jax.Array:
    """`[B]`: the KL divergence at that temperature, scaled to keep the size of its gradient."""
    student, teacher = (jax.nn.log_softmax(own / temperature) for own in (logits, teacher))
    return temperature**2 * (jnp.exp(teacher) * (teacher - student)).sum(-1)
