"""A model's probabilities as an ONNX graph, through jax2onnx."""

import functools
import importlib.util
import logging
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.backbones.classifier import Classifier
from jaxlesion.errors import InputError
from jaxlesion.kernels.operation import plain_xla
from jaxlesion.methods.head import Outputs
from jaxlesion.methods.shift_ensemble import ShiftEnsemble
from jaxlesion.model.members import Traced
from jaxlesion.model.model import Model
from jaxlesion.shifting.offsets import transformed

OPSET, OUTPUT = 21, "probabilities"
INSTALL = "install jaxlesion with its onnx extra, and then run pip install --no-deps jax2onnx."


class _Unrolled(Traced):
    """A batch of images, with no loop: every view is scored, and early stopping only chooses among them."""

    def pooled(self, ensemble: ShiftEnsemble) -> Outputs:
        scores = []
        for (name, member), offsets in zip(self.model.members.items(), ensemble.views, strict=True):
            images, logits = self.inputs(name), Classifier(member.backbone, len(self.model.classes)).logits
            views = jnp.stack([transformed(images, *own) for own in offsets.tolist()], 1)
            views = views.reshape(-1, *images.shape[1:])
            each = [jax.nn.softmax(logits(fold.weights.members[name], views)) for fold in self.folds]
            scores.append(jnp.stack(each).mean(0).reshape(-1, len(offsets), len(self.model.classes)))
        return Outputs(ensemble.pool_scored(scores, self.model.class_weights[0]), None, None)


def serialized_onnx(model: Model) -> tuple[bytes, dict[str, Any]]:
    """From uint8 `[N, size, size, 3]` at each of the model's `sizes` to `[N, K]`; and how to call it."""
    if not all(map(importlib.util.find_spec, ("onnx", "jax2onnx"))):
        raise InputError(f"--format=onnx needs its converter: {INSTALL}")
    # It would print a traceback for each library that it supports and we do not use.
    logging.getLogger("jax2onnx.plugins.plugin_system").setLevel(logging.ERROR)
    from jax2onnx import to_onnx

    if model.crop_detail:
        raise InputError("A model that crops lesions cannot be exported as ONNX. Use --format=jax.")

    def probabilities(*images: jax.Array) -> jax.Array:
        block = {size: own.astype(jnp.float32) for size, own in zip(model.sizes, images, strict=True)}
        return model.posterior.probabilities(model.outputs(functools.partial(_Unrolled, model, block)).scores)

    (count,) = jax.export.symbolic_shape("N")
    shapes = [jax.ShapeDtypeStruct((count, size, size, 3), np.uint8) for size in model.sizes]
    inputs = {f"images_{size}": f"uint8[N,{size},{size},3]" for size in model.sizes}
    with plain_xla():
        graph = to_onnx(probabilities, shapes, opset=OPSET, input_names=list(inputs), output_names=[OUTPUT])
    outputs = {OUTPUT: f"float32[N,{len(model.classes)}]"}
    return graph.SerializeToString(), {"opset": OPSET, "inputs": inputs, "outputs": outputs}
