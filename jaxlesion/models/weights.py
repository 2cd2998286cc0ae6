"""Finds and reads a network's starting weights."""

import re
from pathlib import Path

import huggingface_hub
import jax
import numpy as np

from jaxlesion.data.download import download
from jaxlesion.data.integrity import BrokenError, digest, require_unchanged
from jaxlesion.errors import InputError
from jaxlesion.models.convert import abstract_variables, from_published
from jaxlesion.models.network import Network, Variables
from jaxlesion.models.variants import short_name
from jaxlesion.models.zoo import ARCHITECTURES, PUBLISHED
from jaxlesion.runtime.files import cache_dir
from jaxlesion.runtime.progress import say

_HUB_FILE = "model.safetensors"


def fetch(name: str) -> Path:
    """The published ImageNet weights. A file that the user put in the cache comes before the network."""
    if name not in PUBLISHED:
        raise InputError(f"{name} has no published weights. Set --config.train.weights=random.")
    source = PUBLISHED[name].source
    if "://" in source:
        return download(source, cache_dir("weights") / source.rsplit("/", 1)[1], **PUBLISHED[name].checks)
    target = cache_dir("weights") / f"{short_name(name)}.safetensors"
    if target.exists():
        try:
            require_unchanged(target)
        except BrokenError as error:
            raise InputError(f"{target} is damaged ({error}). Replace it, or delete it.") from error
        return target
    try:
        return _from_hub(source)
    except Exception as error:  # The hub's client raises its own, its HTTP library's and the system's.
        cause = error if isinstance(error, BrokenError) else type(error).__name__
        raise InputError(
            f"The ImageNet weights of {name} could not be fetched ({cause}). Download "
            f"{huggingface_hub.hf_hub_url(source, _HUB_FILE)} and save it as {target}."
        ) from error


def _from_hub(repository: str) -> Path:
    cached = huggingface_hub.try_to_load_from_cache(repository, _HUB_FILE)
    path = Path(cached if isinstance(cached, str) else huggingface_hub.hf_hub_download(repository, _HUB_FILE))
    if _is_damaged(path):
        say(f"{path} is damaged, so it is downloaded again.")
        path = Path(huggingface_hub.hf_hub_download(repository, _HUB_FILE, force_download=True))
        if _is_damaged(path):
            raise BrokenError("what arrived does not have its published SHA-256")
    return path


def _is_damaged(path: Path) -> bool:
    """The hub's cache links a large file to a blob named by its SHA-256, which its client does not check."""
    blob = path.readlink().name if path.is_symlink() else ""
    return bool(re.fullmatch("[0-9a-f]{64}", blob)) and digest(path) != blob


def read(name: str, path: Path) -> Variables:
    """The variables in a file that has the format and layout of the published one."""
    if name not in PUBLISHED:
        raise InputError(f"{name} cannot start from a file. Set --config.train.weights=random.")
    try:
        tensors = PUBLISHED[name].read(path)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise InputError(
            f"{path} cannot be read as weights of {name} ({error}). "
            f"Replace it with a copy of {PUBLISHED[name].source}."
        ) from error
    return from_published(name, tensors, path)


def with_new_head(name: str, variables: Variables, classes: int) -> Variables:
    """Swaps the head for one of zeros, so that the first gradients do not scramble the backbone."""
    head = jax.tree.map(
        lambda s: np.zeros(s.shape, s.dtype), abstract_variables(name, classes)["params"]["head"]
    )
    return {**variables, "params": {**variables["params"], "head": head}}


def random(name: str, seed: int) -> Variables:
    """Each layer's own initial values."""
    # The default generator takes far longer to compile, once for each layer.
    key = jax.random.key(seed, impl="rbg")
    return jax.jit(Network(ARCHITECTURES[name], 1).init)(key, np.zeros((1, 32, 32, 3), np.float32))
