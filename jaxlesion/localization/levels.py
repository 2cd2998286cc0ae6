"""Grey levels of `[B, H, W]`, each image by itself: contrast stretching and Otsu's threshold."""

import jax
import jax.numpy as jnp

BINS = 64


def rescale(x: jax.Array) -> jax.Array:
    """From 0 to 1. A constant image becomes 0."""
    low, high = x.min((1, 2), keepdims=True), x.max((1, 2), keepdims=True)
    return (x - low) / jnp.maximum(high - low, 1e-6)


def log_stretch(x: jax.Array) -> jax.Array:
    """`log2(1 + x)` of the rescaled image, which lifts a lesion's faint rim. The paper gives no formula."""
    return jnp.log2(1 + rescale(x))


def otsu(x: jax.Array) -> jax.Array:
    """The centre of the last of `BINS` bins below the cut of most variance between classes, `[B, 1, 1]`."""
    bins = jnp.minimum(rescale(x) * BINS, BINS - 1).astype(jnp.int32).reshape(len(x), -1)
    shares = jax.vmap(lambda row: jnp.bincount(row, length=BINS))(bins) / bins.shape[1]
    below, moment = jnp.cumsum(shares, 1), jnp.cumsum(shares * jnp.arange(BINS), 1)
    between = (moment[:, -1:] * below - moment) ** 2 / jnp.maximum(below * (1 - below), 1e-6)
    centre = (between[:, :-1].argmax(1) + 0.5) / BINS
    return (x.min((1, 2)) + centre * jnp.ptp(x, (1, 2)))[:, None, None]
