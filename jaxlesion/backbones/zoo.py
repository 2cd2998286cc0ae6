"""Puts each network together with the source of its weights, and its tensors' names there."""

import dataclasses

from jaxlesion.backbones import (
    convnext,
    darknet,
    efficientnet,
    googlenet,
    nasnet,
    resnet,
    tiny,
    variants,
    vit,
)
from jaxlesion.backbones.backbone import Backbone
from jaxlesion.backbones.importers import names
from jaxlesion.backbones.importers.darknetfile import read_darknet19
from jaxlesion.backbones.importers.kerasfile import read_nasnet_mobile
from jaxlesion.backbones.importers.published import Published
from jaxlesion.backbones.importers.transformersfile import read_dinov2
from jaxlesion.backbones.layers import Chain

_GOOGLENET = Published(
    "https://download.pytorch.org/models/googlenet-1378be20.pth",
    names.GOOGLENET,
    unused=r"aux[12]\..*|.*\.num_batches_tracked",
    checks={"sha256_prefix": "1378be20"},
)
_DARKNET19 = Published(
    "https://data.pjreddie.com/files/darknet19.weights", names.DARKNET19, read=read_darknet19
)
_DARKNET53 = Published("timm/darknet53.c2ns_in1k", names.DARKNET53)
_NASNET = Published(
    "https://storage.googleapis.com/tensorflow/keras-applications/nasnet/NASNet-mobile-no-top.h5",
    names.NASNET,
    read=read_nasnet_mobile,
    checks={"md5": "1ed92395b5b598bdda52abe5c0dbfd63"},
)
# The networks that have no variants.
SINGLE = {
    backbone.name: backbone
    for backbone in (
        Backbone(Chain(googlenet.Stage), *variants.CENTRED, _GOOGLENET, name="googlenet"),
        Backbone(Chain(darknet.Stage19), (0.0,), (1.0,), _DARKNET19, name="darknet19"),
        Backbone(Chain(darknet.Stage53), weights=_DARKNET53, name="darknet53"),
        Backbone(Chain(nasnet.stage), *variants.CENTRED, _NASNET, name="nasnet_mobile"),
        Backbone(Chain(tiny.Stage), name="tiny"),
    )
}


def of_variant(variant: variants.Variant | None, source: str = "") -> Backbone:
    """A family's row, with weights in timm's layout."""
    match variant:
        case variants.Transformer():
            module, modules = (
                Chain(vit.stage, (variant,), variant.depth + 1, variant.patch),
                names.vit(variant),
            )
        case variants.EfficientNet():
            module, modules = Chain(efficientnet.Stage, (variant,)), names.EFFICIENTNET
        case variants.ConvNeXt():
            module, modules = Chain(convnext.Stage, (variant,)), names.CONVNEXT
        case variants.ResNet():
            module, modules = Chain(resnet.Stage, (variant,)), names.resnet(variant)
        case _:
            raise KeyError(source)
    return Backbone(module, weights=Published(source, modules))


def of_repository(repository: str) -> Backbone:
    backbone = of_variant(variants.of_repository(repository), repository)
    if repository not in variants.IN_TRANSFORMERS_LAYOUT:
        return backbone
    published = dataclasses.replace(backbone.weights, unused=r"embeddings\.mask_token", read=read_dinov2)
    return dataclasses.replace(backbone, weights=published)
