"""The flags that name a model, and those that say how another site's folder is read."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

from jaxlesion.errors import InputError
from jaxlesion.model import pretrained
from jaxlesion.runtime import plugins, process
from jaxlesion.runtime.progress import say

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from jaxlesion.model.model import Model


def open_model(
    model: str, backbones: Sequence[str], shifts: str | None = None, method: str | None = None
) -> Model:
    """This starts JAX, so the commands check their other flags first."""
    process.start()
    from jaxlesion.model.file import load

    methods = [method] if method and plugins.is_reference(method) else []
    opened = load(model, backbones=backbones, methods=methods).using(shifts, method)
    if model == pretrained.NAME:
        say(f"The model is {model}. Its data's terms: {opened.licence}")
    return opened


def site_settings(config: str | None, overrides: Mapping[str, str]) -> ConfigDict:
    from jaxlesion.config.loading import load_config  # pydantic is slow to import.
    from jaxlesion.config.schema import SITE_SETTINGS

    settings = load_config(config, overrides)
    if idle := [key for key in overrides if not key.startswith(SITE_SETTINGS)]:
        raise InputError(f"config.{idle[0]} is a setting of a run, and does not change a finished model.")
    return settings
