"""Backbones by name. Only `built` and `find` import JAX, and only `find` may use the network."""

import dataclasses
from typing import TYPE_CHECKING

from jaxlesion.backbones import variants
from jaxlesion.errors import InputError

if TYPE_CHECKING:
    from jaxlesion.backbones.backbone import Backbone

# Our own names, and the weights that each stands for where they are a family's.
NAMES = {
    "mobilenet_v2": "timm/mobilenetv2_100.ra_in1k",
    "googlenet": "",
    "resnet18": "timm/resnet18.a1_in1k",
    "resnet50": "timm/resnet50.a1_in1k",
    "convnext_tiny": "timm/convnext_tiny.fb_in22k_ft_in1k",
    "darknet19": "",
    "darknet53": "",
    "nasnet_mobile": "",
    "tiny": "",
}


def is_known(name: object) -> bool:
    """Whether `find` takes it. Whether timm has weights with that tag shows only when they are fetched."""
    return isinstance(name, str) and (name in NAMES or variants.of_repository(name) is not None)


def check(name: object) -> None:
    """Raises `InputError`, which lists the families, unless `is_known(name)`."""
    if is_known(name):
        return
    architecture = str(name).removeprefix("timm/").partition(".")[0]
    if any(architecture in rows for rows in variants.FAMILIES.values()):
        raise InputError(
            f"{name!r} is not the whole name of published weights. Write timm/{architecture}.TAG, with the "
            "tag that their page on huggingface.co/timm has."
        )
    families = ", ".join(f"{family} ({next(iter(rows))}, ...)" for family, rows in variants.FAMILIES.items())
    raise InputError(
        f"There is no network {name!r}. Name one of {', '.join(NAMES)}; or timm/ARCHITECTURE.TAG, from the "
        f"families {families}; or your own, as FILE.py:NAME. docs/networks.md lists the variants."
    )


def find(name: str, *, download: bool = True) -> Backbone:
    """The backbone of one of `NAMES`, or of a repository such as `timm/resnet34.a1_in1k`.

    A repository of timm's gives its mean and deviation in its `config.json`, if that is cached or downloaded.
    """
    from jaxlesion.backbones import hub

    backbone = built(name)
    given = hub.normalisation(name, download) if name.startswith("timm/") else None
    return dataclasses.replace(backbone, mean=given[0], std=given[1]) if given else backbone


def built(name: str) -> Backbone:
    """From the name alone, with the mean and deviation that timm 1.1 has for it."""
    check(name)
    from jaxlesion.backbones import zoo

    if not (repository := NAMES.get(name, name)):
        return zoo.SINGLE[name]
    mean, std = variants.normalisation(repository)
    return dataclasses.replace(zoo.of_repository(repository), mean=mean, std=std, name=name)
