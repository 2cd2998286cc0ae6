"""Rows that are quick to compile, and between them reach every branch of the families' code."""

import zlib

import jax
import numpy as np

from jaxlesion.backbones.variants import ConvNeXt, EfficientNet, ResNet, Transformer
from jaxlesion.backbones.zoo import of_variant
from jaxlesion.benchmarks.inputs.seeded import seeded_variables

# Not square, and a whole number of 14 px patches: more of them one way than are stored, and fewer the other.
SHAPE, CLASSES = (70, 98), 3
COTANGENT = np.array([[1.0, -2.0, 0.5], [-1.0, 0.3, 2.0]])

_VIT = dict(embed_dim=24, depth=2, num_heads=3, patch_size=14, img_size=84, dynamic_img_size=True)
_CONVNEXT = dict(depths=(1, 1, 1, 1), dims=(8, 16, 32, 64))
_TENSORFLOW = dict(bn_eps=1e-3, pad_type="same")
# Our row, and how timm makes it.
ROWS = {
    "vit": (Transformer(24, 2, 3, 14, 6), "vit_small_patch16_224", _VIT),
    "dinov2": (Transformer(24, 2, 3, 14, 6, True, gated=True), "vit_giant_patch14_dinov2", _VIT),
    "dinov2_registers": (Transformer(24, 2, 3, 14, 6, True, False, 4), "vit_small_patch14_reg4_dinov2", _VIT),
    "efficientnet": (
        EfficientNet("v1", 0.3, 0.3, tensorflow=True),
        "_gen_efficientnet",
        dict(variant="tf_efficientnet_b0", channel_multiplier=0.3, depth_multiplier=0.3, **_TENSORFLOW),
    ),
    "efficientnetv2": (
        EfficientNet("v2_s", 0.3, 0.1, stem=8, tensorflow=True),
        "_gen_efficientnetv2_s",
        dict(variant="tf_efficientnetv2_s", channel_multiplier=0.3, depth_multiplier=0.1, **_TENSORFLOW),
    ),
    "mobilenetv2": (
        EfficientNet("mobilenet", 0.3, 0.3, features=1280, lite=True),
        "_gen_mobilenet_v2",
        dict(variant="mobilenetv2_100", channel_multiplier=0.3, depth_multiplier=0.3),
    ),
    "convnext": (ConvNeXt((1, 1, 1, 1), 8), "convnext_tiny", _CONVNEXT),
    "convnextv2": (ConvNeXt((1, 1, 1, 1), 8, True, True), "convnextv2_atto", _CONVNEXT),
    "resnet": (ResNet((1, 1, 1, 1), False), "resnet18", dict(layers=(1, 1, 1, 1))),
    "resnext_d": (
        ResNet((1, 1, 1, 1), True, (32, 32, 64), True, 2, 4),
        "resnext50d_32x4d",
        dict(layers=(1, 1, 1, 1), cardinality=2),
    ),
}


def backbone(name):
    return of_variant(ROWS[name][0])


def variables(name):
    seeded = seeded_variables(backbone(name), CLASSES)
    # A gate in every block would otherwise leave little of the image in the logits.
    shrink = 0.4 if name == "efficientnet" else 1
    return jax.tree.map_with_path(
        lambda path, leaf: leaf * shrink if path[-1].key == "variance" else leaf, seeded
    )


def summary(gradients):
    """For each tensor, by name: its norm, and its product with a seeded direction."""

    def direction(key):
        return np.random.RandomState(zlib.crc32(key.encode())).standard_normal(gradients[key].shape)

    return np.array([[np.linalg.norm(g), (g * direction(key)).sum()] for key, g in sorted(gradients.items())])
