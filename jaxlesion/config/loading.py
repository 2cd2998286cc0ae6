"""The `ConfigDict` that users edit: the defaults, a file's changes and the command line's."""

import ast
import contextlib
import os
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlesion.config.checks import checked_values, fits, flat, is_per_network
from jaxlesion.config.schema import RENAMED, SECTIONS, SETTINGS, member_names
from jaxlesion.errors import InputError
from jaxlesion.runtime.files import read_json

_PACKAGE = Path(__file__).parents[1]
# A wheel has the configs inside the package, and a checkout has them beside it.
_PACKAGED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def defaults() -> ConfigDict:
    """What a config file starts from."""
    return nested({key: setting.default for key, setting in SETTINGS.items()})


def load_config(
    name: str | os.PathLike[str] | None, overrides: Mapping[str, str] | None = None
) -> ConfigDict:
    """The config of a file or a packaged name, or else the defaults. `overrides` are as after `--config.`."""
    values, named = flat(defaults()) | ({} if name is None else flat(_run_file(os.fspath(name)))), {}
    for key, text in (overrides or {}).items():
        setting = ".".join(key.split(".")[:2])
        if setting != key and is_per_network(setting):
            shared, named[key] = values[setting], key.removeprefix(f"{setting}.")
            others = shared if isinstance(shared, dict) else {"*": shared}
            values[setting] = {named[key]: _parsed(setting, text)} | {
                k: v for k, v in others.items() if k != named[key]
            }
        else:
            values[key] = _parsed(key, text)
    values = checked_values(values)
    members, stem = values["members"], values["localize.network"]
    networks = (*members, *[stem] * (stem not in members))
    for key, network in named.items():
        if network not in member_names(networks) and not any(fits(own, network) for own in networks):
            raise InputError(f"config.{key} is for no member. They are {', '.join(values['members'])}.")
    return nested(values)


def nested(values: Mapping[str, Any]) -> ConfigDict:
    # Values by network stay plain dicts, since a ConfigDict refuses the dots in timm's names.
    sections = {name: ConfigDict(type_safe=False, convert_dict=False) for name in SECTIONS}
    config = ConfigDict(type_safe=False)
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        sections.get(section, config)[name] = value
    for name, own in sections.items():
        config[name] = own
    return config


def _run_file(name: str) -> ConfigDict:
    packaged = {path.stem: path for path in sorted(_PACKAGED.glob("*.py"))}
    path = Path(name).expanduser()
    if not path.is_file():
        if name.removesuffix(".py") not in packaged:
            raise InputError(
                f"There is no config {name}. Name a Python file, or one of {', '.join(packaged)}."
            )
        path = packaged[name.removesuffix(".py")]
    if path.suffix == ".json":
        if not (stored := flat(read_json(path))):
            raise InputError(f"{path} holds no settings. Name a workdir's config.json, or a Python file.")
        return nested({RENAMED.get(key, key): value for key, value in stored.items()})
    try:
        config = runpy.run_path(str(path))["get_config"]()
        if not isinstance(config, ConfigDict):
            raise TypeError(f"it returned {config!r}")
    except Exception as error:  # The file is the user's own program.
        raise InputError(
            f"{path} gave no config ({type(error).__name__}: {error}). "
            "It must define get_config(), which returns a ConfigDict."
        ) from error
    return config


def _parsed(key: str, text: str) -> Any:
    """Lists and dicts. Single values are converted when they are checked."""
    if (is_per_network(key) or key == "data.class_map") and text.startswith("{"):
        with contextlib.suppress(ValueError, SyntaxError):
            return ast.literal_eval(text)
    if key in SETTINGS and isinstance(SETTINGS[key].default, tuple):
        return tuple(filter(None, (item.strip(" '\"") for item in text.strip("()[] ").split(","))))
    return text
