"""3x3 convolution at stride 1 by Winograd's F(4x4, 3x3) (Lavin and Gray, arXiv:1509.09308).

A 4x4 tile of the output is `A^T [(G k G^T) * (B^T d B)] A` for its 6x6 tile `d` of the input: 36 matrix
products take the place of 144. The matrices interpolate at 0, +-1, +-2 and infinity.

The products go as six chains, one for each row of a tile. A chain stays in cache where the whole would not,
and XLA runs chains side by side, which it does not do for the parts of one batched product.
"""

import functools
from collections.abc import Sequence

import einops
import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.kernels.windows import NO_PADDING, Padding, Window, stored_pad, taps_along, total

TILE = 4
Parts = Sequence[jax.Array] | jax.Array
_POINTS = np.array([0.0, 1.0, -1.0, 2.0, -2.0])


def _evaluation(terms: int) -> np.ndarray:
    """Maps a polynomial's coefficients to its values at the points; at infinity, the leading one."""
    return np.vstack([np.vander(_POINTS, terms, increasing=True), np.eye(terms)[-1]])


# The scale moves the fractions from the image's transform to the kernel's, which is far smaller.
_SCALE = np.array([4.0, -6.0, -6.0, 24.0, 24.0, 1.0])[:, None]
_B_T = np.rint(_SCALE * np.linalg.inv(_evaluation(6)).T)
_A = _evaluation(TILE)
_G = _evaluation(3) / _SCALE
_G_2D = np.kron(_G, _G).reshape(6, 6, 9)


def pays(window: Window, shape: tuple[int, ...], kernel: tuple[int, ...]) -> bool:
    """Whether there are enough channels to repay transforming the image, and tiles to repay the kernel."""
    batch, height, width, channels = shape
    if window != Window((3, 3), padding=window.padding) or kernel[2] != channels:
        return False
    height, width = _outputs(shape, window.padding)
    return min(kernel[2:]) >= 16 and min(height, width) >= 3 and batch * tiles(height, width) >= 16


def tiles(height: int, width: int) -> int:
    return -(-height // TILE) * -(-width // TILE)


def _outputs(shape: tuple[int, ...], padding: Padding) -> tuple[int, int]:
    return shape[1] + sum(padding[0]) - 2, shape[2] + sum(padding[1]) - 2


def _mix(matrix: np.ndarray, parts: Parts) -> list[jax.Array]:
    """`matrix @ parts` as sums of scaled slices, which skip the zeros and fuse."""
    return [
        total(parts[i] if c == 1 else float(c) * parts[i] for i, c in enumerate(row) if c) for row in matrix
    ]


def transformed(kernel: jax.Array) -> list[jax.Array]:
    """`[3, 3, C, F]` to six of `[6, C, F]`."""
    return [jnp.tensordot(row.astype(kernel.dtype), kernel.reshape(9, *kernel.shape[2:]), 1) for row in _G_2D]


def _input_tiles(x: jax.Array, matrix: np.ndarray, padding: Padding) -> list[jax.Array]:
    """`matrix d matrix^T` for each tile `d` of the padded `[B, H, W, C]`: six of `[6, tiles, C]`."""
    size = matrix.shape[1]
    down, across = (
        (before, after + (size - length - before - after) % TILE)
        for length, (before, after) in zip(x.shape[1:3], padding, strict=True)
    )
    rows = _mix(matrix, taps_along(stored_pad(x, (down, across)), 1, size, TILE))
    return [
        jnp.stack(_mix(matrix, taps_along(row, 2, size, TILE))).reshape(6, -1, x.shape[-1]) for row in rows
    ]


def _output_tiles(inputs: Parts, kernel: Parts) -> jax.Array:
    """`[4, 4, tiles, F]`."""
    rows = [jnp.stack(_mix(_A.T, row @ weights)) for row, weights in zip(inputs, kernel, strict=True)]
    # Or XLA would make the first and the last row again for each output that reads them.
    return jnp.stack(_mix(_A.T, jax.lax.optimization_barrier(rows)))


def _maps(y: jax.Array, shape: tuple[int, ...], padding: Padding) -> jax.Array:
    height, width = _outputs(shape, padding)
    y = einops.rearrange(y, "i j (b h w) f -> b (h i) (w j) f", b=shape[0], h=-(-height // TILE))
    return y[:, :height, :width]


def on_maps(x: jax.Array, kernel: Parts, padding: Padding) -> jax.Array:
    """`winograd`, for a kernel that is already `transformed`."""
    return _maps(_output_tiles(_input_tiles(x, _B_T, padding), kernel), x.shape, padding)


def on_tiles(d: Parts, kernel: Parts) -> jax.Array:
    """From input tiles, `[6, 6, tiles, C]`, to output tiles, `[4, 4, tiles, F]`."""
    return _output_tiles([jnp.stack(_mix(_B_T, row)) for row in _mix(_B_T, d)], kernel)


@functools.partial(jax.custom_vjp, nondiff_argnums=(2,))
def winograd(x: jax.Array, kernel: jax.Array, padding: Padding) -> jax.Array:
    """`x` is `[B, H, W, C]` and `kernel` is `[3, 3, C, F]`."""
    return on_maps(x, transformed(kernel), padding)


def _forward(x: jax.Array, kernel: jax.Array, padding: Padding) -> tuple[jax.Array, tuple]:
    inputs = _input_tiles(x, _B_T, padding)
    return _maps(_output_tiles(inputs, transformed(kernel)), x.shape, padding), (inputs, kernel)


def _backward(padding: Padding, saved: tuple, cotangent: jax.Array) -> tuple:
    inputs, kernel = saved
    down, across = ((2 - before, 2 - after) for before, after in padding)
    dx = winograd(cotangent, kernel[::-1, ::-1].swapaxes(2, 3), (down, across))
    pairs = zip(inputs, _input_tiles(cotangent, _A, NO_PADDING), strict=True)
    rows = [jnp.stack(_mix(_G.T, seen.swapaxes(1, 2) @ wanted)) for seen, wanted in pairs]
    return dx, jnp.stack(_mix(_G.T, rows))


winograd.defvjp(_forward, _backward)
