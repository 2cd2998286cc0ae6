"""Training targets derived from the images themselves, for data without masks. The paper names no target."""

import jax
import jax.numpy as jnp

from jaxlesion.localization.contour import mean_over
from jaxlesion.localization.filters import blur, closing, dilation, radii, resize
from jaxlesion.localization.levels import otsu

SIDE = 64
# Any less darkness is noise.
FAINTEST = 0.05


def _darkness(images: jax.Array) -> jax.Array:
    """The share of the skin's green and blue that each pixel lacks: pigment and blood absorb those most."""
    radius = radii(SIDE)
    # The closing removes hair and a ruler's ticks.
    planes = [blur(closing(resize(images[..., channel], SIDE), 1), 1) for channel in (1, 2)]
    light = planes[0] + planes[1]
    # Skin is the brighter part of a ring near the frame, less any dark corners.
    ring = (radius > 0.9) & (radius < 1.1) & (light > 0.4 * light.max((1, 2), keepdims=True))
    skin = ring & (light >= mean_over(light, ring) - 1)
    green, blue = (jnp.maximum(1 - (plane + 1) / (mean_over(plane, skin) + 1), 0) for plane in planes)
    return green + blue


def derive(images: jax.Array) -> tuple[jax.Array, jax.Array]:
    """Masks `[B, SIDE, SIDE]` of what is darker than the skin around it, and the trust `[B]` in each.

    A mask is trusted as far as it covers the centre and keeps off the frame. The network learns from those,
    and so comes to outline lesions on which this rule fails.
    """
    radius = radii(SIDE)[None]
    # The power keeps a lesion's darkest part from drawing the threshold inside it.
    darkness = _darkness(images) ** 0.75 * jnp.clip((1.15 - radius) / 0.35, 0, 1)
    masks = (darkness > jnp.maximum(otsu(darkness), FAINTEST)).astype(jnp.float32)
    # People draw an outline around a lesion's gaps, and a little outside its pigment.
    masks = dilation(closing(masks, 3), 1)
    trust = mean_over(masks, radius < 0.25) * (1 - mean_over(masks, (radius > 0.85) & (radius < 1))) ** 4
    return masks, trust[:, 0, 0]
