"""A whole model as one JAX function of pixels, for `jax.export`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxlesion.model.members import Traced
from jaxlesion.model.model import Model
from jaxlesion.runtime.precision import float32_jit

PLATFORMS = ("cpu", "cuda", "tpu")


def predictor(model: Model) -> Callable[..., dict[str, jax.Array]]:
    """From uint8 `[N, size, size, 3]` at each of the model's `sizes` to arrays by name."""

    def one(images: Sequence[jax.Array]) -> dict[str, jax.Array]:
        block = {size: image[None] for size, image in zip(model.sizes, images, strict=True)}
        return {name: own[0] for name, own in model.answers(functools.partial(Traced, model, block)).items()}

    def predict(*images: jax.Array) -> dict[str, jax.Array]:
        return jax.lax.map(one, images)

    return float32_jit(predict)


def export_predictor(model: Model) -> jax.export.Exported:
    (count,) = jax.export.symbolic_shape("n")
    shapes = [jax.ShapeDtypeStruct((count, size, size, 3), np.uint8) for size in model.sizes]
    return jax.export.export(predictor(model), platforms=PLATFORMS)(*shapes)  # type: ignore[arg-type]


def serialized(model: Model) -> tuple[bytes, dict[str, Any]]:
    """The program, and how to call it."""
    exported = export_predictor(model)
    outputs = jax.tree.unflatten(exported.out_tree, exported.out_avals)
    return bytes(exported.serialize()), {
        "jax": jax.__version__,
        "platforms": exported.platforms,
        "inputs": [value.str_short() for value in exported.in_avals],
        "outputs": {name: value.str_short() for name, value in outputs.items()},
    }
