"""The one spelling of an image's id, in tables and in file names."""

import os
import re
import unicodedata

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")

_ISIC_ID = re.compile(r"isic(_\d+(?:_downsampled)?)", re.IGNORECASE)


def image_id(text: str) -> str:
    """`images/isic_0024306.JPG` -> `ISIC_0024306`. Ids that are not the ISIC Archive's keep their case."""
    # macOS stores accents in file names as separate characters.
    name = unicodedata.normalize("NFC", text).strip().replace("\\", "/").rpartition("/")[2]
    stem, suffix = os.path.splitext(name)
    if suffix.lower() in IMAGE_SUFFIXES:
        name = stem
    match = _ISIC_ID.fullmatch(name)
    return f"ISIC{match[1].lower()}" if match else name
