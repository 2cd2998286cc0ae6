"""Training targets derived from the images themselves, for data without masks. The paper names no target."""

import jax
import jax.numpy as jnp

from jaxlesion.localization.contour import mean_over
from jaxlesion.localization.filters import blur, closing, dilation, radii, resize
from jaxlesion.localization.levels import otsu

SIDE = 64
P = dict(power=0.75, fade=0.8, grow=1, close=3, blue=1.0, cut=1.0, ring=0.8, green=1.0, red=1.0)


def derive(images: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Masks `[B, SIDE, SIDE]` of what is darker than the skin around it, and the trust `[B]` in each."""
    radius = radii(SIDE)[None]
    planes = [blur(closing(plane, 1), 1) for plane in jnp.unstack(resize(images, SIDE), axis=-1)]
    grey = sum(planes)
    ring = (radius > P["ring"]) & (radius < 1.1) & (grey > 0.4 * grey.max((1, 2), keepdims=True))
    skin = ring & (grey >= mean_over(grey, ring) - 1)
    darkness = sum(
        w * jnp.maximum(1 - plane / (mean_over(plane, skin) + 1), 0)
        for w, plane in zip((P["red"], P["green"], P["blue"]), planes)
    )
    darkness = darkness ** P["power"] * jnp.clip((1.15 - radius) / (1.15 - P["fade"]), 0, 1)
    masks = darkness > otsu(darkness) * P["cut"]
    masks = dilation(closing(masks.astype(jnp.float32), P["close"]), P["grow"])
    trust = mean_over(masks, radius < 0.25) * (1 - mean_over(masks, (radius > 0.85) & (radius < 1))) ** 4
    return masks, trust[:, 0, 0]
