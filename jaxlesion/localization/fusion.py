"""The network that fuses convolution maps and their high-frequency parts into one image (Eq. 3-5 and 12)."""

from collections.abc import Sequence

import flax.linen as nn
import jax
import jax.numpy as jnp

from jaxlesion.backbones.layers import Conv
from jaxlesion.kernels.windows import total
from jaxlesion.localization.filters import blur, radii, resize

WIDTH = 32
CONTEXT_SIDES = (16, 8, 4)


def inputs(images: jax.Array, maps: Sequence[jax.Array]) -> list[jax.Array]:
    """What the network reads: each map, no finer than the grid, beside the size of its high-frequency part.

    The paper's maps are joined by the colours, their contrast within the image and the distance from its
    centre. The grid is a quarter of the image, as in the paper, but from 32 to 64 pixels.
    """
    grid = 64 if images.shape[1] > 192 else 32
    colours = resize(images, grid)
    contrast = (colours - colours.mean((1, 2), keepdims=True)) / (colours.std((1, 2), keepdims=True) + 4)
    distance = jnp.broadcast_to(radii(grid)[..., None], (len(images), grid, grid, 1))
    levels = [jnp.concatenate([colours, contrast, distance], -1)]
    levels += [resize(x, min(x.shape[1], grid)) for x in maps]
    return [jnp.concatenate([x, jnp.abs(x - blur(x, 1))], -1) for x in levels]


class Context(nn.Module):
    """What surrounds each pixel, out to the whole image: convolutions down `CONTEXT_SIDES` and up again."""

    @nn.compact
    def __call__(self, x: jax.Array) -> jax.Array:
        def layer(x: jax.Array) -> jax.Array:
            return nn.relu(nn.LayerNorm()(Conv(WIDTH, 3)(x)))

        skips = []
        for side in CONTEXT_SIDES:
            x = layer(resize(x, side))
            skips.append(x)
        x = layer(skips.pop() + nn.Dense(WIDTH)(x.mean((1, 2), keepdims=True)))
        for skip in reversed(skips):
            x = layer(skip + resize(x, skip.shape[1]))
        return Conv(WIDTH)(x)


class Fusion(nn.Module):
    """Two sigmoid layers and a linear output at each pixel: from `inputs` to `[B, H, W]`, near 1 on a lesion.

    Inputs are standardised by the batch that initialises the module. The first layer is linear before its
    sigmoid, so each level is weighted at its own size and enlarged afterwards.
    """

    context: bool

    @nn.compact
    def __call__(self, levels: Sequence[jax.Array]) -> jax.Array:
        terms = []
        for index, x in enumerate(levels):
            mean = self.variable("scales", f"mean{index}", jnp.mean, x, (0, 1, 2)).value
            spread = self.variable("scales", f"spread{index}", jnp.std, x, (0, 1, 2)).value
            # The floor keeps a channel that was silent in that batch from swamping the others later.
            terms.append(Conv(WIDTH)((x - mean) / (spread + 0.1 * spread.mean() + 1e-3)) / len(levels))
        if self.context:
            terms.append(Context()(total(resize(term, CONTEXT_SIDES[0]) for term in terms)))
        x, *finer = sorted(terms, key=lambda term: term.shape[1])
        for term in finer:
            x = term + resize(x, term.shape[1])
        x = nn.sigmoid(x + self.param("bias", nn.initializers.zeros, (WIDTH,)))
        # Centring changes only what the next bias means, and sigmoid layers learn far sooner for it.
        x = nn.sigmoid(Conv(WIDTH, use_bias=True)(2 * x - 1))
        return nn.Dense(1, kernel_init=nn.initializers.zeros)(x - 0.5)[..., 0] + 0.5
