"""timm's variants of each family, as rows. Checking a name here needs neither JAX nor a download."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

# A mean and a deviation for each channel, of pixels in [0, 1].
IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CENTRED = (0.5, 0.5, 0.5), (0.5, 0.5, 0.5)
_CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)


class Transformer(NamedTuple):
    """`grid` is the side, in patches, of the stored position embeddings.

    With `class_position` the class token has one too. `gated` has SwiGLU for the GELU in each block.
    """

    width: int
    depth: int
    heads: int
    patch: int
    grid: int
    layer_scale: bool = False
    class_position: bool = True
    registers: int = 0
    gated: bool = False


class ConvNeXt(NamedTuple):
    """`width` is the first stage's. A `convolutional` one stores its linear layers as 1x1 convolutions."""

    depths: tuple[int, ...]
    width: int
    convolutional: bool = False
    v2: bool = False


class ResNet(NamedTuple):
    """`stem` has the channels of one 7x7 convolution, or of three 3x3 ones.

    A bottleneck's 3x3 convolution has `groups`, each of `group_width` channels in the first stage.
    """

    depths: tuple[int, ...]
    bottleneck: bool = True
    stem: tuple[int, ...] = (64,)
    pooled_shortcut: bool = False
    groups: int = 1
    group_width: int = 64


class EfficientNet(NamedTuple):
    """`width` and `depth` scale the `base` network's channels and blocks.

    `stem` and `features` are the first and last convolutions' channels, where they are not 32 and 1,280
    scaled. `tensorflow` gives its "same" padding and BatchNorm's epsilon. `lite` has ReLU6 for SiLU, no
    squeeze-and-excitation, and first and last groups that do not deepen.
    """

    base: str
    width: float = 1.0
    depth: float = 1.0
    stem: int = 0
    features: int = 0
    tensorflow: bool = False
    lite: bool = False


Variant = Transformer | EfficientNet | ConvNeXt | ResNet

_SIZES = {
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "medium": (512, 12, 8),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
    "giant": (1536, 40, 24),
}
_DINOV2 = {
    size: Transformer(*_SIZES[size], 14, 37, layer_scale=True, gated=size == "giant")
    for size in ("small", "base", "large", "giant")
}


def _transformers(kind: str, patches: dict[str, tuple[int, ...]], **fields: Any) -> dict[str, Transformer]:
    """`patches` has each size's patch sides. Those of 16 and 32 pixels were also trained on larger images."""
    return {
        f"{kind}_{size}_patch{patch}_{side}": Transformer(*_SIZES[size], patch, side // patch, **fields)
        for size in patches
        for patch in patches[size]
        for side in ((224, 384) if patch >= 16 else (224,))
    }


_VIT = {
    **{f"vit_{size}_patch14_dinov2": row for size, row in _DINOV2.items()},
    **{
        f"vit_{size}_patch14_reg4_dinov2": row._replace(class_position=False, registers=4)
        for size, row in _DINOV2.items()
    },
    **_transformers("vit", dict(tiny=(16,), small=(8, 16, 32), base=(8, 16, 32), large=(16, 32), huge=(14,))),
    **_transformers("deit", dict(tiny=(16,), small=(16,), base=(16,))),
    **_transformers(
        "deit3",
        dict(small=(16,), medium=(16,), base=(16,), large=(16,), huge=(14,)),
        layer_scale=True,
        class_position=False,
    ),
}
_SCALES = {
    "b0": (1.0, 1.0),
    "b1": (1.0, 1.1),
    "b2": (1.1, 1.2),
    "b3": (1.2, 1.4),
    "b4": (1.4, 1.8),
    "b5": (1.6, 2.2),
    "b6": (1.8, 2.6),
    "b7": (2.0, 3.1),
    "b8": (2.2, 3.6),
    "l2": (4.3, 5.3),
}
_PORTED = {
    **{f"efficientnet_{name}": EfficientNet("v1", *scale) for name, scale in _SCALES.items()},
    **{f"efficientnet_lite{n}": EfficientNet("v1", *_SCALES[f"b{n}"], 32, 1280, lite=True) for n in range(5)},
    "efficientnetv2_s": EfficientNet("v2_s", stem=24),
    "efficientnetv2_m": EfficientNet("v2_m", stem=24),
    "efficientnetv2_l": EfficientNet("v2_l"),
    "efficientnetv2_xl": EfficientNet("v2_xl"),
}
_EFFICIENTNET = {
    **_PORTED,
    **{f"tf_{name}": row._replace(tensorflow=True) for name, row in _PORTED.items()},
    **{f"tf_efficientnetv2_b{n}": EfficientNet("v2_b", *_SCALES[f"b{n}"], tensorflow=True) for n in range(4)},
    "efficientnetv2_rw_t": EfficientNet("v2_s", 0.8, 0.9, stem=24),
    "efficientnetv2_rw_s": EfficientNet("v2_rw_s", stem=24, features=1792),
    "efficientnetv2_rw_m": EfficientNet("v2_rw_m", 1.2, stem=32, features=2152),
}
_MOBILENET = {
    "mobilenetv2_100": EfficientNet("mobilenet", lite=True),
    "mobilenetv2_050": EfficientNet("mobilenet", 0.5, features=1280, lite=True),
    "mobilenetv2_140": EfficientNet("mobilenet", 1.4, lite=True),
    "mobilenetv2_110d": EfficientNet("mobilenet", 1.1, 1.2, 32, 1280, lite=True),
    "mobilenetv2_120d": EfficientNet("mobilenet", 1.2, 1.4, 32, 1280, lite=True),
}
_CONVNEXT_SIZES = {
    "tiny": ConvNeXt((3, 3, 9, 3), 96),
    "atto": ConvNeXt((2, 2, 6, 2), 40, convolutional=True),
    "femto": ConvNeXt((2, 2, 6, 2), 48, convolutional=True),
    "pico": ConvNeXt((2, 2, 6, 2), 64, convolutional=True),
    "nano": ConvNeXt((2, 2, 8, 2), 80, convolutional=True),
    "small": ConvNeXt((3, 3, 27, 3), 96),
    "base": ConvNeXt((3, 3, 27, 3), 128),
    "large": ConvNeXt((3, 3, 27, 3), 192),
}
_CONVNEXT = {
    **{f"convnext_{size}": row for size, row in _CONVNEXT_SIZES.items()},
    "convnext_xlarge": ConvNeXt((3, 3, 27, 3), 256),
    **{f"convnextv2_{size}": row._replace(v2=True) for size, row in _CONVNEXT_SIZES.items()},
    "convnextv2_huge": ConvNeXt((3, 3, 27, 3), 352, v2=True),
}
_LAYERS = {
    18: ResNet((2, 2, 2, 2), bottleneck=False),
    26: ResNet((2, 2, 2, 2)),
    34: ResNet((3, 4, 6, 3), bottleneck=False),
    50: ResNet((3, 4, 6, 3)),
    101: ResNet((3, 4, 23, 3)),
    152: ResNet((3, 8, 36, 3)),
    200: ResNet((3, 24, 36, 3)),
}
_RESNET = {
    **{f"resnet{n}": row for n, row in _LAYERS.items()},
    **{f"resnet{n}c": _LAYERS[n]._replace(stem=(32, 32, 64)) for n in (50, 101, 152)},
    **{f"resnet{n}s": _LAYERS[n]._replace(stem=(64, 64, 128)) for n in (50, 101, 152)},
    **{f"resnet{n}d": row._replace(stem=(32, 32, 64), pooled_shortcut=True) for n, row in _LAYERS.items()},
    "resnet10t": ResNet((1, 1, 1, 1), False, (24, 32, 64), pooled_shortcut=True),
    "resnet14t": ResNet((1, 1, 1, 1), True, (24, 32, 64), pooled_shortcut=True),
    "resnet26t": ResNet((2, 2, 2, 2), True, (24, 32, 64), pooled_shortcut=True),
    **{f"wide_resnet{n}_2": _LAYERS[n]._replace(group_width=128) for n in (50, 101)},
    "resnext50d_32x4d": ResNet((3, 4, 6, 3), True, (32, 32, 64), True, groups=32, group_width=4),
    **{
        f"resnext{n}_{groups}x{width}d": _LAYERS[n]._replace(groups=groups, group_width=width)
        for n, groups, width in [(50, 32, 4), (101, 64, 4), *((101, 32, width) for width in (4, 8, 16, 32))]
    },
}
FAMILIES: dict[str, Mapping[str, Variant]] = {
    "ViT": _VIT,
    "EfficientNet": _EFFICIENTNET,
    "ConvNeXt": _CONVNEXT,
    "ResNet": _RESNET,
    "MobileNetV2": _MOBILENET,
}
IN_TRANSFORMERS_LAYOUT = {f"facebook/dinov2-{size}": _DINOV2[size] for size in ("small", "base", "large")}


def of_repository(repository: str) -> Variant | None:
    """The row of `timm/ARCHITECTURE.TAG`, or of one of `IN_TRANSFORMERS_LAYOUT`."""
    if match := re.fullmatch(r"timm/(\w+)\.\w+", repository):
        return next((rows[match[1]] for rows in FAMILIES.values() if match[1] in rows), None)
    return IN_TRANSFORMERS_LAYOUT.get(repository)


def normalisation(repository: str) -> tuple[tuple[float, ...], tuple[float, ...]]:
    """What timm 1.1 has for its weights of these families, for when their own config is out of reach."""
    if re.search(r"\.(clip_|bamboo)", repository):
        return _CLIP
    centred = r"\.(ap_|ra4_)|/vit_.*\.(augreg|orig|sam)|/tf_efficientnet(_lite|v2_([sml]\.|xl|b3\.in21k))"
    return CENTRED if re.search(centred, repository) else IMAGENET
