"""Which files are images."""

from jaxlesion.data.sources import Source

IMAGE_SUFFIXES = (".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp")


def is_image(source: Source) -> bool:
    """Whether the file may be an image, in a format that is read or not."""
    return source.suffix in IMAGE_SUFFIXES
