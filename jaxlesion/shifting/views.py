"""A network's scores on circularly shifted views. `plain_scores` defines them; the rest are faster."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from jaxlesion.kernels.fusion import on_cpu, stored
from jaxlesion.kernels.operation import plain_xla
from jaxlesion.kernels.sharing.chunks import per_view
from jaxlesion.kernels.sharing.graph import IMAGES, Graph, Values, flatten
from jaxlesion.kernels.sharing.plan import Sharing
from jaxlesion.kernels.sharing.tables import shared_values
from jaxlesion.shifting.offsets import SYMMETRIES

Apply = Callable[[jax.Array], jax.Array]

# Pixels in a batch. A CPU wants the maps to stay in cache, an accelerator wants to be kept busy.
CPU_PIXELS = 8 * 224 * 224
ACCELERATOR_PIXELS = 128 * 224 * 224
# On the CPU, the views in a traced group, and about how many the last layers take at once.
_GROUP, CPU_CHUNK = 2, 32
# The share of the views' work above which a layer is not shared. An accelerator's own convolutions are
# much faster than products over gathered patches, so there the saving must be larger.
CPU_LIMIT, ACCELERATOR_LIMIT = 0.75, 0.25


def default_batch(height: int, width: int) -> int:
    """How many images a whole network should take at once."""
    return min(max((CPU_PIXELS if on_cpu() else ACCELERATOR_PIXELS) // (height * width), 1), 256)


def default_chunk(height: int, width: int) -> int:
    """How many views to hold at once."""
    return min(CPU_CHUNK, 4 * default_batch(height, width)) if on_cpu() else default_batch(height, width)


def _turned_and_rolled(images: jax.Array, views: jax.Array) -> jax.Array:
    """Square images, mirrored if the symmetry is 4 to 7, given as many quarter rotations, and rolled.

    All that is one gather, since a pixel's place is linear in its row and column under each symmetry.
    """
    side = images.shape[1]
    places = np.arange(side**2).reshape(side, side)
    corners = np.array(
        [np.rot90(places[:, :: -1 if own & 4 else 1], own)[:2, :2] for own in range(SYMMETRIES)]
    )
    first, right, below, _ = jnp.asarray(corners.reshape(-1, 4), jnp.int32)[views[:, 3]].T[..., None]
    rows, columns = ((jnp.arange(side) - views[:, axis, None]) % side for axis in (1, 2))
    rows, columns = stored(
        (views[:, :1] * side**2 + first + rows * (below - first), columns * (right - first))
    )
    pixels = images.reshape(-1, images.shape[-1])
    return stored(
        pixels.at[rows[:, :, None] + columns[:, None]].get(
            mode="promise_in_bounds", wrap_negative_indices=False
        )
    )


def _rolled(images: jax.Array, views: jax.Array) -> jax.Array:
    if views.shape[1] > 3:
        return _turned_and_rolled(images, views)
    return jax.vmap(lambda view: jnp.roll(images[view[0]], view[1:], (0, 1)))(views)


def _of_one_image(offsets: ArrayLike) -> jax.Array:
    return jnp.pad(jnp.asarray(offsets, jnp.int32), ((0, 0), (1, 0)))


def plain_scores(apply_fn: Apply, image: jax.Array, offsets: ArrayLike, batch: int) -> jax.Array:
    """The definition: `apply_fn` on a `vmap` over `jnp.roll`, `batch` views at a time."""
    views = _of_one_image(offsets)
    batches = jnp.pad(views, ((0, -len(views) % batch), (0, 0))).reshape(-1, batch, 3)
    scores = jax.lax.map(lambda views: apply_fn(_rolled(image[None], views)), batches)
    return scores.reshape(len(batches) * batch, *scores.shape[2:])[: len(views)]


def _split(chunk: int, views: int) -> tuple[int, int]:
    """A chunk as a number of groups, and the views in each."""
    if not on_cpu():
        # Chunks of equal size waste the least on padding.
        return 1, -(-views // -(-views // chunk))
    group = min(_GROUP, chunk)
    # A power of two has a divisor near any step that a stage may want.
    return 2 ** min((chunk // group).bit_length() - 1, (-(-views // group) - 1).bit_length()), group


def _traced(apply_fn: Apply, image: Any, group: int) -> Any:
    # A new function is traced anew, so that weights which `apply_fn` reads are never stale.
    batch = jax.ShapeDtypeStruct((group, *image.shape), image.dtype)
    traced, scores = jax.make_jaxpr(lambda x: apply_fn(x), return_shape=True)(batch)
    if getattr(scores, "shape", ())[:1] != (group,):
        raise ValueError(
            f"apply_fn must give one array with a row for each image. For {group} it gave {scores}"
        )
    return traced


def _unshared(
    graph: Graph, given: Sequence[jax.Array], images: jax.Array, views: jax.Array, groups: int, count: Any
) -> jax.Array:
    def start(views: jax.Array) -> Values:
        return {IMAGES: _rolled(images, views)}

    return per_view(
        graph, graph.nodes, graph.constants(given), start, views, count, groups=groups, cpu=on_cpu()
    )


def view_scores(
    apply_fn: Apply, images: jax.Array, views: jax.Array, chunk: int, count: jax.Array
) -> jax.Array:
    """`[V, K]` for `views`, whose `V` rows are `(image, dy, dx)` into `images`, `[N, H, W, C]`.

    Square images may have a fourth column, their symmetry. `count` says how many rows are wanted. It may be
    traced, so that one program serves any number.
    """
    groups, group = _split(chunk, len(views))
    # No derivative will be taken, so the CPU forms need not be traced twice.
    with plain_xla():
        traced = _traced(apply_fn, images[0], group)
    return _unshared(*flatten(traced.jaxpr, traced.consts), images, views, groups, count)


def plan(graph: Graph, offsets: np.ndarray) -> Sharing:
    return Sharing(graph, offsets, CPU_LIMIT if on_cpu() else ACCELERATOR_LIMIT, cpu=on_cpu())


@functools.partial(jax.jit, static_argnames=("graph", "groups", "known"))
def _fast_scores(
    graph: Graph,
    given: list[jax.Array],
    image: jax.Array,
    offsets: jax.Array,
    groups: int,
    known: tuple | None,
) -> jax.Array:
    if not known or not (sharing := plan(graph, np.array(known))).pays:
        return _unshared(graph, given, image[None], _of_one_image(offsets), groups, len(offsets))
    constants = graph.constants(given)
    start = shared_values(sharing, constants, image, cpu=on_cpu())
    views = sharing.places[IMAGES].grid.views.astype(np.int32)
    return per_view(graph, sharing.rest, constants, start, views, len(views), groups=groups, cpu=on_cpu())


def shift_scores(
    apply_fn: Apply, image: ArrayLike, offsets: ArrayLike, *, chunk: int | None = None
) -> jax.Array:
    """What `apply_fn` gives for `jnp.roll(image, (dy, dx), (0, 1))`, for each row `(dy, dx)` of `offsets`.

    Positions that the shifted views have in common are computed once, as deep into the network as that
    pays. This needs the offsets' values: under `jax.jit`, close over them and do not pass them as arguments.

    Args:
        apply_fn: maps `[B, H, W, C]` to `[B, K]`, each row on its own.
        image: `[H, W, C]`.
        offsets: `[S, 2]` integers.
        chunk: the most views held at once. By default it suits the platform.

    Returns:
        `[S, K]`. The function works under `jax.jit`, `jax.vmap` and `jax.grad`.

    >>> image = jnp.arange(6.0).reshape(2, 3, 1)
    >>> shift_scores(lambda x: x[:, 0, 0], image, jnp.array([[0, 1], [1, 0]])).tolist()
    [[2.0], [3.0]]
    """
    is_known = not any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(offsets))
    image, offsets = jnp.asarray(image), np.asarray(offsets) if is_known else jnp.asarray(offsets)
    if image.ndim != 3:
        raise ValueError(f"image must be [H, W, C], not of shape {image.shape}")
    if offsets.ndim != 2 or offsets.shape[1] != 2 or not jnp.issubdtype(offsets.dtype, jnp.integer):
        raise ValueError(f"offsets must be [S, 2] integers, not {offsets.dtype} of shape {offsets.shape}")
    if chunk is not None and chunk < 1:
        raise ValueError(f"chunk must be at least 1, not {chunk}")
    if not len(offsets):
        return apply_fn(image[None])[:0]
    known, order = None, np.arange(len(offsets))
    if is_known:
        wrapped = np.asarray(offsets, np.int64) % image.shape[:2]
        offsets, order = np.unique(wrapped, return_inverse=True, axis=0)
        known = tuple(map(tuple, offsets.tolist()))
    groups, group = _split(chunk or default_chunk(*image.shape[:2]), len(offsets))
    traced = _traced(apply_fn, image, group)

    def plain(given: list[jax.Array], image: jax.Array, offsets: jax.Array) -> jax.Array:
        return plain_scores(lambda x: jax.core.eval_jaxpr(traced.jaxpr, given, x)[0], image, offsets, group)

    @jax.custom_jvp
    def fast(given: list[jax.Array], image: jax.Array, offsets: jax.Array) -> jax.Array:
        return _fast_scores(*flatten(traced.jaxpr, given), image, offsets, groups, known)

    # The graph has lost the function's own rules for derivatives, and would reorder its side effects.
    fast.defjvp(lambda primals, tangents: jax.jvp(plain, primals, tangents))
    scores = (plain if traced.effects else fast)(list(traced.consts), image, jnp.asarray(offsets))
    return scores[order.ravel()]
