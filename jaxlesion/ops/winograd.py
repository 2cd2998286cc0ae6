"""3x3 convolution at stride 1 by Winograd's F(4x4, 3x3) (Lavin and Gray, arXiv:1509.09308).

A 4x4 tile of the output is `A^T [(G k G^T) * (B^T d B)] A` for its 6x6 tile `d` of the input: 36 matrix
products take the place of 144. The matrices interpolate at 0, +-1, +-2 and infinity.
"""

from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.ops.windows import pad, taps_along, total

TILE = 4
_POINTS = np.array([0.0, 1.0, -1.0, 2.0, -2.0])


def _evaluation(terms: int) -> np.ndarray:
    """Maps a polynomial's coefficients to its values at the points; at infinity, the leading one."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


# The scale moves the fractions from the image's transform to the kernel's, which is far smaller.
_SCALE = np.array([4.0, -6.0, -6.0, 24.0, 24.0, 1.0])[:, None]
_B_T = np.rint(_SCALE * np.linalg.inv(_evaluation(6)).T)
_A = _evaluation(TILE)
_G = _evaluation(3) / _SCALE
_G_2D = np.kron(_G, _G)


def pays(shape: tuple[int, ...], features: int) -> bool:
    """Whether there are enough channels to repay transforming the image, and tiles to repay the kernel."""
    batch, height, width, channels = shape
    tiles = batch * -(-height // TILE) * -(-width // TILE)
    return min(channels, features) >= 16 and min(height, width) >= 3 and tiles >= 16


def _mix(matrix: np.ndarray, parts: Sequence[jax.Array] | jax.Array, axis: int = 0) -> jax.Array:
    """`matrix @ parts` as sums of scaled slices, which skip the zeros and fuse."""
    rows = [
        total(parts[i] if c == 1 else float(c) * parts[i] for i, c in enumerate(row) if c) for row in matrix
    ]
    return jnp.stack(rows, axis)


def _tiles(x: jax.Array, matrix: np.ndarray, border: int) -> jax.Array:
    """`matrix d matrix^T` for each tile `d`, with its border: `[B, H, W, C]` to `[36, tiles, C]`."""
    size = TILE + 2 * border
    x = pad(x, ((border, border + -x.shape[1] % TILE), (border, border + -x.shape[2] % TILE)))
    x = _mix(matrix, taps_along(x, 1, size, TILE))
    x = _mix(matrix, taps_along(x, 3, size, TILE))
    return einops.rearrange(x, "j i b h w c -> (j i) (b h w) c")


def _convolve_tiles(tiles: jax.Array, kernel: jax.Array, shape: tuple[int, ...]) -> jax.Array:
    batch, height, width, _ = shape
    flat = einops.rearrange(kernel, "i j c f -> (j i) (c f)")
    products = tiles @ (_G_2D.astype(kernel.dtype) @ flat).reshape(36, *kernel.shape[2:])
    products = einops.rearrange(
        products, "(j i) (b h w) f -> j i b h w f", j=6, b=batch, h=-(-height // TILE)
    )
    y = _mix(_A.T, _mix(_A.T, products, axis=4), axis=2)
    return einops.rearrange(y, "b h i w j f -> b (h i) (w j) f")[:, :height, :width]


@jax.custom_vjp
def winograd(x: jax.Array, kernel: jax.Array) -> jax.Array:
    """`x` is `[B, H, W, C]` and `kernel` is `[3, 3, C, F]`. Padded by one, so that H and W stay."""
    return _forward(x, kernel)[0]


def _forward(x: jax.Array, kernel: jax.Array) -> tuple[jax.Array, tuple]:
    tiles = _tiles(x, _B_T, 1)
    return _convolve_tiles(tiles, kernel, x.shape), (tiles, kernel)


def _backward(saved: tuple, cotangent: jax.Array) -> tuple:
    tiles, kernel = saved
    dx = winograd(cotangent, kernel[::-1, ::-1].swapaxes(2, 3))
    products = tiles.swapaxes(1, 2) @ _tiles(cotangent, _A, 0)
    flat = _G_2D.T.astype(kernel.dtype) @ products.reshape(36, -1)
    return dx, einops.rearrange(flat, "(j i) (c f) -> i j c f", j=3, c=kernel.shape[2])


winograd.defvjp(_forward, _backward)
