"""Finds and reads a backbone's starting weights."""

import os
from pathlib import Path

import jax
import safetensors.numpy

from jaxlesion.backbones import hub
from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.backbones.classifier import with_new_head
from jaxlesion.backbones.importers.published import Published, from_flax, from_published
from jaxlesion.backbones.layers import Chain
from jaxlesion.data.downloads.download import download
from jaxlesion.errors import InputError
from jaxlesion.runtime.files import cache_dir
from jaxlesion.runtime.progress import say

__all__ = ["PRETRAINED", "fetch", "random", "read", "starting", "with_new_head"]
# Both mean the backbone's own weights, whatever they were trained on.
PRETRAINED = ("imagenet", "pretrained")


def starting(backbone: Backbone, source: str | os.PathLike) -> Variables | None:
    """The variables of `PRETRAINED` or a file, which may have a head. None if it starts from `random`."""
    if source == "random":
        return None
    if source not in PRETRAINED:
        return read(backbone, Path(source).expanduser())
    own = backbone.weights
    if isinstance(own, Published):
        return read(backbone, fetch(backbone))
    if isinstance(own, str | os.PathLike):
        return read(backbone, Path(own).expanduser())
    if own is not None:
        return from_flax(backbone, own() if callable(own) else own, "The weights that it was given")
    if isinstance(backbone.module, Chain):
        raise InputError(f"{backbone.name} has no published weights. Set --config.train.weights=random.")
    say(f"{backbone.name} was given no weights, so it starts from random ones.")
    return None


def fetch(backbone: Backbone) -> Path:
    """The file of its published weights."""
    source = backbone.weights.source
    if "://" in source:
        return download(source, cache_dir("weights") / source.rsplit("/", 1)[1], **backbone.weights.checks)
    return hub.weights(backbone.name, source)


def read(backbone: Backbone, path: Path) -> Variables:
    """The variables in a file like the published one, or where there is none, in Flax's layout."""
    published = backbone.weights if isinstance(backbone.weights, Published) else None
    try:
        tensors = published.read(path) if published else safetensors.numpy.load_file(path)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        like = f"a copy of {published.source}" if published else "a safetensors file of its variables"
        raise InputError(
            f"{path} cannot be read as weights of {backbone.name} ({error}). Replace it with {like}."
        ) from error
    return (from_published if published else from_flax)(backbone, tensors, path)


def random(backbone: Backbone, seed: int) -> Variables:
    """Each layer's own initial values."""
    backbone.layout  # noqa: B018  It says what is wrong with a module that fails.
    # The default generator takes far longer to compile, once for each layer.
    return jax.jit(backbone.init)(jax.random.key(seed, impl="rbg"))
