"""Where the project's own model is. The repository has it, and a wheel does not."""

import os
from pathlib import Path

from jaxlesion.errors import InputError

NAME = "pretrained/ham10000"
_CHECKOUT = Path(__file__).parents[2]


def find() -> Path | None:
    """In the current folder, or else beside the package."""
    return next((path for path in (Path(NAME), _CHECKOUT / NAME) if path.is_dir()), None)


def resolved(source: str | os.PathLike[str]) -> Path:
    """Any other path than `NAME` is itself."""
    if Path(source) != Path(NAME):
        return Path(source).expanduser()
    if not (found := find()):
        raise InputError(
            f"There is no {NAME} in the current folder, and an installed package holds no model. Copy it "
            "from jaxlesion's repository, or train it with --config=ham_single, or name another with --model."
        )
    return found


def short_name(source: str) -> str:
    """For reports, which show no folder of the user's."""
    return NAME if Path(source).match(NAME) else Path(source).name
