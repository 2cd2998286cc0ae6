"""A Hugging Face repository's weights and preprocessing. A file in our own cache comes before the network."""

import json
import re
from pathlib import Path

import huggingface_hub
from huggingface_hub import constants

from jaxlesion.data.integrity import BrokenError, digest, require_unchanged
from jaxlesion.errors import InputError
from jaxlesion.runtime.files import cache_dir
from jaxlesion.runtime.plugins import short_name
from jaxlesion.runtime.progress import say

_WEIGHTS, _CONFIG = "model.safetensors", "config.json"
# The hub's HTTP library fails to connect if it may wait longer than the system can, which is 24 days.
constants.HF_HUB_ETAG_TIMEOUT = min(constants.HF_HUB_ETAG_TIMEOUT, 24 * 3600)


def _placed(name: str, suffix: str) -> Path:
    return cache_dir("weights") / f"{short_name(name)}{suffix}"


def weights(name: str, repository: str) -> Path:
    target = _placed(name, ".safetensors")
    if target.exists():
        try:
            require_unchanged(target)
        except BrokenError as error:
            raise InputError(f"{target} is damaged ({error}). Replace it, or delete it.") from error
        return target
    try:
        return _checked(repository)
    except Exception as error:  # The hub's client raises its own, its HTTP library's and the system's.
        cause = error if isinstance(error, BrokenError) else type(error).__name__
        raise InputError(
            f"The pretrained weights of {name} could not be fetched ({cause}). Download "
            f"{huggingface_hub.hf_hub_url(repository, _WEIGHTS)} and save it as {target}."
        ) from error


def normalisation(repository: str, download: bool) -> tuple[tuple[float, ...], tuple[float, ...]] | None:
    """The mean and deviation in the config of one of timm's repositories, if that can be had."""
    placed = _placed(repository, ".json")
    path = placed if placed.exists() else huggingface_hub.try_to_load_from_cache(repository, _CONFIG)
    if not isinstance(path, str | Path):
        if not download or _placed(repository, ".safetensors").exists():
            return None
        try:
            path = huggingface_hub.hf_hub_download(repository, _CONFIG)
        except Exception as error:
            say(
                f"The {_CONFIG} of {repository} could not be fetched ({type(error).__name__}), so its pixels "
                f"are normalised as timm 1.1 does for such a name. A copy can be saved as {placed}."
            )
            return None
    try:
        config = json.loads(Path(path).read_text())["pretrained_cfg"]
        return tuple(map(float, config["mean"])), tuple(map(float, config["std"]))
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise InputError(
            f"{path} has no mean and std in a pretrained_cfg. Replace it, or delete it."
        ) from error


def _checked(repository: str) -> Path:
    cached = huggingface_hub.try_to_load_from_cache(repository, _WEIGHTS)
    path = Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(repository, _WEIGHTS))
    if _is_damaged(path):
        say(f"{path} is damaged, so it is downloaded again.")
        path = Path(huggingface_hub.hf_hub_download(repository, _WEIGHTS, force_download=True))
        if _is_damaged(path):
            raise BrokenError("what arrived does not have its published SHA-256")
    return path


def _is_damaged(path: Path) -> bool:
    """The hub's cache links a large file to a blob named by its SHA-256, which its client does not check."""
    blob = path.readlink().name if path.is_symlink() else ""
    return bool(re.fullmatch("[0-9a-f]{64}", blob)) and digest(path) != blob
