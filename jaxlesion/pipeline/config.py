"""Builds, loads, overrides and checks a config."""

import ast
import contextlib
import difflib
import runpy
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from jaxlesion.errors import InputError, some
from jaxlesion.models.variants import short_name
from jaxlesion.pipeline.settings import NETWORKS, SETTINGS
from jaxlesion.shifting.offsets import lattice

_PACKAGE = Path(__file__).parents[1]
# A wheel has the configs inside the package, and a checkout has them beside it.
_PACKAGED = _PACKAGE / "configs" if (_PACKAGE / "configs").is_dir() else _PACKAGE.parent / "configs"


def defaults() -> ConfigDict:
    """What a config file starts from."""
    return _nested({key: setting.default for key, setting in SETTINGS.items()})


def load_config(name: str, overrides: Mapping[str, str] | None = None) -> ConfigDict:
    """The checked config of a file or a packaged name. `overrides` are as typed after `--config.`."""
    values = _flat(_run_file(name))
    for key, text in (overrides or {}).items():
        setting, _, network = key.rpartition(".")
        if setting in SETTINGS and SETTINGS[setting].per_network and network in NETWORKS:
            shared = values.get(setting, SETTINGS[setting].default)
            each = shared if isinstance(shared, dict) else dict.fromkeys(NETWORKS, shared)
            values[setting] = each | {network: _parse(setting, text)}
        else:
            values[key] = _parse(key, text) if key in SETTINGS else text
    values = {key: setting.default for key, setting in SETTINGS.items()} | values
    _check(values)
    return _nested(values).lock()


def for_network(section: ConfigDict, network: str) -> dict[str, Any]:
    """A section's values for one network."""
    return {
        key: value[short_name(network)] if isinstance(value, dict) else value
        for key, value in section.to_dict().items()
    }


def reading_options(config: ConfigDict) -> dict[str, Any]:
    """The fields of `data.intake.options.Options`."""
    named = {
        role: [names] if isinstance(names, str) else names for role, names in config.columns.items() if names
    }
    keys = ("skip_missing", "skip_conflicts", "classes", "filter", "ignore", "class_level")
    # A config that an earlier version stored lacks some.
    data = {key: config.data[key] for key in keys if key in config.data}
    return {"columns": named, "given_split": config.split.given, **data}


def _nested(values: Mapping[str, Any]) -> ConfigDict:
    config = ConfigDict(type_safe=False)
    for key, value in values.items():
        section, _, name = key.rpartition(".")
        if section and section not in config:
            config[section] = ConfigDict(type_safe=False)
        (config[section] if section else config)[name] = value
    return config


def _flat(tree: dict, prefix: str = "") -> dict[str, Any]:
    values: dict[str, Any] = {}
    for name, value in tree.items():
        key = f"{prefix}{name}"
        values |= _flat(value, f"{key}.") if isinstance(value, dict) and key not in SETTINGS else {key: value}
    return values


def _run_file(name: str) -> dict:
    packaged = {path.stem: path for path in sorted(_PACKAGED.glob("*.py"))}
    path = Path(name).expanduser()
    if not path.is_file():
        if name.removesuffix(".py") not in packaged:
            raise InputError(
                f"There is no config {name}. Name a Python file, or one of {', '.join(packaged)}."
            )
        path = packaged[name.removesuffix(".py")]
    try:
        return runpy.run_path(str(path))["get_config"]().to_dict()
    except Exception as error:  # The file is the user's own program.
        raise InputError(
            f"{path} gave no config ({type(error).__name__}: {error}). "
            "It must define get_config(), which returns a ConfigDict."
        ) from error


def _parse(key: str, text: str) -> Any:
    default = SETTINGS[key].default
    if SETTINGS[key].per_network and text.startswith("{"):
        return _literal(text)
    if isinstance(default, str):
        return text
    if isinstance(default, tuple):
        items = [item.strip(" '\"") for item in text.strip("()[] ").split(",")]
        are_names = key.startswith(("data.", "columns."))
        return tuple(item if are_names else _literal(item) for item in items if item)
    return _literal(text.capitalize() if isinstance(default, bool) else text)


def _literal(text: str) -> Any:
    with contextlib.suppress(ValueError, SyntaxError):
        return ast.literal_eval(text)
    return text


def _check(values: Mapping[str, Any]) -> None:
    for key, value in values.items():
        if key not in SETTINGS:
            close = difflib.get_close_matches(key, SETTINGS, 1)
            mend = f"Did you mean config.{close[0]}?" if close else "docs/configs.md lists the settings."
            raise InputError(f"config.{key} is not a setting. {mend}")
        setting = SETTINGS[key]
        each = {key: value}
        if setting.per_network and isinstance(value, dict):
            members = [short_name(name) for name in values["members"]]
            if unknown := [name for name in value if name not in (*NETWORKS, *members)]:
                raise InputError(
                    f"config.{key} names {some(unknown)}. The networks are {', '.join(NETWORKS)}."
                )
            if absent := [name for name in members if name not in value]:
                raise InputError(
                    f"config.{key} has no value for {absent[0]}. Set --config.{key}.{absent[0]}, "
                    f"or one value for every network with --config.{key}."
                )
            each = {f"{key}.{name}": item for name, item in value.items()}
        for name, item in each.items():
            if not setting.allows(item):
                raise InputError(f"config.{name} is {item!r}. It must be {setting.wanted}.")
    _check_lattices(values)
    _check_stages(values)


def _check_stages(values: Mapping[str, Any]) -> None:
    """A setting that asks for a stage's result is not silently ignored when that stage is off."""
    needs = {
        "localize.crop": (values["localize.crop"], "localize.enabled"),
        "localize.control": (values["localize.control"], "localize.crop"),
        "evaluate.final": (values["evaluate.final"] == "whale", "whale.enabled"),
    }
    for key, (asked, needed) in needs.items():
        if asked and not values[needed]:
            raise InputError(
                f"config.{key}={values[key]} needs config.{needed}. "
                f"Set --config.{needed}=True, or --config.{key}={SETTINGS[key].default}."
            )
    tuned = [key for key in ("whale.enabled", "sweep.enabled") if values[key]]
    if tuned and not values["split.shares"][1]:
        raise InputError(
            f"config.{tuned[0]} needs validation rows, and config.split.shares gives them none. "
            f"Give them a share, or set --config.{tuned[0]}=False."
        )
    if strangers := [name for name in values["whale.extractors"] if name not in values["members"]]:
        raise InputError(f"config.whale.extractors names {some(strangers)}. Add it to config.members.")


def _check_lattices(values: Mapping[str, Any]) -> None:
    shape, members = values["shifting.shape"], len(values["members"])
    lattices = {"shifting": (values["shifting.rho"], values["shifting.stride"])}
    if values["sweep.enabled"]:
        lattices["sweep"] = (max(values["sweep.rhos"]), min(values["sweep.strides"]))
    for section, (rho, stride) in lattices.items():
        offsets = lattice(rho, stride, shape)
        if len(offsets) < members:
            raise InputError(
                f"config.{section}: rho={rho} and stride={stride} give {len(offsets)} shifts, and each of "
                f"the {members} members needs one. Raise rho or lower the stride."
            )
        if 2 * offsets.max() >= values["data.size"]:
            raise InputError(
                f"config.{section}: rho={rho} shifts by up to {offsets.max()} pixels, which wraps round an "
                f"image of {values['data.size']}. Lower rho or raise config.data.size."
            )
