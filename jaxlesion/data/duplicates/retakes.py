"""Second photographs taken from much the same position, and copies that are as little changed.

Cheap descriptors propose a few neighbours for each image. A pair counts if the fine texture of the two lines
up, by phase correlation, under some shift and a small turn or zoom. No network is needed.
"""

import functools
import itertools
from collections.abc import Sequence

import numpy as np
from PIL import Image
from scipy import fft, ndimage, sparse

from jaxlesion.data.images import ImageFile, attempt, opened, upright
from jaxlesion.data.parallel import map_images, map_threads

_SIDE, _COLOUR_SIDE = 64, 6
_NEIGHBOURS = 4
# Degrees and zoom. The last is the control: a round edge lines up as well upside down, and texture does not.
_VIEWS = ((0, 1), (-6, 1), (6, 1), (-12, 1), (12, 1), (0, 0.9), (0, 1.11), (0, 0.8), (0, 1.25), (180, 1))
# Turns are made as if the images were 4:3, as most dermoscopy is.
_ASPECT = 0.75
# How far a pair's score must be above that of unrelated images, since a ruler or a logo on every image raises
# both; and the bounds of the resulting threshold.
_MARGIN, _LEAST, _SURE = 0.1, 0.125, 0.6
_UNRELATED_PAIRS, _FEWEST_UNRELATED = 500, 30
# The likeness of two coarse pictures above which one may be a flipped or quarter-turned copy of the other.
_TURNED_COPY = 0.9
_CHUNK = 64
_CELL_ROWS, _CELLS_SEARCHED = 1500, 4
_HANN = np.sin(np.pi * (np.arange(_SIDE, dtype=np.float32) + 0.5) / _SIDE)
_WINDOW = np.outer(_HANN, _HANN)


def find_retakes(files: Sequence[ImageFile]) -> list[tuple[int, int]]:
    """Pairs of indices into `files`, which come in the order of their hashes."""
    greys = np.zeros((len(files), _SIDE, _SIDE), np.uint8)
    colours = np.zeros((len(files), _COLOUR_SIDE, _COLOUR_SIDE, 3), np.uint8)
    read = functools.partial(attempt, _thumbnails)
    for row, result in enumerate(map_images(read, files, "Looking for duplicates")):
        # An unreadable image stays blank, which matches nothing. Decoding reports it.
        if isinstance(result, tuple):
            greys[row], colours[row] = result
    return _find_pairs(greys, colours)


def _find_pairs(greys: np.ndarray, colours: np.ndarray) -> list[tuple[int, int]]:
    count = len(greys)
    chunks = np.array_split(greys, -(-count // _CHUNK))
    centred, spectra, coarse = map(np.concatenate, zip(*map_threads(_describe, chunks), strict=True))
    looks = np.hstack([centred, _unit(spectra - spectra.mean(0)), _unit(colours - colours.mean(0))])
    rows, neighbours, _ = _nearest(looks, looks, min(_NEIGHBOURS, count - 1))
    trials = {(min(a, b), max(a, b), 0) for a, b in zip(rows.tolist(), neighbours.tolist(), strict=True)}
    for turn in range(8):
        rows, neighbours, likeness = _nearest(_unit(coarse), _unit(_turned(coarse, turn)), 1)
        alike = likeness > _TURNED_COPY
        trials |= set(zip(rows[alike].tolist(), neighbours[alike].tolist(), itertools.repeat(turn)))
    tried = np.array(sorted(trials))
    threshold = _MARGIN
    if count >= _FEWEST_UNRELATED:
        # The images come in the order of their hashes, so neighbours in it are unrelated.
        first = np.arange(min(count - 1, _UNRELATED_PAIRS))
        threshold += float(np.quantile(_scores(greys, np.column_stack([first, first + 1, 0 * first])), 0.9))
    found = tried[_scores(greys, tried) > min(max(threshold, _LEAST), _SURE)]
    return sorted({(min(a, b), max(a, b)) for a, b, _ in found.tolist()})


def _thumbnails(file: ImageFile) -> tuple[np.ndarray, np.ndarray]:
    with opened(file) as picture:
        picture.draft(None, (_SIDE, _SIDE))
        small = upright(picture).resize((_SIDE, _SIDE), Image.Resampling.BICUBIC, reducing_gap=3)
    return np.asarray(small.convert("L")), np.asarray(small.resize((_COLOUR_SIDE,) * 2, Image.Resampling.BOX))


@functools.cache
def _gaussian(sigma: float) -> np.ndarray:
    return ndimage.gaussian_filter1d(np.eye(_SIDE, dtype=np.float32), sigma, axis=0)


def _blur(images: np.ndarray, sigma: float) -> np.ndarray:
    return _gaussian(sigma) @ images @ _gaussian(sigma).T


def _unit(arrays: np.ndarray) -> np.ndarray:
    rows = arrays.reshape(len(arrays), -1).astype(np.float32)
    rows -= rows.mean(1, keepdims=True)
    return rows / (np.linalg.norm(rows, axis=1, keepdims=True) + 1e-6)


def _turned(images: np.ndarray, turn: int) -> np.ndarray:
    """One of the 8 flips and quarter turns. 0 is none."""
    return np.rot90(images[..., ::-1] if turn > 3 else images, turn, (-2, -1))


def _describe(greys: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The detail around the darkest blob, the size of each wave wherever it lies, and a coarse picture."""
    images = greys.astype(np.float32)
    soft = _blur(images, 3)
    dark = (np.maximum(_blur(images, 16) - soft, 0) * _WINDOW) ** 2 + 1e-6
    y, x = (
        np.rint(dark.sum(axis) @ np.arange(_SIDE) / dark.sum((1, 2))).astype(int)[:, None]
        + np.arange(-14, 15, 2)
        for axis in (2, 1)
    )
    band, fine = _blur(images, 1) - soft, images - soft
    band /= np.sqrt(_blur(band * band, 6) + 0.5)
    y, x = y.clip(0, _SIDE - 1), x.clip(0, _SIDE - 1)
    centred = band[np.arange(len(images))[:, None, None], y[:, :, None], x[:, None, :]]
    waves = np.abs(fft.rfft2(fine / np.sqrt(_blur(fine * fine, 8) + 1) * _WINDOW)[:, np.r_[:10, -10:0], :10])
    return _unit(centred), np.sqrt(waves), band.reshape(-1, 8, 8, 8, 8).mean((2, 4))


def _cells(queries: np.ndarray, others: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Rows of each to compare. A large set is clustered, so that the work per image stays level."""
    cells = len(others) // _CELL_ROWS
    if cells <= 2 * _CELLS_SEARCHED:
        return [(np.arange(len(queries)), np.arange(len(others)))]
    centres = others[:cells]
    for _ in range(4):
        homes = (others @ centres.T).argmax(1)
        centres = (
            sparse.csr_array(
                (np.ones(len(homes), np.float32), (homes, np.arange(len(homes)))), (cells, len(homes))
            )
            @ others
        )
        centres /= np.linalg.norm(centres, axis=1, keepdims=True) + 1e-6
    homes, searched = (others @ centres.T).argmax(1), np.argsort(-queries @ centres.T, 1)[:, :_CELLS_SEARCHED]
    return [
        (np.flatnonzero((searched == cell).any(1)), np.flatnonzero(homes == cell))
        for cell in np.unique(homes)
    ]


def _nearest(queries: np.ndarray, others: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Rows, their `count` nearest other rows, and the products of the two."""
    found = []
    for asking, members in _cells(queries, others):
        known = others[members].T
        for start in range(0, len(asking), 4 * _CHUNK):
            rows = asking[start : start + 4 * _CHUNK]
            products, lines = queries[rows] @ known, np.arange(len(rows))
            own = np.searchsorted(members, rows).clip(max=len(members) - 1)
            products[lines, own] = np.where(members[own] == rows, -np.inf, products[lines, own])
            for _ in range(count):
                best = products.argmax(1)
                found.append((rows, members[best], products[lines, best]))
                products[lines, best] = -np.inf
    rows, neighbours, products = map(np.concatenate, zip(*found, strict=True))
    order = np.lexsort((-products, rows))
    ranks = np.arange(len(rows)) - np.searchsorted(rows[order], rows[order])
    kept = order[(ranks < count) & np.isfinite(products[order])]
    return rows[kept], neighbours[kept], products[kept]


def _texture(greys: np.ndarray) -> np.ndarray:
    """The finest detail at even contrast, and fainter along edges, which any two lesions may share."""
    images = greys.astype(np.float32)
    fine, (down, across) = images - _blur(images, 1.2), np.gradient(_blur(images, 1.5), axis=(1, 2))
    return fine / (np.sqrt(_blur(fine * fine, 2) + 0.3) + np.sqrt(down * down + across * across))


@functools.cache
def _resampling() -> sparse.csr_array:
    """From an image's pixels to those of all `_VIEWS`, windowed: bilinear, as one matrix."""
    centre = (_SIDE - 1) / 2
    axis = np.arange(_SIDE) - centre
    turns = np.array([zoom * np.exp(1j * np.radians(degrees)) for degrees, zoom in _VIEWS])
    points = (turns[:, None, None] * (axis + 1j * _ASPECT * axis[:, None])).ravel()
    y, x = ((along + centre).clip(0, _SIDE - 1.001) for along in (points.imag / _ASPECT, points.real))
    corners = [(np.floor(y) + dy, np.floor(x) + dx) for dy in (0, 1) for dx in (0, 1)]
    window = np.tile(_WINDOW.ravel(), len(_VIEWS))
    weights = np.concatenate([(1 - abs(y - cy)) * (1 - abs(x - cx)) * window for cy, cx in corners])
    columns = np.concatenate([cy * _SIDE + cx for cy, cx in corners]).astype(int)
    return sparse.csr_array((weights.astype(np.float32), (np.tile(np.arange(len(y)), 4), columns)))


def _phases(images: np.ndarray) -> np.ndarray:
    spectra = fft.rfft2(images)
    spectra *= 1 / (np.abs(spectra) + 1e-2)
    return spectra


def _scores(greys: np.ndarray, trials: np.ndarray) -> np.ndarray:
    """For rows `(a, b, turn)`: the best correlation of `a`'s views with `b` so turned, less the control's."""
    taper = np.exp(-np.add.outer(fft.fftfreq(_SIDE) ** 2, fft.rfftfreq(_SIDE) ** 2) / 0.3**2)
    taper = (taper / fft.irfft2(taper).max()).astype(np.float32)

    def some_trials(rows: np.ndarray) -> np.ndarray:
        firsts, which = np.unique(rows[:, 0], return_inverse=True)
        views = (_resampling() @ _texture(greys[firsts]).reshape(len(firsts), -1).T).T
        spectra = _phases(views.reshape(len(firsts), len(_VIEWS), _SIDE, _SIDE))
        seconds = np.stack([_turned(greys[b], turn) for _, b, turn in rows])
        others = _phases(_texture(seconds) * _WINDOW).conj() * taper
        peaks = np.stack([fft.irfft2(spectra[a] * b).max((1, 2)) for a, b in zip(which, others, strict=True)])
        return peaks[:, :-1].max(1) - peaks[:, -1]

    return np.concatenate(map_threads(some_trials, np.array_split(trials, -(-len(trials) // _CHUNK))))
