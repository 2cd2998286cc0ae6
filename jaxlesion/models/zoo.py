"""Every network by name: where its ImageNet weights are, and what their tensors are called there."""

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from jaxlesion.models import efficientnet
from jaxlesion.models.convnext import CONVNEXT_TINY
from jaxlesion.models.darknet import DARKNET19, DARKNET53
from jaxlesion.models.darknetfile import read_darknet19
from jaxlesion.models.googlenet import GOOGLENET
from jaxlesion.models.kerasfile import read_nasnet_mobile
from jaxlesion.models.mobilenet import MOBILENET_V2
from jaxlesion.models.nasnet import NASNET_MOBILE
from jaxlesion.models.network import Architecture
from jaxlesion.models.resnet import RESNET18, RESNET50
from jaxlesion.models.tiny import TINY
from jaxlesion.models.torchfile import read_state_dict
from jaxlesion.models.variants import CENTRED, variant


class _WithTimm(dict):
    """A table by our names, which also answers for `timm/NAME`."""

    def __init__(self, of_timm: Callable[[str], Any], ours: dict) -> None:
        super().__init__(ours)
        self._of_timm = functools.cache(of_timm)

    def __contains__(self, name: object) -> bool:
        return super().__contains__(name) or variant(name) is not None

    def __missing__(self, name: str) -> Any:
        if name not in self:
            raise KeyError(name)
        return self._of_timm(name)


def _timm_architecture(name: str) -> Architecture:
    row: Any = variant(name)
    stage = functools.partial(efficientnet.Stage, variant=row)
    return Architecture(stage, (0.5,) * 3, (0.5,) * 3) if CENTRED.match(name) else Architecture(stage)


ARCHITECTURES: dict[str, Architecture] = _WithTimm(
    _timm_architecture,
    {
        "mobilenet_v2": MOBILENET_V2,
        "googlenet": GOOGLENET,
        "resnet18": RESNET18,
        "resnet50": RESNET50,
        "convnext_tiny": CONVNEXT_TINY,
        "darknet19": DARKNET19,
        "darknet53": DARKNET53,
        "nasnet_mobile": NASNET_MOBILE,
        "tiny": TINY,
    },
)


@dataclasses.dataclass(frozen=True)
class Published:
    """`source` is a Hugging Face repository, or an address whose file `download` holds to `checks`.

    The first pattern of `modules` that matches one of our modules' paths gives its published name; a
    BatchNorm's path ends in `/bn`. `unused` matches the published tensors that we have no use for.
    """

    source: str
    modules: dict[str, str]
    unused: str = r".*\.num_batches_tracked"
    read: Callable[[Path], dict[str, np.ndarray]] = read_state_dict
    checks: dict[str, Any] = dataclasses.field(default_factory=dict)


_RESNET = {
    r"stage0/stem/(conv|bn)": r"\g<1>1",
    r"stage(.)/block(.)/unit(.)/(conv|bn)": r"layer\1.\2.\4\3",
    r"stage(.)/block0/shortcut/conv": r"layer\1.0.downsample.0",
    r"stage(.)/block0/shortcut/bn": r"layer\1.0.downsample.1",
    r"head": "fc",
}
_GOOGLENET = {
    r"stage./(conv.)/(conv|bn)": r"\1.\2",
    r"stage./(inception..)/branch1/(conv|bn)": r"\1.branch1.\2",
    r"stage./(inception..)/(branch.)_(.)/(conv|bn)": r"\1.\2.\3.\4",
    r"head": "fc",
}
_CONVNEXT = {
    r"stage0/conv": "stem.0",
    r"stage0/norm": "stem.1",
    r"stage4/pooled_norm": "head.norm",
    r"head": "head.fc",
} | {
    f"stage{stage + 1}/{ours}": f"stages.{stage}.{theirs}"
    for stage in range(4)
    for ours, theirs in {
        r"norm": "downsample.0",
        r"conv": "downsample.1",
        r"block(.)": r"blocks.\1",
        r"block(.)/(conv_dw|norm)": r"blocks.\1.\2",
        r"block(.)/(fc.)": r"blocks.\1.mlp.\2",
    }.items()
}
_DARKNET19 = {r"stage./unit(\d+)/(conv|bn)": r"\2\1", r"head": "head"}
_DARKNET53 = {
    r"stage0/stem/(conv|bn)": r"stem.conv1.\1",
    r"stage(.)/down/(conv|bn)": r"stages.\1.conv_down.\2",
    r"stage(.)/block(.)_(.)/(conv|bn)": r"stages.\1.blocks.\2.conv\3.\4",
    r"head": "head.fc",
}
_CELL = r"stage./(normal|reduction)_(\w+)"
_NASNET = {
    r"stage0/stem/(conv|bn)": r"stem_\g<1>1",
    rf"{_CELL}/squeeze/(conv|bn)": r"\1_\3_1_\2",
    rf"{_CELL}/adjust/conv": r"adjust_conv_projection_\2",
    rf"{_CELL}/adjust/conv(.)": r"adjust_conv_\3_\2",
    rf"{_CELL}/adjust/bn": r"adjust_bn_\2",
    rf"{_CELL}/(\w+)/filter(.)": r"separable_conv_\4_\1_\3_\2.depthwise",
    rf"{_CELL}/(\w+)/mix(.)/conv": r"separable_conv_\4_\1_\3_\2.pointwise",
    rf"{_CELL}/(\w+)/mix(.)/bn": r"separable_conv_\4_bn_\1_\3_\2",
}

PUBLISHED: dict[str, Published] = _WithTimm(
    lambda name: Published(name, efficientnet.NAMES),
    {
        "mobilenet_v2": Published("timm/mobilenetv2_100.ra_in1k", efficientnet.NAMES),
        "googlenet": Published(
            "https://download.pytorch.org/models/googlenet-1378be20.pth",
            _GOOGLENET,
            unused=r"aux[12]\..*|.*\.num_batches_tracked",
            checks={"sha256_prefix": "1378be20"},
        ),
        "resnet18": Published("timm/resnet18.a1_in1k", _RESNET),
        "resnet50": Published("timm/resnet50.a1_in1k", _RESNET),
        "convnext_tiny": Published("timm/convnext_tiny.fb_in22k_ft_in1k", _CONVNEXT),
        "darknet19": Published(
            "https://data.pjreddie.com/files/darknet19.weights", _DARKNET19, read=read_darknet19
        ),
        "darknet53": Published("timm/darknet53.c2ns_in1k", _DARKNET53),
        "nasnet_mobile": Published(
            "https://storage.googleapis.com/tensorflow/keras-applications/nasnet/NASNet-mobile-no-top.h5",
            _NASNET,
            read=read_nasnet_mobile,
            checks={"md5": "1ed92395b5b598bdda52abe5c0dbfd63"},
        ),
    },
)
