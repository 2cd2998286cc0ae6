"""Random geometry and colour on the device, in one resampling: an affine warp, or a crop and resize."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.config.schema import Augment
from jaxlesion.kernels.fusion import stored
from jaxlesion.kernels.resampling import resampled
from jaxlesion.kernels.windows import total

# The uniform numbers that one image takes.
DRAWS = 13
# A crop's width over its height, as a multiple of the image's. At 0.75 a crop of a 4:3 photograph is square.
ASPECTS = 0.75, 1.1


def source_size(size: int, settings: Augment) -> int:
    """The side of the copy that augmentation starts from: large enough that the smallest crop is sharp.

    >>> source_size(160, Augment(crop=0.45)), source_size(160, Augment())
    (240, 160)
    """
    if not (settings.enabled and settings.crop):
        return size
    return 16 * math.ceil(size / max(settings.crop, 0.25) ** 0.5 / 16)


def _reflect(position: jax.Array, length: int) -> jax.Array:
    """Mirrors positions about the first and last pixel."""
    period = 2 * (length - 1)
    return jnp.abs(position - period * jnp.round(position / period))


def warp(image: jax.Array, matrix: jax.Array, shift: jax.Array) -> jax.Array:
    """Samples uint8 `[H, W, 3]` bilinearly at `matrix @ p + shift`, `p` from the centre: `[3, H, W]`."""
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

    return jnp.stack([channel(bit) for bit in (0, 8, 16)])


def _warped(image: jax.Array, draws: jax.Array, settings: Augment) -> jax.Array:
    flips, rotates, signed = draws[:2], draws[2], 2 * draws[3:7] - 1
    angle = jnp.where(rotates < settings.rotate, jnp.deg2rad(settings.degrees) * signed[0], 0)
    rotation = jnp.array([[jnp.cos(angle), -jnp.sin(angle)], [jnp.sin(angle), jnp.cos(angle)]])
    matrix = rotation * jnp.where(flips < settings.flip, -1, 1) * (1 + settings.zoom) ** signed[1]
    return warp(image, *stored((matrix, settings.translate * signed[2:4] * jnp.array(image.shape[:2]))))


def crop_choices[Array: (jax.Array, np.ndarray)](draws: Array, settings: Augment) -> tuple[Array, Array]:
    """Boxes `[B, 4]`, and `[B, 3]`: whether to reverse the rows, to reverse the columns, and to swap them."""
    xp = draws.__array_namespace__()
    area = settings.crop + (1 - settings.crop) * draws[:, 3]
    aspect = ASPECTS[0] * (ASPECTS[1] / ASPECTS[0]) ** draws[:, 4]
    sides = xp.minimum(xp.stack([area / aspect, area * aspect], 1) ** 0.5, 1)
    start = (1 - sides) * draws[:, 5:7]
    # Given that it is under `rotate`, the draw is uniform again.
    turns = xp.where(draws[:, 2] < settings.rotate, 4 * draws[:, 2] // (settings.rotate or 1), 0)
    flips = (draws[:, :2] < settings.flip) ^ xp.stack([turns >= 2, (turns == 1) | (turns == 2)], 1)
    return xp.concatenate([start, start + sides], 1), xp.concatenate([flips, turns[:, None] % 2 == 1], 1)


def _coloured(planes: jax.Array, level: jax.Array, draws: jax.Array, settings: Augment) -> jax.Array:
    """On `[B, 3, H, W]`. Contrast is stretched about each image's `level`."""
    signed = 2 * draws[:, 7:, None, None] - 1
    brightness, contrast, saturation = jnp.split(1 + settings.colour * signed[:, :3], 3, 1)
    # A light's colour varies less than its strength.
    light = brightness * (1 + settings.colour / 4 * signed[:, 3:])
    own, grey, level = stored(
        (
            light * contrast * saturation,
            light * contrast * (1 - saturation) / 3,
            light * (1 - contrast) * level[:, None, None, None],
        )
    )
    return jnp.clip(own * planes + grey * total(jnp.split(planes, 3, 1)) + level, 0, 255)


def _cropped(images: jax.Array, draws: jax.Array, settings: Augment, size: int) -> jax.Array:
    boxes, moves = crop_choices(draws, settings)
    boxes, swapped = stored((jnp.where(jnp.tile(moves[:, :2], 2), jnp.roll(boxes, 2, 1), boxes), moves[:, 2]))
    x = stored(resampled(images, boxes, size))
    x = stored(_coloured(x, x.mean((1, 2, 3)), draws, settings)) if settings.colour else x
    return jnp.where(swapped[:, None, None, None], x.transpose(0, 3, 2, 1), x.transpose(0, 2, 3, 1))


def augment(key: jax.Array, images: jax.Array, settings: Augment, size: int) -> jax.Array:
    """From uint8 images of the `source_size` to float32 `[B, size, size, 3]` in [0, 255]."""
    geometry = settings.flip, settings.rotate, settings.zoom, settings.translate, settings.crop
    if not (settings.enabled and (any(geometry) or settings.colour)):
        return images.astype(jnp.float32)
    draws = jax.random.uniform(key, (len(images), DRAWS))
    if settings.crop:
        return stored(_cropped(images, draws, settings, size))
    x = jax.vmap(lambda image, row: _warped(image, row, settings))(images, draws)
    if settings.colour:
        x = _coloured(stored(x), stored(images.reshape(len(x), -1)).mean(1, jnp.float32), draws, settings)
    return stored(jnp.moveaxis(x, 1, 3))


def mixup(key: jax.Array, images: jax.Array, alpha: float) -> tuple[jax.Array, jax.Array]:
    """Blends each image with the one before it (Zhang et al., 2018). Also gives its own share, `[B]`."""
    own = stored(jax.random.beta(key, alpha, alpha, images.shape[:1]))
    weights = own[:, None, None, None]
    return stored(weights * images + (1 - weights) * jnp.roll(images, 1, 0)), own
