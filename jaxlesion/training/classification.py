"""A recipe as an objective: the classifier in its training form, its loss and its Optax rule."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import optax

from jaxlesion.backbones.backbone import Backbone, Variables
from jaxlesion.backbones.classifier import Classifier
from jaxlesion.config.schema import Augment, Recipe
from jaxlesion.errors import InputError
from jaxlesion.kernels.fusion import on_cpu
from jaxlesion.kernels.products import cpu_has_bfloat16
from jaxlesion.runtime import plugins
from jaxlesion.runtime.mesh import unpadded
from jaxlesion.runtime.precision import float32_jit
from jaxlesion.training.augment import augment, mixup
from jaxlesion.training.distillation import distillation_loss
from jaxlesion.training.step import Batch, Objective

LOSSES: dict[str, Callable] = {"cross_entropy": optax.softmax_cross_entropy_with_integer_labels}


def training_classifier(backbone: Backbone, classes: int, recipe: Recipe) -> Classifier:
    """Activations are bfloat16 on accelerators. Weights, statistics and logits are always float32."""
    automatic = recipe.precision == "auto"
    dtype = jnp.dtype(("float32" if on_cpu() else "bfloat16") if automatic else recipe.precision)
    narrow = automatic and on_cpu() and cpu_has_bfloat16()
    return Classifier(
        backbone, classes, recipe.frozen_stages, recipe.dropout, recipe.drop_path, dtype, narrow
    )


def check(backbone: Backbone, recipe: Recipe) -> None:
    """Raises if the recipe cannot be followed, so that it shows before any work."""
    loss_of(recipe), rule_of(recipe), backbone.layout
    Classifier(backbone, 1, recipe.frozen_stages, drop_path=recipe.drop_path)
    for size in recipe.progressive:
        if backbone.sized(size).layout.variables != backbone.layout.variables:
            raise InputError(
                f"config.train.progressive has {size}, and the variables of {backbone.name} fit only its "
                f"own size, {backbone.size}."
            )


def augmented(recipe: Recipe, augmentation: Augment, size: int, batch: Batch, key: jax.Array) -> Batch:
    """The batch as the network sees it, at any `size` of its own. Mixup adds each image's `own` share."""
    batch = unpadded(batch, recipe.batch_size)
    size = int(batch.pop("size", size))
    batch["images"] = augment(jax.random.split(key)[0], batch["images"], augmentation, size)
    if recipe.mixup:
        batch["images"], batch["own"] = mixup(jax.random.fold_in(key, 2), batch["images"], recipe.mixup)
    return batch


def objective(
    classifier: Classifier, variables: Variables, recipe: Recipe, augmentation: Augment, steps: int
) -> Objective:
    """For batches of uint8 `images`, their `labels` and any `teacher` logits."""
    per_image, depths = loss_of(recipe), classifier.depths(variables["params"])

    def prepare(variables: Variables, batch: Batch, key: jax.Array) -> Batch:
        batch = augmented(recipe, augmentation, classifier.backbone.size, batch, key)
        return {"maps": classifier.frozen_part(variables, batch.pop("images")), **batch}

    def loss(variables: Variables, batch: Batch, key: jax.Array) -> tuple[jax.Array, Variables]:
        logits, updated = classifier.trained_part(variables, batch["maps"], jax.random.split(key)[1])
        if recipe.teacher:
            return distillation_loss(logits, batch["teacher"], recipe.teacher_temperature).mean(), updated
        losses = per_image(logits, batch["labels"])
        if recipe.mixup:
            others = per_image(logits, jnp.roll(batch["labels"], 1))
            losses = batch["own"] * losses + (1 - batch["own"]) * others
        return jnp.mean(losses), updated

    return Objective(
        loss,
        optimizer(recipe, steps, depths),
        prepare=prepare,
        frozen={name for name, depth in depths.items() if depth < recipe.frozen_stages},
        # Asking for all digits would only keep bfloat16 from an accelerator's fastest kernels.
        jit=float32_jit if classifier.dtype == jnp.float32 else jax.jit,
    )


def loss_of(recipe: Recipe) -> Callable:
    """From logits `[B, K]` and labels `[B]` to the losses."""
    return _chosen("loss", recipe.loss, LOSSES)


def rule_of(recipe: Recipe) -> Callable[[optax.Schedule], optax.GradientTransformation]:
    """From the schedule to the Optax rule. In ours, weight decay reaches kernels only."""

    def kernels(params: optax.Params) -> optax.Params:
        return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

    def adamw(rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.adamw(rate, b1=recipe.momentum, weight_decay=recipe.weight_decay, mask=kernels)

    def sgd(rate: optax.Schedule) -> optax.GradientTransformation:
        return optax.chain(
            optax.add_decayed_weights(recipe.weight_decay, kernels), optax.sgd(rate, recipe.momentum)
        )

    return _chosen("optimizer", recipe.optimizer, {"adamw": adamw, "sgd": sgd})


def _chosen(setting: str, given: str | Callable, ours: Mapping[str, Callable]) -> Callable:
    if not isinstance(given, str):
        return given
    if given not in ours and not plugins.is_reference(given):
        raise InputError(
            f"config.train.{setting} is {given!r}. It must be {', '.join(ours)}, a function or FILE.py:NAME."
        )
    return ours.get(given) or plugins.load(given)


def schedule(recipe: Recipe, steps: int) -> optax.Schedule:
    """Rises linearly over the warm-up, then stays level or falls to zero."""
    warmup = int(recipe.warmup * steps)
    rate, rest = recipe.learning_rate, max(steps - warmup, 1)
    after = {
        "constant": optax.constant_schedule(rate),
        "cosine": optax.cosine_decay_schedule(rate, rest),
        "linear": optax.linear_schedule(rate, 0.0, rest),
    }[recipe.schedule]
    if not warmup:
        return after
    return optax.join_schedules([optax.linear_schedule(rate / (warmup + 1), rate, warmup), after], [warmup])


def optimizer(recipe: Recipe, steps: int, depths: Mapping[str, int]) -> optax.GradientTransformation:
    """The head's steps are `head_rate` times as long, and each stage's `layer_decay` times the next one's."""
    last = depths["head"] - 1

    def scaled(updates: Variables, _: object) -> Variables:
        rates = {
            n: recipe.head_rate if n == "head" else recipe.layer_decay ** (last - depths[n]) for n in updates
        }
        return {name: optax.tree.scale(rates[name], own) for name, own in updates.items()}

    def clipped(gradients: Variables, _: object) -> Variables:
        # Optax's own divides each gradient, which costs the CPU a further pass and a kernel for each shape.
        return optax.tree.scale(jnp.minimum(1, recipe.clip_norm / optax.tree.norm(gradients)), gradients)

    rule = optax.chain(rule_of(recipe)(schedule(recipe, steps)), optax.stateless(scaled))
    return optax.chain(optax.stateless(clipped), rule) if recipe.clip_norm else rule
