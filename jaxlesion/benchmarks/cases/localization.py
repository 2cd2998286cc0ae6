"""Localization and cropping, beside the same steps in scikit-image."""

import functools
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np

from jaxlesion.backbones.backbone import Variables
from jaxlesion.benchmarks import machine
from jaxlesion.benchmarks.timing import OURS, Row, race, rows, timed
from jaxlesion.localization import contour, levels
from jaxlesion.localization.crop import crop
from jaxlesion.localization.localizer import OPENING_RADIUS, Localizer, decide, fuse, refine
from jaxlesion.runtime.process import CORES

BATCH, ROUNDS = 8, 4

# The masks and the crops of one batch.
Found = tuple[jax.Array | np.ndarray, jax.Array | np.ndarray]

_fuse = jax.jit(fuse, static_argnums=0)


@functools.partial(jax.jit, static_argnums=0)
def _ours(localizer: Localizer, images: jax.Array, fused: jax.Array) -> Found:
    lesions = decide(localizer, images, refine(localizer, fused))
    return lesions.field > 0, crop(images, lesions.boxes, images.shape[1])


def _scikit_image(localizer: Localizer, images: np.ndarray, fused: jax.Array) -> Found:
    """In float32, with the separable footprint, and with no test for a blank image."""
    from skimage import exposure, filters, morphology, segmentation, transform

    footprint = morphology.footprint_rectangle((2 * OPENING_RADIUS + 1,) * 2, decomposition="separable")
    masks, crops = [], []
    for image, picture in zip(images, np.asarray(fused), strict=True):
        stretched = exposure.adjust_log(exposure.rescale_intensity(picture, out_range=(0, 1)).astype("f4"))
        opened = morphology.opening(stretched, footprint)
        mask = segmentation.chan_vese(
            picture,
            mu=contour.TENSION,
            dt=contour.TIME_STEP,
            tol=0,
            max_num_iter=localizer.contour_steps,
            init_level_set=opened - filters.threshold_otsu(opened, levels.BINS),
        )
        masks.append(mask if mask.any() else ~mask)
        points = np.argwhere(masks[-1]) / len(mask)
        start, stop = points.min(0), points.max(0) + 1 / len(mask)
        box = np.clip([start, stop] + localizer.margin * np.array([start - stop, stop - start]), 0, 1)
        (top, left), (bottom, right) = np.floor(box[0] * len(image)), np.ceil(box[1] * len(image))
        inside = image[int(top) : int(bottom), int(left) : int(right)].astype("f4")
        # Plane by plane, it does not also interpolate between the colours.
        planes = [transform.resize(inside[..., c], image.shape[:2], order=1) for c in range(3)]
        crops.append(np.stack(planes, -1).round().astype(np.uint8))
    return np.stack(masks), np.stack(crops)


def _unequal(ours: np.ndarray, theirs: np.ndarray) -> float:
    return float((ours != theirs).mean())


def run(localizer: Localizer, variables: Variables, images: np.ndarray) -> list[Row]:
    """From uint8 `[N, S, S, 3]` to masks and crops. The difference is the share of mask pixels that differ.

    scikit-image has no networks, so in the whole chain it is given our jitted one. It crops bilinearly, which
    is cheaper than our bicubic. Each side keeps its better time: in one thread, or in one for each core.
    """
    variables = jax.device_put(variables)
    batches = [images[start : start + BATCH] for start in range(0, len(images), BATCH)]
    cold, _ = timed(
        lambda: jax.device_get([_ours(localizer, b, _fuse(localizer, variables, b)) for b in batches])
    )
    costs: Row = {"cold_seconds": cold, "peak_megabytes": machine.peak_megabytes()}
    ready = [np.asarray(_fuse(localizer, variables, batch)) for batch in batches]

    def contender(finish: Callable[..., Found], whole: bool, threads: int) -> np.ndarray:
        def one(batch: np.ndarray, fused: np.ndarray) -> np.ndarray:
            found = finish(localizer, batch, _fuse(localizer, variables, batch) if whole else fused)
            return jax.device_get(found)[0]

        with ThreadPoolExecutor(threads) as pool:
            return np.concatenate(list(pool.map(one, batches, ready)))

    results = []
    for work, whole, peer in (
        ("whole chain", True, "scikit-image after our network"),
        ("steps after the network", False, "scikit-image"),
    ):
        sides: dict[str, Callable[..., Found]] = {OURS: _ours, peer: _scikit_image}
        contenders = {
            (name, threads): functools.partial(contender, finish, whole, threads)
            for name, finish in sides.items()
            for threads in {1, CORES}
        }
        seconds, masks = race(f"localization, {work}", contenders, ROUNDS)
        best = {name: min(seconds[name, 1], seconds[name, CORES]) for name in sides}
        title = f"{work}, {len(images)} x {images.shape[1]} px"
        found = {name: masks[name, 1] for name in sides}
        results += rows("localization", title, best, found, 0.01, gap=_unequal, **(costs if whole else {}))
    return results
