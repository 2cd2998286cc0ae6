"""Draws dark corners, hair and a ruler over training images, so that the network learns to ignore them."""

import jax
import jax.numpy as jnp

from jaxlesion.localization.filters import radii

# The share of images that get each kind.
SHARE = 0.15
HAIRS = 4
DRAWS = 7 + 3 * HAIRS


def _shade(draws: jax.Array, side: int) -> jax.Array:
    """The share of light that is left at each pixel, `[side, side]`."""
    corners, hair, ruler = draws[:3] < SHARE
    x = jnp.linspace(-1, 1, side)
    y = x[:, None]
    cover = corners * jnp.clip((radii(side) - 0.95 - 0.35 * draws[3]) * 10, 0, 1)
    for turn, offset, bend in 2 * draws[7:].reshape(HAIRS, 3) - 1:
        cos, sin = jnp.cos(jnp.pi * turn), jnp.sin(jnp.pi * turn)
        distance = jnp.abs(cos * x + sin * y - offset + bend / 2 * (cos * y - sin * x) ** 2)
        cover = jnp.maximum(cover, hair * jnp.clip(1.2 - distance * side / 2, 0, 1))
    ticks = (jnp.abs(y - 0.65 - 0.3 * draws[4]) < 0.08) & (x * (6 + 6 * draws[5]) % 1 < 0.3)
    return 1 - (0.6 + 0.4 * draws[6]) * jnp.maximum(cover, ruler & ticks)


def clutter(images: jax.Array, draws: jax.Array) -> jax.Array:
    """uint8 `[B, S, S, 3]` to float32 in [0, 255]. `draws` `[B, DRAWS]` is uniform on [0, 1)."""
    return images * jax.vmap(lambda row: _shade(row, images.shape[1]))(draws)[..., None]
