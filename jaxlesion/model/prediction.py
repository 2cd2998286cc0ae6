"""What a model says of some images."""

import dataclasses
import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlesion.runtime.lazy import pd


@dataclasses.dataclass(frozen=True)
class Prediction:
    """For N images and the K `classes`.

    Attributes:
        labels: the most probable classes.
        balanced_labels: the classes that are most probable for their prevalence.
        probabilities: `[N, K]`, calibrated. All other answers derive from these.
        scores: `[N, K]`, for the ISIC format. Their argmax is the class under the run's `evaluate.rule`.
        sets: for each image, the classes that cannot be ruled out, from the most probable down.
        over_threshold: whether the class that is screened for reaches its threshold. None if there is none.
        disagreement: the share of the views whose most probable class is another. NaN for the whale method.
        shifts: how many shifts were scored.
        unfamiliar: whether the image is unlike the training images.
        trained_on: whether it is one of them.
    """

    classes: tuple[str, ...]
    labels: tuple[str, ...]
    balanced_labels: tuple[str, ...]
    probabilities: np.ndarray
    scores: np.ndarray
    sets: tuple[tuple[str, ...], ...]
    over_threshold: np.ndarray | None
    disagreement: np.ndarray
    shifts: np.ndarray
    unfamiliar: np.ndarray
    trained_on: np.ndarray

    def decided(self, rule: str) -> np.ndarray:
        """`[N]` class indices, under one of the `RULES`."""
        index = {name: k for k, name in enumerate(self.classes)}
        return np.array([index[own] for own in (self.labels if rule == "accuracy" else self.balanced_labels)])

    def take(self, rows: np.ndarray) -> Prediction:
        def taken(values: Any) -> Any:
            if isinstance(values, tuple):
                return tuple(values[row] for row in rows)
            return None if values is None else values[rows]

        return Prediction(self.classes, *(taken(getattr(self, f.name)) for f in dataclasses.fields(self)[1:]))

    def table(self, images: Sequence[str], paths: Sequence[str] | None = None) -> pd.DataFrame:
        """As `predict` writes it, for images of these names."""
        return pd.DataFrame(self.columns(images, paths))

    def columns(self, images: Sequence[str], paths: Sequence[str] | None = None) -> dict[str, Any]:
        columns = {
            "image": images,
            "class": self.labels,
            "balanced_class": self.balanced_labels,
            **{f"p_{name}": own for name, own in zip(self.classes, self.probabilities.T, strict=True)},
            "set": ["|".join(names) for names in self.sets],
            "over_threshold": self.over_threshold,
            "disagreement": self.disagreement,
            "shifts": self.shifts,
            "unfamiliar": self.unfamiliar,
            "trained_on": self.trained_on,
            "path": paths,
        }
        return {name: values for name, values in columns.items() if values is not None}


def joined(parts: Sequence[Prediction], classes: tuple[str, ...]) -> Prediction:
    if not parts:
        table, flags = np.empty((0, len(classes))), np.empty(0, bool)
        return Prediction(
            classes, (), (), table, table, (), None, np.empty(0), np.empty(0, int), flags, flags
        )

    def join(name: str) -> Any:
        values = [getattr(part, name) for part in parts]
        if isinstance(values[0], tuple):
            return tuple(itertools.chain(*values))
        return None if any(own is None for own in values) else np.concatenate(values)

    return Prediction(classes, *(join(field.name) for field in dataclasses.fields(Prediction)[1:]))
