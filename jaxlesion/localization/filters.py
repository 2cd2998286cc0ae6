"""Local filters on H and W of `[B, H, W, ...]`, as shifted slices. Beyond the edge its pixels repeat."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.kernels.windows import taps_along, total


def resize(x: jax.Array, side: int) -> jax.Array:
    """Bilinear to `side` square, as float32. Shrinking by a whole factor takes each block's mean."""
    x = x.astype(jnp.float32)
    for axis in (1, 2):
        factor, rest = divmod(x.shape[axis], side)
        if not rest:
            x = total(taps_along(x, axis, factor, factor)) / factor
    return jax.image.resize(x, (len(x), side, side, *x.shape[3:]), "linear")


def radii(side: int) -> np.ndarray:
    """Each pixel's distance from the centre, `[side, side]`: 1 at the middle of an edge."""
    axis = (2 * np.arange(side, dtype=np.float32) + 1) / side - 1
    return np.hypot(axis, axis[:, None])


def shifted(x: jax.Array, axis: int, radius: int) -> list[jax.Array]:
    """`x` as seen from each offset along `axis`, from `-radius` to `radius`."""
    widths = [(radius, radius) if index == axis else (0, 0) for index in range(x.ndim)]
    return taps_along(jnp.pad(x, widths, mode="edge"), axis, 2 * radius + 1, 1)


def _over_square(
    combine: Callable[[jax.Array, jax.Array], jax.Array], x: jax.Array, radius: int
) -> jax.Array:
    for axis in (1, 2):
        x = functools.reduce(combine, shifted(x, axis, radius))
    return x


def blur(x: jax.Array, radius: int) -> jax.Array:
    return _over_square(jnp.add, x, radius) / (2 * radius + 1) ** 2


def dilation(x: jax.Array, radius: int) -> jax.Array:
    return _over_square(jnp.maximum, x, radius)


def erosion(x: jax.Array, radius: int) -> jax.Array:
    return _over_square(jnp.minimum, x, radius)


def opening(x: jax.Array, radius: int) -> jax.Array:
    """Removes what is bright and narrower than a square of `2 radius + 1`."""
    return dilation(erosion(x, radius), radius)


def closing(x: jax.Array, radius: int) -> jax.Array:
    """Removes what is dark and narrower than a square of `2 radius + 1`."""
    return erosion(dilation(x, radius), radius)
