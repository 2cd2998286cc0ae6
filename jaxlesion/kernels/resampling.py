"""Boxes of images, resized as Pillow does it: bicubic and antialiased, by two matrix products."""

import jax
import jax.numpy as jnp

from jaxlesion.kernels.fusion import stored


def _weights(start: jax.Array, stop: jax.Array, length: int, size: int) -> jax.Array:
    """`[B, size, length]`: what each pixel along one axis adds to each new one, by Keys' cubic."""
    step = ((stop - start) * length / size)[:, None, None]
    centres = start[:, None, None] * length + (jnp.arange(size)[:, None] + 0.5) * step
    centres, narrowing = stored((centres, 1 / jnp.maximum(abs(step), 1)))
    d = jnp.minimum(abs(jnp.arange(length) + 0.5 - centres) * narrowing, 2)
    weights = stored(jnp.where(d < 1, (1.5 * d - 2.5) * d * d + 1, ((2.5 - 0.5 * d) * d - 4) * d + 2))
    return weights * stored(1 / weights.sum(2, keepdims=True))


def resampled(images: jax.Array, boxes: jax.Array, size: int) -> jax.Array:
    """From uint8 `[B, H, W, 3]` to float32 planes `[B, 3, size, size]`, in [0, 255].

    A box is top, left, bottom and right, as fractions. One whose sides are swapped gives a mirror image.
    """
    batch, height, width, _ = images.shape
    rows, columns = (_weights(boxes[:, a], boxes[:, a + 2], n, size) for a, n in enumerate((height, width)))
    # Each product moves the axis that it resizes to the end, so no loop has the three channels innermost.
    x = jnp.einsum("bhx,bih->bxi", stored(images.reshape(batch, height, -1)).astype(jnp.float32), rows)
    x = jnp.einsum("bwx,bjw->bxj", x.reshape(batch, width, -1), columns)
    return jnp.clip(x.reshape(batch, 3, size, size), 0, 255)
