"""The active contour without edges of Chan and Vese (2001). The paper does not say which contour it uses."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.kernels.windows import taps_along, total

# The price of a pixel of outline, against squared errors in an image that runs from 0 to 1.
TENSION = 0.05
TIME_STEP = 0.5


def mean_over(x: jax.Array, region: jax.Array | np.ndarray) -> jax.Array:
    """The mean over H and W where `region` holds, with those axes kept. An empty region gives 0."""
    return (x * region).sum((1, 2), keepdims=True) / jnp.maximum(region.sum((1, 2), keepdims=True), 1)


def evolve(image: jax.Array, field: jax.Array, steps: int) -> jax.Array:
    """Moves the zero line of `field` to where a short outline parts `image` into two even regions.

    Both are `[B, H, W]`. A step is semi-implicit: each pixel moves toward its four neighbours, the more the
    flatter the field is between them, and toward the side whose mean is nearer to its grey level.
    """

    def step(index: int, field: jax.Array) -> jax.Array:
        padded = jnp.pad(field, ((0, 0), (1, 1), (1, 1)), mode="edge")
        (_, up, _), (left, _, right), (_, down, _) = (
            taps_along(row, 2, 3, 1) for row in taps_along(padded, 1, 3, 1)
        )
        across = [(up, right - left), (down, right - left), (left, down - up), (right, down - up)]
        pulls = [TENSION * jax.lax.rsqrt(1e-16 + (n - field) ** 2 + (slope / 2) ** 2) for n, slope in across]
        fit = (image - mean_over(image, field <= 0)) ** 2 - (image - mean_over(image, field > 0)) ** 2
        force = fit + total(pull * (n - field) for pull, (n, _) in zip(pulls, across, strict=True))
        return field + force / ((1 + field**2) / TIME_STEP + total(pulls))

    return jax.lax.fori_loop(0, steps, step, field)
