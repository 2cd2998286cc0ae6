"""timm's variants of each family, as rows. Checking a name here needs neither JAX nor a download."""

import re
from typing import NamedTuple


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
VARIANTS = {
    **_PORTED,
    **{f"tf_{name}": row._replace(tensorflow=True) for name, row in _PORTED.items()},
    **{f"tf_efficientnetv2_b{n}": EfficientNet("v2_b", *_SCALES[f"b{n}"], tensorflow=True) for n in range(4)},
    "efficientnetv2_rw_t": EfficientNet("v2_s", 0.8, 0.9, stem=24),
    "efficientnetv2_rw_s": EfficientNet("v2_rw_s", stem=24, features=1792),
    "efficientnetv2_rw_m": EfficientNet("v2_rw_m", 1.2, stem=32, features=2152),
}
# The weights that expect pixels in [-1, 1]. The others expect ImageNet's mean and deviation.
CENTRED = re.compile(r"timm/(.*\.(ap_|ra4_)|tf_efficientnet(_lite|v2_([sml]\.|xl|b3\.in21k)))")


def variant(name: object) -> EfficientNet | None:
    """The row of `timm/ARCHITECTURE.TAG`."""
    match = re.fullmatch(r"timm/(\w+)\.\w+", str(name))
    return VARIANTS.get(match[1]) if match else None


def short_name(name: str) -> str:
    """Safe in a file's name and as a config's key."""
    return name.removeprefix("timm/").replace(".", "-")
