"""The box around a mask, and the image inside a box. A box is top, left, bottom and right, as fractions."""

import functools

import jax
import jax.numpy as jnp

from jaxlesion.kernels.resampling import resampled


def bounding_boxes(masks: jax.Array, margin: float) -> jax.Array:
    """`[B, 4]` for bool `[B, H, W]`, widened on each side by `margin` of the box, within the image."""
    spans = masks.any(2), masks.any(1)
    start = jnp.stack([span.argmax(1) / span.shape[1] for span in spans], 1)
    stop = jnp.stack([1 - span[:, ::-1].argmax(1) / span.shape[1] for span in spans], 1)
    extra = margin * (stop - start)
    return jnp.clip(jnp.concatenate([start - extra, stop + extra], 1), 0, 1)


@functools.partial(jax.jit, static_argnames="size")
def crop(images: jax.Array, boxes: jax.Array, size: int) -> jax.Array:
    """Each box of uint8 `[B, H, W, 3]` as uint8 `[B, size, size, 3]`."""
    return jnp.moveaxis(jnp.round(resampled(images, boxes, size)).astype(jnp.uint8), 1, 3)
