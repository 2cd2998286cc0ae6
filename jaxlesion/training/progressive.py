"""Progressive resizing: early epochs see smaller images, which cost less (Tan and Le, 2021)."""

import jax

from jaxlesion.backbones.backbone import Backbone
from jaxlesion.config.schema import Recipe


@jax.tree_util.register_static
class Size(int):
    """A batch's `size`. It is no array, so each one has its own compiled step."""


def epoch_sizes(backbone: Backbone, recipe: Recipe) -> list[int]:
    """The side of the images in each epoch. Epochs that do not share out evenly go to the later sizes."""
    sizes = [backbone.input_size(size) for size in recipe.progressive] or [backbone.size]
    return [sizes[((epoch + 1) * len(sizes) - 1) // recipe.epochs] for epoch in range(recipe.epochs)]
