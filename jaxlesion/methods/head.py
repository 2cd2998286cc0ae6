"""The contract of a method: `fit` gives a head, which maps images to class scores and saves itself.

Axes: N images, K classes, D features. Arrays are NumPy's, except in an export, where they are traced.
"""

import abc
import dataclasses
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np

from jaxlesion.config.schema import Config
from jaxlesion.runtime.tensors import Arrays

if TYPE_CHECKING:
    from jaxlesion.methods.shift_ensemble import ShiftEnsemble


class Outputs(NamedTuple):
    """`scores` `[N, K]`, the `shifts` `[N]` behind them, and each class's share of those views' `votes`."""

    scores: Any
    shifts: Any
    votes: Any


class Members(abc.ABC):
    """The trained members, on N images."""

    @property
    @abc.abstractmethod
    def networks(self) -> dict[str, str]:
        """Each member's network, by the member's name."""

    @abc.abstractmethod
    def features(self, name: str) -> Any:
        """A member's pooled features, `[N, D]`."""

    @abc.abstractmethod
    def pooled(self, ensemble: ShiftEnsemble) -> Outputs:
        """All members' softmax outputs on their views, pooled."""

    @abc.abstractmethod
    def ood_inputs(self) -> Arrays:
        """The first member's feature `statistics` and the `contrast`, of the whole images."""


class Rows(Members):
    """The members on labelled images, to fit on."""

    @property
    @abc.abstractmethod
    def labels(self) -> np.ndarray:
        """`[N]` class indices."""

    @abc.abstractmethod
    def folds(self, count: int) -> np.ndarray:
        """`[N]`, from 0, for cross-validation. They are stratified, and a lesion's images share one."""

    @property
    @abc.abstractmethod
    def prior(self) -> np.ndarray:
        """`[K]`, each class's share of the members' training draws."""

    @property
    @abc.abstractmethod
    def prevalence(self) -> np.ndarray:
        """`[K]`, its share of the training images."""

    @abc.abstractmethod
    def seed(self, name: str) -> int:
        """For the random choices of the step that is called `name`."""

    @abc.abstractmethod
    def cached(self, name: str, settings: Mapping[str, Any], compute: Callable[[], Arrays]) -> Arrays:
        """What `compute` gives, kept in the workdir for these members, this split and these settings."""


@dataclasses.dataclass(frozen=True, eq=False)
class Head(abc.ABC):
    """Subclass it as a frozen dataclass, whose fields are arrays or JSON values. See docs/extending.md."""

    # Whether calibration starts from `evaluate.logit_adjustment`, which makes up for a network's own head.
    logit_adjusted: ClassVar[bool] = False

    @classmethod
    @abc.abstractmethod
    def fit(cls, train: Rows, validation: Rows, config: Config) -> Self:
        """`validation` may have no rows."""

    @abc.abstractmethod
    def scores(self, members: Members) -> Any:
        """Probabilities `[N, K]`, under the rows' `prior`. To be exported, it must work on traced arrays."""

    def outputs(self, members: Members) -> Outputs:
        scores = self.scores(members)
        xp: Any = jnp if isinstance(scores, jax.core.Tracer) else np
        # By arithmetic, since the ONNX converter cannot fill an array of any number of rows.
        scores = xp.asarray(scores, float)
        return Outputs(scores, 0 * scores.argmax(1), np.nan * scores)

    def validation_scores(self, train: Rows, validation: Rows, config: Config) -> np.ndarray:
        """Those that choose the final method. A method that tunes on `validation` cross-fits them."""
        return self.outputs(validation).scores

    def save(self) -> dict[str, Any]:
        """Arrays and JSON values, in dicts that may be nested."""
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    @classmethod
    def restore(cls, saved: Mapping[str, Any]) -> Self:
        return cls(**saved)
