"""Inputs for the localization case with no trained run: drawn lesions and a briefly fitted localizer."""

import numpy as np

from jaxlesion.data.prepared import prepare
from jaxlesion.localization import training
from jaxlesion.localization.localizer import Localizer
from jaxlesion.models import weights
from jaxlesion.models.network import Variables
from jaxlesion.pipeline.config import defaults
from jaxlesion.pipeline.dataset import open_catalog
from jaxlesion.pipeline.localizing import localization

_STEPS = 40


def drawn(size: int, count: int) -> tuple[Localizer, Variables, np.ndarray]:
    """The default localizer on a stem of random weights, which does the same work as any other."""
    config = defaults()
    config.data.update(name="generated", size=size, generated_lesions=count)
    catalog, _ = open_catalog(config)
    images, settings = prepare(catalog, size)[:count], localization(config)
    stem = settings.stem.own(weights.random(settings.network, 0))
    variables = training.fit(0, settings.localizer, stem, images.__getitem__, count, None, steps=_STEPS)
    return settings.localizer, variables, images
