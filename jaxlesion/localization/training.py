"""Fits the fusion network on squared error (Eq. 6-7), by AdamW in place of the paper's Eq. 8-11."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, cast

import jax
import jax.numpy as jnp
import numpy as np
import optax

from jaxlesion.backbones.backbone import Variables
from jaxlesion.errors import InputError
from jaxlesion.localization.clutter import DRAWS, clutter
from jaxlesion.localization.filters import resize
from jaxlesion.localization.fusion import Fusion
from jaxlesion.localization.localizer import Localizer, fusion_inputs
from jaxlesion.localization.targets import derive
from jaxlesion.runtime import mesh
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.training import loop
from jaxlesion.training.step import Batch, Objective

if TYPE_CHECKING:
    from jaxlesion.runtime.checkpoints import Checkpoints

# From positions to the images or masks that stand there.
Reader = Callable[[np.ndarray], np.ndarray]

WARMUP = 0.05
_CHECKPOINT_STEPS = 500


def fit(
    seed: int,
    localizer: Localizer,
    stem_variables: Variables,
    pixels: Reader,
    count: int,
    masks: Reader | None,
    *,
    steps: int,
    checkpoints: Checkpoints,
    batch_size: int = 8,
    learning_rate: float = 0.01,
) -> Variables:
    """The variables that `locate` takes, the unchanged stem's among them.

    For ascending positions below `count`, which may repeat, `pixels` gives uint8 `[n, S, S, 3]` and `masks`
    gives `[n, S, S]` in [0, 1]. Without `masks`, the targets are derived from the images.
    """
    rng = np.random.default_rng(seed)
    epochs = -(-(steps + 1) * batch_size // count)
    order = np.concatenate([rng.permutation(count) for _ in range(epochs)])
    stem, (prepare, start, outcome) = mesh.replicated(stem_variables), _programs(localizer, batch_size)
    draws = ((int(rng.integers(8)), rng.random((batch_size, DRAWS), np.float32)) for _ in itertools.count())

    def read(index: int, symmetry: int, uniform: np.ndarray) -> Batch:
        positions = np.sort(order[index * batch_size :][:batch_size])

        def own(rows: np.ndarray) -> tuple:
            truth = None if masks is None else _rotated(masks(positions[rows]), symmetry)
            return _rotated(pixels(positions[rows]), symmetry), truth, uniform[rows]

        return prepare(stem, *mesh.sharded(own, batch_size))

    def batches(done: int) -> Iterator[Batch]:
        return (read(step, *own) for step, own in zip(range(steps), draws, strict=False) if step >= done)

    first = read(steps, *next(draws))
    variables = loop.train(
        _objective(localizer, batch_size, steps, learning_rate),
        # The default generator takes far longer to compile, once for each layer.
        start(jax.random.key(seed, impl="rbg"), first),
        batches,
        {},
        name="localizer",
        seed=seed,
        epochs=1,
        epoch_steps=steps,
        checkpoints=checkpoints,
        checkpoint_steps=_CHECKPOINT_STEPS,
        check_loss=lambda loss, _: _stop_on("" if np.isfinite(loss) else "the loss is not finite"),
    )
    _stop_on(_fault(*jax.device_get(outcome(mesh.replicated(variables), first))))
    return {"stem": jax.device_get(stem), "fusion": variables}


def _fused(localizer: Localizer, variables: Variables, batch: Batch) -> jax.Array:
    return cast(jax.Array, Fusion(localizer.context).apply(variables, batch["levels"]))


@functools.cache
def _programs(localizer: Localizer, batch_size: int) -> tuple[Callable[..., Batch], Callable, Callable]:
    """For a batch, for the first variables and for the outcome. All splits of a run share them."""
    sharded, replicated = mesh.shardings()

    def prepared(stem: Variables, images: jax.Array, masks: jax.Array | None, draws: jax.Array) -> Batch:
        targets, trust = derive(images) if masks is None else (masks, jnp.ones(len(images)))
        levels = fusion_inputs(localizer, stem, clutter(images, draws))
        targets = resize(targets, levels[0].shape[1])
        # Overlap is relative to a lesion's area, so a pixel of a small one matters more.
        return dict(
            levels=levels, targets=targets, weights=trust * jax.lax.rsqrt(targets.mean((1, 2)) + 0.02)
        )

    def start(key: jax.Array, batch: Batch) -> Variables:
        return dict(Fusion(localizer.context).init(key, mesh.unpadded(batch["levels"], batch_size)))

    def outcome(variables: Variables, batch: Batch) -> tuple[jax.Array, jax.Array]:
        return _fused(localizer, variables, batch), batch["targets"]

    return (
        float32_jit(prepared, out_shardings=sharded),
        float32_jit(start, out_shardings=replicated),
        float32_jit(outcome, out_shardings=replicated),
    )


@functools.cache
def _objective(localizer: Localizer, batch_size: int, steps: int, learning_rate: float) -> Objective:
    def loss(variables: Variables, batch: Batch, _: jax.Array) -> tuple[jax.Array, Variables]:
        errors = ((_fused(localizer, variables, batch) - batch["targets"]) ** 2).mean((1, 2))
        return mesh.unpadded(batch["weights"] * errors, batch_size).mean(), {}

    def rate(step: Any) -> jax.Array:
        return learning_rate * jnp.minimum((step + 1) / (WARMUP * steps), 1 - step / steps)

    rule = optax.chain(optax.clip_by_global_norm(1.0), optax.adamw(rate, b2=0.99, weight_decay=0.01))
    return Objective(loss, optax.flatten(rule))


def _rotated(x: np.ndarray, symmetry: int) -> np.ndarray:
    """One of the square's eight symmetries, on H and W."""
    return np.rot90(x[:, ::-1] if symmetry >= 4 else x, symmetry, (1, 2))


def _fault(fused: np.ndarray, targets: np.ndarray) -> str:
    """Targets lie in [0, 1], so even the opposite of every mask has an error of at most 1."""
    # Before its first useful step the network gives 0.5 everywhere.
    if fused.min() == fused.max() != 0.5:
        return "it gives every pixel the same value"
    error = ((fused - targets) ** 2).mean()
    return "" if error <= 1 else f"its squared error is {error:.3g}"


def _stop_on(fault: str) -> None:
    if fault:
        raise InputError(
            f"Training the localizer diverged: {fault}. Check the weights of --config.localize.network "
            "(--config.train.weights), or name another network."
        )
