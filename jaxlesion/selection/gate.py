"""From a whale's position to its features, and the entropy-kurtosis gate (Eq. 29-30)."""

import math

import jax
import jax.numpy as jnp
from jax.scipy.special import entr

KEEP = 0.5
_BINS = 16


def subset(position: jax.Array, gate: bool) -> jax.Array:
    """`[D]` booleans: the features above the `threshold` (Eq. 30), or with no `gate` above a half.

    The highest is always among them, so none is ever empty.
    """
    cut = threshold(position) if gate else KEEP
    return (position > cut) | (jnp.arange(len(position)) == position.argmax())


def threshold(position: jax.Array) -> jax.Array:
    """Eq. 29 with a constant of 1, from 0.1 to 0.6. The paper gives no scales: both terms lie in [0, 1].

    The entropy is that of the position's histogram, over its largest possible value. A kurtosis `k` is at
    least 1, and enters as `1 - 1 / k`.
    """
    bins = jnp.minimum(jnp.floor(position * _BINS), _BINS - 1)
    entropy = entr((bins[:, None] == jnp.arange(_BINS)).mean(0)).sum() / math.log(_BINS)
    squares = (position - position.mean()) ** 2
    kurtosis = jnp.maximum(1 - squares.mean() ** 2 / jnp.maximum((squares**2).mean(), 1e-30), 0)
    return entropy * kurtosis / jnp.maximum(entropy + kurtosis, 1e-30) + 0.1


def thinned(position: jax.Array, leader: jax.Array) -> jax.Array:
    """A harsher reading of Eq. 30, for small subsets: on kept positions rescaled from [0.5, 1] to [0, 1].

    Those that fail are mirrored about 0.5. Set to any one value, they would come back all at once. The
    highest always passes.
    """
    passes = ((position - KEEP) / (1 - KEEP) >= threshold(leader)) | (position == position.max())
    return jnp.where(passes, position, jnp.minimum(position, 2 * KEEP - position))
