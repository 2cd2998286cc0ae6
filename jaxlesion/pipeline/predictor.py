"""A whole model as one JAX function of pixels, for `jax.export`."""

import dataclasses
from collections.abc import Callable, Sequence

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.localization.crop import crop
from jaxlesion.localization.localizer import locate
from jaxlesion.pipeline.model import WHALE, Fitted, Model
from jaxlesion.pipeline.scorer import features_of, softmax_of, textures_of
from jaxlesion.posterior.ood import contrast
from jaxlesion.shifting.traced import traced_ensemble
from jaxlesion.shifting.views import default_chunk

PLATFORMS = ("cpu", "cuda", "tpu")


def _shifted(model: Model, folds: Sequence[tuple[Fitted, jax.Array]]) -> dict[str, jax.Array]:
    names, mode = list(model.networks), model.shifting.mode
    chunk = default_chunk(model.size, model.size)

    def score(member: int, offsets: jax.Array, count: jax.Array) -> jax.Array:
        name, views = names[member], jnp.pad(offsets, ((0, 0), (1, 0)))
        each = [
            softmax_of(
                model.networks[name], len(model.classes), chunk, fold.members[name], image, views, count
            )
            for fold, image in folds
        ]
        return jnp.mean(jnp.stack(each), 0)

    pooled, used, votes = traced_ensemble(
        score,
        model.shifting.views,
        model.shifting.pooling,
        model.decision.weights,
        model.shifting.confidence if mode == "adaptive" else None,
        model.posterior.weights("accuracy"),
    )
    return {"pooled": pooled, "shifts": used * (mode != "none"), "votes": votes}


def _one_image(model: Model, block: Sequence[jax.Array]) -> dict[str, jax.Array]:
    """`Model.predict_blocks`, for a block of one."""

    def seen_by(fold: Fitted) -> jax.Array:
        if not model.cropped:
            return block[0]
        lesions = locate(model.require_localizer().localizer, fold.localizer, block[0])
        return crop(block[-1], lesions.boxes, model.size)

    outputs, found = [], {"shifts": jnp.int32(0), "votes": jnp.full(len(model.classes), np.nan)}
    if shifting := [(fold, seen_by(fold)) for fold in model.folds if fold.method != WHALE]:
        found = _shifted(model, shifting)
        outputs += [found.pop("pooled")[None]] * len(shifting)
    for fold in model.folds:
        if fold.method == WHALE and fold.head:
            image = seen_by(fold)
            features = [
                features_of(model.networks[name], fold.members[name], image) for name in model.extractors
            ]
            outputs.append(fold.head.traced_outputs(features))
    first, network = next(iter(model.networks.items()))
    textures = [textures_of(network, fold.members[first], block[0]) for fold in model.folds]
    found = {name: value[None] for name, value in found.items()} | {"pooled": jnp.mean(jnp.stack(outputs), 0)}
    return {name: values[0] for name, values in model.judge(found, textures, contrast(block[0])).items()}


def predictor(model: Model) -> Callable[..., dict[str, jax.Array]]:
    """From uint8 `[N, size, size, 3]` at each of the model's `sizes` to arrays by name."""

    on_host = [
        dataclasses.replace(f, members=jax.device_get(f.members), localizer=jax.device_get(f.localizer))
        for f in model.folds
    ]
    model = dataclasses.replace(model, folds=tuple(on_host))

    def predict(*block: jax.Array) -> dict[str, jax.Array]:
        # Accelerators otherwise multiply with fewer digits.
        with jax.default_matmul_precision("highest"):
            return jax.lax.map(lambda images: _one_image(model, [image[None] for image in images]), block)

    return predict


def export_predictor(model: Model) -> jax.export.Exported:
    (count,) = jax.export.symbolic_shape("n")
    shapes = [jax.ShapeDtypeStruct((count, size, size, 3), np.uint8) for size in model.sizes]
    return jax.export.export(jax.jit(predictor(model)), platforms=PLATFORMS)(*shapes)
