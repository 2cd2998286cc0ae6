"""The picture in a DICOM file. Needs the extra `dicom`."""

import io

import numpy as np
import pydicom
from PIL import Image
from pydicom import encaps, pixels, uid

from jaxlesion.data.decoding.depth import to_eight_bits


def read(content: bytes) -> pydicom.Dataset:
    """The file's elements, with the pixels not yet decoded."""
    dataset = pydicom.dcmread(io.BytesIO(content), force=True)
    if "PixelData" not in dataset:
        raise ValueError("it holds no DICOM pixel data")
    if "TransferSyntaxUID" not in dataset.file_meta:
        implicit, _ = dataset.original_encoding
        syntax = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


def picture_in(dataset: pydicom.Dataset) -> Image.Image:
    """The only frame, with its ICC profile."""
    picture = _colour_jpeg(dataset) or Image.fromarray(_samples(dataset))
    for holder in (*dataset.get("OpticalPathSequence", [])[:1], dataset):
        if profile := holder.get("ICCProfile"):
            picture.info["icc_profile"] = profile
    return picture


def _colour_jpeg(dataset: pydicom.Dataset) -> Image.Image | None:
    """Left to Pillow, it decodes at a reduced size, and to the same pixels as the JPEG file would."""
    if dataset.file_meta.TransferSyntaxUID != uid.JPEGBaseline8Bit or dataset.SamplesPerPixel != 3:
        return None
    frame = next(encaps.generate_frames(dataset.PixelData, number_of_frames=1))
    picture = Image.open(io.BytesIO(frame), formats=("JPEG",))
    # A stream with neither marker does not say whether it holds RGB, and Pillow would take it for YCbCr.
    is_marked = "jfif" in picture.info or "adobe_transform" in picture.info
    return picture if is_marked or dataset.PhotometricInterpretation != "RGB" else None


def _samples(dataset: pydicom.Dataset) -> np.ndarray:
    values, kind = pixels.pixel_array(dataset), dataset.PhotometricInterpretation
    if kind == "PALETTE COLOR":
        return to_eight_bits(pixels.apply_color_lut(values, dataset).astype(np.uint16))
    if values.ndim == 2 and dataset.get("WindowWidth") and dataset.get("WindowCenter") is not None:
        # The linear window of PS3.3 C.11.2.1.2. The first is the default, if there are several.
        centre, width = (float(np.ravel(dataset[name].value)[0]) for name in ("WindowCenter", "WindowWidth"))
        shares = (pixels.apply_modality_lut(values, dataset) - (centre - 0.5)) / max(width - 1, 1e-6) + 0.5
        levels = np.rint(255 * shares.clip(0, 1)).astype(np.uint8)
    else:
        bits = dataset.BitsStored
        if values.min() < 0:
            values = values.astype(np.int64) + (1 << (bits - 1))
        if bits == 16:
            levels = to_eight_bits(values)
        else:
            levels = (values >> (bits - 8) if bits >= 8 else values * (255 / (2**bits - 1))).astype(np.uint8)
    return 255 - levels if kind == "MONOCHROME1" else levels
