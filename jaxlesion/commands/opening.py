"""The flags that name a model."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from jaxlesion.runtime import plugins, process

if TYPE_CHECKING:
    from jaxlesion.model.model import Model


def open_model(
    model: str, backbones: Sequence[str], shifts: str | None = None, method: str | None = None
) -> Model:
    """This starts JAX, so the commands check their other flags first."""
    process.start()
    from jaxlesion.model.file import load

    methods = [method] if method and plugins.is_reference(method) else []
    return load(model, backbones=backbones, methods=methods).using(shifts, method)
