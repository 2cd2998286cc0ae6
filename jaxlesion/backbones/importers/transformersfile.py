"""Reads DINOv2 from the layout of the transformers library, into timm's."""

import re
from pathlib import Path

import numpy as np

from jaxlesion.backbones.importers.torchfile import read_state_dict

_RENAMED = {
    r"^embeddings\.cls_token": "cls_token",
    r"^embeddings\.position_embeddings": "pos_embed",
    r"^embeddings\.patch_embeddings\.projection": "patch_embed.proj",
    r"^encoder\.layer": "blocks",
    r"attention\.output\.dense": "attn.proj",
    r"layer_scale(.)\.lambda1": r"ls\1.gamma",
    r"^layernorm": "norm",
}


def read_dinov2(path: Path) -> dict[str, np.ndarray]:
    tensors = {}
    for key, tensor in read_state_dict(path).items():
        for theirs, timms in _RENAMED.items():
            key = re.sub(theirs, timms, key)
        tensors[key] = tensor
    for query in [key for key in tensors if ".attention.attention.query." in key]:
        parts = [tensors.pop(query.replace("query", part)) for part in ("query", "key", "value")]
        tensors[query.replace("attention.attention.query", "attn.qkv")] = np.concatenate(parts)
    return tensors
