"""A network's scores on circularly shifted views: a `vmap` over `jnp.roll`, a chunk at a time."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

Apply = Callable[[jax.Array], jax.Array]

# Pixels in a chunk. A CPU wants the maps to stay in cache, an accelerator wants to be kept busy.
CPU_PIXELS = 8 * 224 * 224
ACCELERATOR_PIXELS = 128 * 224 * 224


def default_chunk(height: int, width: int) -> int:
    pixels = CPU_PIXELS if jax.default_backend() == "cpu" else ACCELERATOR_PIXELS
    return min(max(pixels // (height * width), 1), 256)


def view_scores(
    apply_fn: Apply, images: jax.Array, views: jax.Array, chunk: int, count: jax.Array | None = None
) -> jax.Array:
    """`[V, K]` for `views`, whose `V` rows are `(image, dy, dx)` into `images`, `[N, H, W, C]`.

    `count` says how many rows are wanted. It may be traced, so that one program serves any number.
    """

    def score(views: jax.Array) -> jax.Array:
        return apply_fn(jax.vmap(lambda view: jnp.roll(images[view[0]], view[1:], (0, 1)))(views))

    chunks = jnp.pad(views, ((0, -len(views) % chunk), (0, 0))).reshape(-1, chunk, 3)
    one = jax.eval_shape(score, jax.ShapeDtypeStruct((chunk, 3), views.dtype))
    scores = jax.lax.fori_loop(
        0,
        len(chunks) if count is None else -(-count // chunk),
        lambda index, scores: scores.at[index].set(score(chunks[index])),
        jnp.zeros((len(chunks), *one.shape), one.dtype),
    )
    return scores.reshape(-1, *one.shape[1:])[: len(views)]


def shift_scores(
    apply_fn: Apply, image: ArrayLike, offsets: ArrayLike, *, chunk: int | None = None
) -> jax.Array:
    """What `apply_fn` gives for `jnp.roll(image, (dy, dx), (0, 1))`, for each row `(dy, dx)` of `offsets`.

    Args:
        apply_fn: maps `[B, H, W, C]` to `[B, K]`, each row on its own.
        image: `[H, W, C]`.
        offsets: `[S, 2]` integers.
        chunk: the most views held at once, which bounds memory. By default it suits the platform.

    Returns:
        `[S, K]`. The function works under `jax.jit`, `jax.vmap` and `jax.grad`.

    >>> image = jnp.arange(6.0).reshape(2, 3, 1)
    >>> shift_scores(lambda x: x[:, 0, 0], image, jnp.array([[0, 1], [1, 0]])).tolist()
    [[2.0], [3.0]]
    """
    image, offsets = jnp.asarray(image), jnp.asarray(offsets)
    if image.ndim != 3:
        raise ValueError(f"image must be [H, W, C], not of shape {image.shape}")
    if offsets.ndim != 2 or offsets.shape[1] != 2 or not jnp.issubdtype(offsets.dtype, jnp.integer):
        raise ValueError(f"offsets must be [S, 2] integers, not {offsets.dtype} of shape {offsets.shape}")
    if chunk is not None and chunk < 1:
        raise ValueError(f"chunk must be at least 1, not {chunk}")
    if not len(offsets):
        return apply_fn(image[None])[:0]
    # Chunks of equal size waste the least on padding.
    chunks = -(-len(offsets) // (chunk or default_chunk(*image.shape[:2])))
    views = jnp.pad(offsets.astype(jnp.int32), ((0, 0), (1, 0)))
    return view_scores(apply_fn, image[None], views, -(-len(offsets) // chunks))
