"""Inputs for the localization case with no trained run: drawn lesions and a briefly fitted localizer."""

import tempfile
from pathlib import Path

import numpy as np

from jaxlesion.backbones import weights
from jaxlesion.backbones.backbone import Variables
from jaxlesion.config.checks import checked
from jaxlesion.config.loading import defaults
from jaxlesion.data.cache.prepared import prepare
from jaxlesion.experiment import localization
from jaxlesion.experiment.dataset import open_catalog
from jaxlesion.localization import training
from jaxlesion.localization.localizer import Localizer
from jaxlesion.runtime.checkpoints import Checkpoints

_STEPS = 40


def drawn(size: int, count: int) -> tuple[Localizer, Variables, np.ndarray]:
    """The default localizer on a stem of random weights, which does the same work as any other."""
    config = defaults()
    config.data.update(name="generated", size=size, generated_lesions=max(count, 60))
    config.localize.enabled, config.train.weights = True, "random"
    (catalog, _), own = open_catalog(checked(config)), localization.plan(checked(config))
    assert own
    images, stem = (
        prepare(catalog, size)[:count],
        own.backbone.own(weights.random(own.backbone, 0), own.stages),
    )
    with tempfile.TemporaryDirectory() as folder:
        checkpoints = Checkpoints(Path(folder))
        fitted = training.fit(
            0, own.localizer, stem, images.__getitem__, count, None, steps=_STEPS, checkpoints=checkpoints
        )
    return own.localizer, fitted, images
