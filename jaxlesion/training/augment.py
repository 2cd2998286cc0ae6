"""Random flips, rotation, zoom, translation and colour on the device, in one resampling."""

import jax
import jax.numpy as jnp

from jaxlesion.config.schema import Augment

# The uniform numbers that one image takes.
DRAWS = 13


def _reflect(position: jax.Array, length: int) -> jax.Array:
    """Mirrors positions about the first and last pixel."""
    period = 2 * (length - 1)
    return jnp.abs(position - period * jnp.round(position / period))


def warp(image: jax.Array, matrix: jax.Array, shift: jax.Array) -> jax.Array:
    """Samples uint8 `[H, W, 3]` bilinearly at `matrix @ p + shift`, with `p` measured from the centre."""
    height, width, _ = image.shape
    rows = jnp.arange(height)[:, None] - (height - 1) / 2
    columns = jnp.arange(width) - (width - 1) / 2
    y, x = (
        _reflect(matrix[axis, 0] * rows + matrix[axis, 1] * columns + shift[axis] + (length - 1) / 2, length)
        for axis, length in enumerate((height, width))
    )
    top, left = jnp.minimum(jnp.floor(y), height - 2), jnp.minimum(jnp.floor(x), width - 2)
    # With a pixel's three bytes in one integer, there is a third as much to gather.
    bits = jnp.array([0, 8, 16])
    packed = (image.astype(jnp.int32) << bits).sum(-1).ravel()
    corner = top.astype(jnp.int32) * width + left.astype(jnp.int32)
    corners = packed.at[jnp.stack([corner + step for step in (0, 1, width, width + 1)])].get(mode="clip")
    down, right = y - top, x - left

    def channel(bit: int) -> jax.Array:
        a, b, c, d = (corners >> bit & 255).astype(jnp.float32)
        return (1 - down) * (a + right * (b - a)) + down * (c + right * (d - c))

    return jnp.stack([channel(bit) for bit in (0, 8, 16)], -1)


def _augment_one(image: jax.Array, draws: jax.Array, settings: Augment) -> jax.Array:
    flips, rotates, signed = draws[:2], draws[2], 2 * draws[3:] - 1
    angle = jnp.where(rotates < settings.rotate, jnp.deg2rad(settings.degrees) * signed[0], 0)
    rotation = jnp.array([[jnp.cos(angle), -jnp.sin(angle)], [jnp.sin(angle), jnp.cos(angle)]])
    matrix = rotation * jnp.where(flips < settings.flip, -1, 1) * (1 + settings.zoom) ** signed[1]
    x = warp(image, matrix, settings.translate * signed[2:4] * jnp.array(image.shape[:2]))
    if not settings.colour:
        return x
    brightness, contrast, saturation = 1 + settings.colour * signed[4:7]
    # A light's colour varies less than its strength.
    tint = 1 + settings.colour / 4 * signed[7:10]
    grey = (x[..., :1] + x[..., 1:2] + x[..., 2:]) / 3
    level = image.mean(dtype=jnp.float32)
    x = level + contrast * (grey + saturation * (x - grey) - level)
    return jnp.clip(x * brightness * tint, 0, 255)


def augment(key: jax.Array, images: jax.Array, settings: Augment) -> jax.Array:
    """uint8 `[B, H, W, 3]` to float32 in [0, 255]."""
    changes = settings.flip, settings.rotate, settings.zoom, settings.translate, settings.colour
    if not (settings.enabled and any(changes)):
        return images.astype(jnp.float32)
    draws = jax.random.uniform(key, (len(images), DRAWS))
    return jax.vmap(lambda image, row: _augment_one(image, row, settings))(images, draws)
