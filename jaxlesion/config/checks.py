"""From a `ConfigDict` to a `Config`, or to a message that names the setting at fault."""

import difflib
import fnmatch
import functools
from collections.abc import Mapping
from typing import Any

import pydantic
from ml_collections import ConfigDict

from jaxlesion.config.schema import RENAMED, SECTIONS, SETTINGS, SHIFT_MODES, Config, Recipe, member_names
from jaxlesion.errors import InputError, some
from jaxlesion.runtime import plugins

# Names of results, which a user's method may not take.
_RESULTS = ("final", "validation", "shifting", "whale", "probe", *SHIFT_MODES)


def is_per_network(key: str) -> bool:
    return key in SETTINGS and key.startswith("train.") and key.removeprefix("train.") not in Recipe.SHARED


def flat(tree: Any, prefix: str = "") -> dict[str, Any]:
    """By the names that follow `--config.`."""
    values: dict[str, Any] = {}
    for name, value in (tree.to_dict() if isinstance(tree, ConfigDict) else tree).items():
        key = f"{prefix}{name}"
        values |= flat(value, f"{key}.") if isinstance(value, dict) and key not in SETTINGS else {key: value}
    return values


def checked(config: ConfigDict) -> Config:
    values = checked_values(flat(config))

    def section(name: str) -> dict[str, Any]:
        return {key.partition(".")[2]: own for key, own in values.items() if key.startswith(f"{name}.")}

    def recipe(network: str, member: str) -> Recipe:
        return Recipe(
            **{key: _for_network(values, f"train.{key}", network, member) for key in section("train")}
        )

    named = member_names(values["members"])
    train = {network: recipe(network, "") for network in values["members"]}
    train |= {name: recipe(network, name) for name, network in named.items() if name not in train}
    if (stem := values["localize.network"]) not in train:
        # A file that is given for all members is theirs alone.
        given = _for_network(values, "train.weights", stem, "", otherwise="imagenet")
        own = given == "random" or (
            isinstance(values["train.weights"], dict) and stem in values["train.weights"]
        )
        train[stem] = Recipe(weights=given if own else "imagenet")
    top = {key: own for key, own in values.items() if "." not in key}
    records = {name: record(**section(name)) for name, record in SECTIONS.items() if name != "train"}
    settings = plugins.for_json(top | {name: section(name) for name in SECTIONS})
    return Config(**top, **records, train=train, settings=settings)


def checked_values(given: Mapping[str, Any]) -> dict[str, Any]:
    """Every setting, in its own type."""
    values = {key: setting.default for key, setting in SETTINGS.items()}
    for key, value in given.items():
        if key in RENAMED:
            raise InputError(f"config.{key} is now called config.{RENAMED[key]}.")
        if key not in SETTINGS:
            close = difflib.get_close_matches(key, SETTINGS, 1)
            mend = f"Did you mean config.{close[0]}?" if close else "docs/configs.md lists the settings."
            raise InputError(f"config.{key} is not a setting. {mend}")
        if is_per_network(key) and isinstance(value, dict):
            values[key] = {name: _converted(key, own, f"{key}.{name}") for name, own in value.items()}
        elif value is not values[key]:
            values[key] = _converted(key, value, key)
    _check_together(values)
    return values


@functools.cache
def _adapter(key: str) -> pydantic.TypeAdapter:
    annotation: Any = SETTINGS[key].type
    return pydantic.TypeAdapter(annotation, config=pydantic.ConfigDict(allow_inf_nan=False))


def _converted(key: str, value: Any, shown: str) -> Any:
    default = SETTINGS[key].default
    # pydantic would take True for 1.
    if isinstance(value, bool) and not isinstance(default, bool):
        raise InputError(f"config.{shown} is {value}, and it is not a switch. Its default is {default!r}.")
    try:
        return _adapter(key).validate_python(
            (value,) if isinstance(value, str) and isinstance(default, tuple) else value
        )
    except pydantic.ValidationError as error:
        fault = error.errors()[0]
        subject = "Each value" if fault["loc"] and isinstance(default, tuple) else "It"
        wanted = fault["msg"].partition(" should ")[2].partition(", unable")[0].partition(" after valid")[0]
        raise InputError(f"config.{shown} is {value!r}. {subject} must {wanted}.") from None


def fits(network: str, pattern: str) -> bool:
    return any(fnmatch.fnmatchcase(network, own) for own in pattern.split("|"))


def _for_network(
    values: Mapping[str, Any], key: str, network: str, member: str, otherwise: Any = None
) -> Any:
    """A dict's keys are members, networks, or patterns such as `timm/vit_*`. The first that fits counts."""
    if not isinstance(each := values[key], dict):
        return each
    numbered = [member] * (member != (short := plugins.short_name(network)))
    exact = [name for name in (*numbered, network, short) if name in each]
    fitting = exact or [name for name in each if fits(network, name)]
    if not fitting and otherwise is None:
        raise InputError(
            f"config.{key} has no value for {network}. Set --config.{key}.{network}, "
            f"or one value for every network with --config.{key}."
        )
    return each[fitting[0]] if fitting else otherwise


def _check_together(values: Mapping[str, Any]) -> None:
    """A setting that asks for a stage's result is not silently ignored when that stage is off."""
    train = {
        name: {key: _for_network(values, key, network, name) for key in filter(is_per_network, values)}
        for name, network in member_names(values["members"]).items()
    }
    methods = {*values["methods"], *["whale"] * values["whale.enabled"]}
    if not methods:
        raise InputError("config.methods is empty. Name one, such as shifting or probe.")
    needs = {
        "localize.crop": (values["localize.enabled"], "--config.localize.enabled"),
        "localize.control": (values["localize.crop"], "--config.localize.crop"),
        **{
            f"augment.{name}": (
                not values["augment.crop"],
                "--config.augment.crop=0, as a crop is not warped",
            )
            for name in ("degrees", "zoom", "translate")
            if values[f"augment.{name}"]
        },
        "augment.control": ("shifting" in methods, "shifting among --config.methods"),
        "shifting.table": ("shifting" in methods, "shifting among --config.methods"),
        "sweep.enabled": ("shifting" in methods, "shifting among --config.methods"),
        "evaluate.final": (
            values["evaluate.final"] in (*methods, *map(plugins.defined_name, methods)),
            f"to be validation, or one of the methods that are on: {', '.join(sorted(methods))}. "
            "The others need --config.methods or --config.whale.enabled",
        ),
    }
    for key, (met, needed) in needs.items():
        if values[key] != SETTINGS[key].default and not met:
            raise InputError(f"config.{key}={values[key]} needs {needed}.")
    tuned = {
        "whale.enabled": "whale" in methods,
        "sweep.enabled": values["sweep.enabled"],
        "evaluate.final": len(methods) > 1 and values["evaluate.final"] == "validation",
    }
    if any(tuned.values()) and not values["split.shares"][1]:
        key = max(tuned, key=tuned.__getitem__)
        raise InputError(
            f"config.{key}={values[key]} needs validation rows, and config.split.shares gives them none. "
            "Give them a share, or change that setting."
        )
    if strangers := [name for name in values["whale.extractors"] if name not in values["members"]]:
        raise InputError(f"config.whale.extractors names {some(strangers)}. Add it to config.members.")
    for network, own in train.items():
        if "shifting" in methods and not (own["train.epochs"] or own["train.probe_below"]):
            raise InputError(
                f"config.train.epochs is 0 for {network}, and the shift ensemble needs trained members. "
                "For frozen features, set --config.methods=probe."
            )
        if own["train.bits"] not in (8, 32):
            raise InputError(f"config.train.bits is {own['train.bits']}. It must be 8 or 32.")
        if own["train.teacher"] and own["train.loss"] != SETTINGS["train.loss"].default:
            raise InputError(f"{network} has a config.train.teacher, which sets its loss. Unset train.loss.")
        if 0 < own["train.size"] < 32:
            raise InputError(f"config.train.size is {own['train.size']}. It must be 32 or more, or else 0.")
    names = [plugins.defined_name(name) for name in methods if plugins.is_reference(name)]
    if taken := [name for name in names if name in _RESULTS or names.count(name) > 1]:
        raise InputError(f"config.methods: the name {taken[0]} is taken. Give your method another.")
