"""Fits the fusion network on squared error (Eq. 6-7), by AdamW in place of the paper's Eq. 8-11."""

import functools
from collections.abc import Callable
from typing import Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxlesion.errors import InputError, Stopped
from jaxlesion.localization.clutter import DRAWS, clutter
from jaxlesion.localization.filters import resize
from jaxlesion.localization.fusion import Fusion
from jaxlesion.localization.localizer import Localizer, fusion_inputs
from jaxlesion.localization.targets import derive
from jaxlesion.models.network import Variables
from jaxlesion.runtime import mesh, stopping
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.runtime.progress import bar

# From positions to the images or masks that stand there.
Reader = Callable[[np.ndarray], np.ndarray]
# The network's inputs, its targets `[B, H, W]`, and each image's weight `[B]`.
Batch = tuple[list[jax.Array], jax.Array, jax.Array]

WARMUP = 0.05
_STEPS_BETWEEN_SAVES = 250
_OPTIMIZER = optax.flatten(
    optax.chain(optax.clip_by_global_norm(1.0), optax.scale_by_adam(b2=0.99), optax.add_decayed_weights(0.01))
)


def _turned(x: np.ndarray, symmetry: int) -> np.ndarray:
    """One of the square's eight symmetries, on H and W."""
    return np.rot90(x[:, ::-1] if symmetry >= 4 else x, symmetry, (1, 2))


@functools.partial(float32_jit, static_argnums=0)
def _prepare(
    localizer: Localizer, stem: Variables, images: jax.Array, masks: jax.Array | None, draws: jax.Array
) -> Batch:
    targets, trust = derive(images) if masks is None else (masks, jnp.ones(len(images)))
    levels = fusion_inputs(localizer, stem, clutter(images, draws))
    targets = resize(targets, levels[0].shape[1])
    # Overlap is relative to a lesion's area, so a pixel of a small one matters more.
    return levels, targets, trust * jax.lax.rsqrt(targets.mean((1, 2)) + 0.02)


def _replicated(tree: Any) -> Any:
    return jax.lax.with_sharding_constraint(tree, mesh.shardings()[1]) if jax.device_count() > 1 else tree


@functools.partial(float32_jit, static_argnums=(0, 1))
def _start(network: Fusion, count: int, key: jax.Array, batch: Batch) -> tuple[Variables, optax.OptState]:
    variables = dict(network.init(key, mesh.unpadded(batch[0], count)))
    return _replicated((variables, _OPTIMIZER.init(variables["params"])))


@functools.partial(float32_jit, static_argnums=(0, 1))
def _update(
    network: Fusion, count: int, variables: Variables, state: optax.OptState, batch: Batch, rate: float
) -> tuple[Variables, optax.OptState]:
    levels, targets, weights = batch

    def loss(params: Variables) -> jax.Array:
        fused = cast(jax.Array, network.apply({**variables, "params": params}, levels))
        return mesh.unpadded(weights * ((fused - targets) ** 2).mean((1, 2)), count).mean()

    updates, state = _OPTIMIZER.update(jax.grad(loss)(variables["params"]), state, variables["params"])
    params = jax.tree.map(lambda value, update: value - rate * update, variables["params"], updates)
    return _replicated(({**variables, "params": params}, state))


@functools.partial(float32_jit, static_argnums=(0, 1))
def _outcome(network: Fusion, count: int, variables: Variables, batch: Batch) -> tuple[jax.Array, jax.Array]:
    """The mean squared error, and the range of the fused images."""
    fused, targets = mesh.unpadded((network.apply(variables, batch[0]), batch[1]), count)
    return _replicated((((fused - targets) ** 2).mean(), jnp.stack([fused.min(), fused.max()])))


def _require_converged(error: np.ndarray, span: np.ndarray) -> None:
    """Targets lie in [0, 1], so even the opposite of every mask has an error of at most 1."""
    # Before its first useful step the network gives 0.5 everywhere.
    died = span[0] == span[1] != 0.5
    if died or not error <= 1:
        fault = "it gives every pixel the same value" if died else f"its squared error is {error:.3g}"
        raise InputError(
            f"Training the localizer diverged: {fault}. Check the weights of --config.localize.network "
            "(--config.train.weights), or name another network."
        )


def fit(
    seed: int,
    localizer: Localizer,
    stem_variables: Variables,
    pixels: Reader,
    count: int,
    masks: Reader | None,
    *,
    steps: int,
    batch_size: int = 8,
    learning_rate: float = 0.01,
    resumed: dict[str, np.ndarray] | None = None,
    save: Callable[[dict[str, np.ndarray]], None] = lambda arrays: None,
) -> Variables:
    """The variables that `locate` takes, the unchanged stem's among them.

    For ascending positions below `count`, which may repeat, `pixels` gives uint8 `[n, S, S, 3]` and `masks`
    gives `[n, S, S]` in [0, 1]. Without `masks`, the targets are derived from the images. `save` is given
    the state now and then, and before a stop; passed back as `resumed`, it leads to the same result.
    """
    rng = np.random.default_rng(seed)
    epochs = -(-(steps + 1) * batch_size // count)
    order = np.concatenate([rng.permutation(count) for _ in range(epochs)])
    stem, network = mesh.replicated(stem_variables), Fusion(localizer.context)

    def draw() -> tuple[int, np.ndarray]:
        return int(rng.integers(8)), rng.random((batch_size, DRAWS), np.float32)

    def read(index: int) -> Batch:
        positions, (symmetry, draws) = np.sort(order[index * batch_size :][:batch_size]), draw()

        def own(rows: np.ndarray) -> tuple:
            truth = None if masks is None else _turned(masks(positions[rows]), symmetry)
            return _turned(pixels(positions[rows]), symmetry), truth, draws[rows]

        return _prepare(localizer, stem, *mesh.sharded(own, batch_size))

    first = read(steps)
    # The default generator takes far longer to compile, once for each layer.
    state, done = _start(network, batch_size, jax.random.key(seed, impl="rbg"), first), 0
    if resumed:
        structure = jax.tree.structure(state)
        leaves = [resumed[str(number)] for number in range(len(resumed) - 1)]
        state, done = mesh.replicated(jax.tree.unflatten(structure, leaves)), int(resumed["done"])
        for _ in range(done):
            draw()
    with bar("localizer", steps, unit="step", initial=done) as progress, stopping.deferred():
        for step in range(done, steps):
            batch = read(step)
            # Waiting only now lets the reading overlap the last update, and keeps batches from piling up.
            jax.block_until_ready(state)
            rate = learning_rate * min((step + 1) / (WARMUP * steps), 1 - step / steps)
            state = _update(network, batch_size, *state, batch, rate)
            progress.update()
            if (stop := stopping.asked(step)) or (step + 1) % _STEPS_BETWEEN_SAVES == 0:
                save(
                    {str(n): np.asarray(a) for n, a in enumerate(jax.tree.leaves(state))}
                    | {"done": np.array(step + 1)}
                )
            if stop:
                raise Stopped(stop)
    _require_converged(*jax.device_get(_outcome(network, batch_size, state[0], first)))
    return jax.device_get({"stem": stem, "fusion": state[0]})
