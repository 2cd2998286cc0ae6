"""Cache keys: the settings and fingerprints that a stored result depends on."""

import json
from typing import Any

from jaxlesion.config.schema import SETTINGS
from jaxlesion.errors import InputError, some

Key = dict[str, Any]


def changes(stored: Key, wanted: Key) -> list[str]:
    """In words. A setting that is newer than the stored key counts as having been at its default."""
    defaults = {name: setting.default for name, setting in SETTINGS.items()}
    before, now = _flat(defaults) | _flat(stored), _flat(wanted)
    return [
        f"{name} is not the same"
        if name.endswith("fingerprint")
        else f"{name} was {before.get(name)}, now {value}"
        for name, value in now.items()
        if before.get(name) != value
    ]


def require_same(stored: Key, wanted: Key, what: str) -> None:
    """Trained work is never reused under other settings, and never overwritten."""
    if found := changes(stored, wanted):
        raise InputError(f"{what} with other settings or data: {some(found, 3)}. Use a new --workdir.")


def section(name: str, record: Any, *only: str) -> Key:
    """A section's settings, or `only` some, by the names that follow `--config.`."""
    return {f"{name}.{key}": value for key, value in vars(record).items() if key in only or not only}


def _flat(key: Key, prefix: str = "") -> Key:
    flat: Key = {}
    for name, value in json.loads(json.dumps(key)).items():
        flat |= _flat(value, f"{prefix}{name}.") if isinstance(value, dict) else {prefix + name: value}
    return flat
