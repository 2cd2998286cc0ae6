"""EXIF orientation, from metadata that may be damaged."""

from PIL import ExifTags, Image

_TAG = ExifTags.Base.Orientation
TRANSPOSES = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = (5, 6, 7, 8)


def orientation(picture: Image.Image) -> int:
    """The EXIF orientation, 1 to 8, that is still to be applied. An unreadable one counts as 1."""
    if picture.format == "PNG":
        picture.load()  # Its EXIF may follow the pixels, and their faults are not to be passed over.
    try:
        value = picture.getexif().get(_TAG)
        found = int(value) if value is not None and value in TRANSPOSES else 1
    except Exception:  # Pillow parses tags as they are asked for, and fails in many ways.
        return 1
    if picture.format == "TIFF" and found != 1:
        picture.load()  # Pillow turns a TIFF itself, as it loads.
        return 1
    return found


def set_orientation(picture: Image.Image, value: int) -> None:
    """Leaves only this tag to be saved, since `ImageOps.exif_transpose` fails on any mistyped one."""
    picture.getexif()[_TAG] = value
    if value != 1:
        exif = Image.Exif()
        exif[_TAG] = value
        picture.info["exif"] = exif.tobytes()
        for key in ("xmp", "XML:com.adobe.xmp"):
            picture.info.pop(key, None)
