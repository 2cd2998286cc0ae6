"""What training and the config say of the classes, before any held-out score is seen."""

import dataclasses

import numpy as np

from jaxlesion.posterior.probabilities import Posterior


@dataclasses.dataclass(frozen=True)
class Decision:
    """`prior` is how often training showed each class, and `prevalence` how common each one is.

    `rule` is the metric that the run aims at. Networks learn a rare class's few images by heart and then
    expect too little of it. `logit_adjustment` makes up for that, until calibration takes over.
    """

    prior: tuple[float, ...]
    prevalence: tuple[float, ...]
    rule: str
    logit_adjustment: float = 0.0

    def uncalibrated(self, *, adjusted: bool = True) -> Posterior:
        """A classifier that weighs the classes itself is not `adjusted`."""
        power, classes = 1.0 - self.logit_adjustment * (self.rule != "accuracy" and adjusted), len(self.prior)
        return Posterior(
            self.prior, self.prevalence, 1.0, power, [0] * classes, [0.0] * classes, [False] * classes
        )

    @property
    def weights(self) -> np.ndarray:
        """Adaptive shifting stops once `argmax(pooled * weights)` is settled.

        They are uncalibrated, so that calibration images are scored just as new images are.
        """
        return self.uncalibrated().weights(self.rule)
