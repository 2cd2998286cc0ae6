"""Lesions drawn by code, in HAM10000's layout, for the demo and the tests."""

import dataclasses
import shutil
import tempfile
from pathlib import Path

import filelock
import numpy as np
import pandas as pd
from PIL import Image

from jaxlesion.data.published import GENERATED_PREFIX
from jaxlesion.errors import InputError

_SKIN = np.array([226, 178, 160])


@dataclasses.dataclass(frozen=True)
class _Look:
    """One class: its share of lesions, two colours, how finely they alternate, and its border's ripple."""

    share: float
    colour: tuple[int, int, int]
    marks: tuple[int, int, int]
    grain: float
    ripple: float


_LOOKS = {
    "nv": _Look(0.36, (140, 88, 52), (122, 74, 44), 6, 0.03),
    "mel": _Look(0.16, (44, 30, 32), (70, 84, 132), 9, 0.16),
    "bkl": _Look(0.14, (176, 146, 70), (104, 84, 40), 26, 0.07),
    "bcc": _Look(0.11, (214, 140, 176), (120, 110, 168), 15, 0.09),
    "akiec": _Look(0.09, (216, 96, 72), (246, 226, 196), 30, 0.13),
    "vasc": _Look(0.07, (176, 20, 56), (112, 16, 84), 18, 0.04),
    "df": _Look(0.07, (128, 112, 104), (238, 234, 228), 5, 0.03),
}


def draw_dataset(folder: Path, *, lesions: int, size: int, seed: int) -> Path:
    """Fills `folder` with one to three images of each lesion, `size` pixels square, with masks and a table.

    A folder drawn before is kept if it has these settings, and drawn again if not.
    """
    settings = f"Drawn by code, not real lesions: lesions={lesions}, size={size}, seed={seed}\n"
    record = folder / "GENERATED.txt"
    folder.parent.mkdir(parents=True, exist_ok=True)
    # Runs that start together wait for one of them to draw.
    with filelock.FileLock(folder.with_name(f".{folder.name}.lock")):
        if record.exists() and record.read_text() == settings:
            return folder
        if folder.exists() and not record.exists() and any(folder.iterdir()):
            raise InputError(f"{folder} holds other files. Name an empty folder for the generated lesions.")
        with tempfile.TemporaryDirectory(prefix=".", dir=folder.parent) as scratch:
            drawn = Path(scratch) / "drawn"
            _draw_into(drawn, lesions, size, seed)
            (drawn / record.name).write_text(settings)
            shutil.rmtree(folder, ignore_errors=True)
            drawn.rename(folder)
    return folder


def _draw_into(folder: Path, lesions: int, size: int, seed: int) -> None:
    for name in ("images", "masks"):
        (folder / name).mkdir(parents=True)
    bounds = np.cumsum([look.share for look in _LOOKS.values()])
    names = np.array(list(_LOOKS))[np.searchsorted(bounds, (np.arange(lesions) + 0.5) / lesions)]
    rng = np.random.default_rng(seed)
    rows: list[tuple[str, str, str, str]] = []
    for lesion, name in enumerate(rng.permutation(names)):
        for _ in range(rng.choice([1, 2, 3], p=[0.7, 0.22, 0.08])):
            image = f"{GENERATED_PREFIX}{len(rows):07d}"
            pixels, mask = _draw(np.random.default_rng([seed, 1, lesion]), rng, _LOOKS[name], size)
            Image.fromarray(pixels).save(folder / "images" / f"{image}.jpg", quality=90)
            Image.fromarray(mask).save(folder / "masks" / f"{image}_segmentation.png")
            rows.append((f"{GENERATED_PREFIX}L{lesion:06d}", image, name, "drawn"))
    table = pd.DataFrame(rows, columns=["lesion_id", "image_id", "dx", "dx_type"])
    people = np.random.default_rng([seed, 2])
    metadata = {
        "age": people.integers(4, 18, lesions) * 5,
        "sex": people.choice(["female", "male"], lesions),
        "localization": people.choice(["back", "trunk", "face", "lower extremity"], lesions),
    }
    numbers = pd.factorize(table["lesion_id"])[0]
    table = table.assign(**{name: values[numbers] for name, values in metadata.items()})
    table.to_csv(folder / "metadata.csv", index=False)


def _draw(
    lesion: np.random.Generator, view: np.random.Generator, look: _Look, size: int
) -> tuple[np.ndarray, np.ndarray]:
    """One image and its mask. `lesion` draws what all its images share, and `view` the camera and light."""
    axis = np.linspace(-1, 1, size, dtype=np.float32)
    centre, turn = complex(*view.uniform(-0.15, 0.15, 2)), complex(np.exp(2j * np.pi * view.random()))
    points = (axis + 1j * axis[:, None] - centre) * turn / view.uniform(0.9, 1.1)

    angles, phases = np.angle(points), lesion.uniform(0, 2 * np.pi, 3).tolist()
    ripples = sum(np.cos(lobes * angles + phase) for lobes, phase in zip((2, 3, 5), phases, strict=True))
    depth = lesion.uniform(0.45, 0.65) * (1 + look.ripple * ripples / 1.5) - np.abs(points)
    waves = look.grain * np.exp(1j * (lesion.uniform(0, np.pi) + np.array([0, 1, 2]) * np.pi / 3))
    pattern = sum(
        np.cos((points * wave).real + phase) for wave, phase in zip(waves.tolist(), phases, strict=True)
    )

    marked = np.clip(pattern - 0.3, 0, 1)[..., None]
    inside = look.colour + marked * np.subtract(look.marks, look.colour) + lesion.normal(0, 10, 3)
    skin = _SKIN * lesion.uniform(0.88, 1.05) + lesion.normal(0, 4, 3)
    pixels = skin + np.clip(0.5 + depth / 0.08, 0, 1)[..., None] * (inside - skin)
    pixels = pixels * view.uniform(0.9, 1.1) + view.normal(0, 4, (size, size, 1))
    return pixels.clip(0, 255).astype(np.uint8), depth > 0
