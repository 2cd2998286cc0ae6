"""The Optax optimizer and schedule for a recipe."""

import jax
import optax

from jaxlesion.training.recipe import Recipe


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


def optimizer(recipe: Recipe, steps: int) -> optax.GradientTransformation:
    """Weight decay reaches kernels only, and the head's steps are `head_rate` times as long."""
    rate = schedule(recipe, steps)

    def kernels(params: optax.Params) -> optax.Params:
        return jax.tree.map(lambda leaf: leaf.ndim > 1, params)

    if recipe.optimizer == "adamw":
        rule = optax.adamw(rate, b1=recipe.momentum, weight_decay=recipe.weight_decay, mask=kernels)
    else:
        rule = optax.chain(
            optax.add_decayed_weights(recipe.weight_decay, kernels), optax.sgd(rate, recipe.momentum)
        )
    head = optax.masked(
        optax.scale(recipe.head_rate), lambda params: {name: name == "head" for name in params}
    )
    return optax.chain(rule, head)
