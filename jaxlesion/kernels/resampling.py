"""Boxes of images, resized as Pillow does it: bicubic and antialiased, by two matrix products."""

import jax
import jax.numpy as jnp


def resampled(images: jax.Array, boxes: jax.Array, size: int) -> jax.Array:
    """From uint8 `[B, H, W, 3]` to float32 `[B, size, size, 3]`, in [0, 255].

    A box is top, left, bottom and right, as fractions.
    """
    lengths = jnp.array(images.shape[1:3])

    def one(image: jax.Array, box: jax.Array) -> jax.Array:
        scale = size / jnp.maximum((box[2:] - box[:2]) * lengths, 1)
        shift = -box[:2] * lengths * scale
        planes = jnp.moveaxis(image, 2, 0).astype(jnp.float32)
        planes = jax.image.scale_and_translate(planes, (3, size, size), (1, 2), scale, shift, "cubic")
        return jnp.moveaxis(jnp.clip(planes, 0, 255), 0, 2)

    return jax.vmap(one)(images, boxes)
