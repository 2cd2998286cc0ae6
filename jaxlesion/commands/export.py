"""`export`: a model to take elsewhere."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from jaxlesion.commands.opening import open_model
from jaxlesion.errors import InputError
from jaxlesion.runtime import stopping
from jaxlesion.runtime.files import require_writable, write_json
from jaxlesion.runtime.outputs import Outputs
from jaxlesion.runtime.progress import say

WEIGHTS, CARD = "model.safetensors", "model.json"
PROGRAMS = {"jax": "predictor.jaxexport", "onnx": "model.onnx"}
_KIND = "jaxlesion model"
# The serialized program is one flatbuffer or protocol buffer, which holds at most 2 GB.
_MOST_BYTES = 1_900_000_000


def export(
    *,
    model: str,
    output: Path,
    shifts: str | None,
    method: str | None,
    format: str = "jax",
    backbones: Sequence[str] = (),
    force: bool = False,
) -> int:
    output, outputs = output.expanduser(), Outputs(force)
    require_writable(output)
    outputs.check(output / name for name in (WEIGHTS, CARD, PROGRAMS[format]))
    fitted = open_model(model, backbones, shifts, method)
    from jaxlesion.model import file as model_file
    from jaxlesion.model.export import serialized
    from jaxlesion.model.onnx import serialized_onnx
    from jaxlesion.runtime.tensors import fingerprint

    def holds_the_same() -> bool:
        _, tree, fields = model_file.read(output)
        theirs = [fingerprint(tree[str(number)]["members"]) for number in range(len(fields["splits"]))]
        return theirs == [fold.weights.fingerprint for fold in fitted.folds]

    if not force and (output / WEIGHTS).exists() and not holds_the_same():
        # An export may be all that is left of its model.
        raise InputError(
            f"{output} holds another model, which this command would overwrite. "
            "Name another --output, or give --force."
        )
    content, described = (serialized_onnx if format == "onnx" else serialized)(fitted)
    with stopping.deferred(), outputs.writing() as stage:
        card, weights, program = (stage(output / name) for name in (CARD, WEIGHTS, PROGRAMS[format]))
        model_file.save(fitted, weights)
        if weights.stat().st_size > _MOST_BYTES:
            raise InputError(
                f"{model} is too large for one exported program. Export a run with fewer splits."
            )
        program.write_bytes(content)
        write_json(
            card,
            {
                "kind": _KIND,
                **model_file.describe(fitted),
                **_usage(fitted.sizes, {"file": PROGRAMS[format], **described}),
            },
        )
    say(f"Wrote {CARD}, {WEIGHTS} and {PROGRAMS[format]} to {output}. Data: {fitted.licence}")
    return 0


def _usage(sizes: tuple[int, ...], predictor: dict[str, Any]) -> dict[str, Any]:
    return {
        "purpose": "Research. This is not a diagnostic device.",
        "preprocessing": {
            "sizes": sizes,
            "steps": [
                "Turn the image upright by its EXIF orientation, and convert it to 8-bit sRGB over white.",
                "Squash it to size x size pixels: Pillow's resize with BICUBIC and reducing_gap=3.",
                "Pass uint8 values from 0 to 255. Scaling and any cropping are part of the predictor.",
            ],
        },
        "predictor": predictor,
    }
