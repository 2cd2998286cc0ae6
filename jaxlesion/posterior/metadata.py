"""What a patient's age, sex and the lesion's site say of its class, as likelihood ratios."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from jaxlesion.runtime.lazy import pd

# A rarer value says too little, and its text could point to a patient.
FEWEST_LESIONS = 10
# Each class starts with this many lesions, spread as all lesions are.
_PRIOR_LESIONS = 10


@dataclasses.dataclass(frozen=True)
class LikelihoodRatios:
    """`logs[column][value]` has a weighted `log P(value | class) / P(value)` for each class."""

    logs: Mapping[str, Mapping[str, Sequence[float]]]

    def known(self, metadata: pd.DataFrame) -> pd.DataFrame:
        """For each row and column, whether it has a value that training saw."""
        values = _values(metadata)
        return pd.DataFrame({name: values[name].isin(list(own)) for name, own in self.logs.items()})

    def evidence(self, metadata: pd.DataFrame, classes: int) -> np.ndarray:
        """`[N, K]` to add to log probabilities. A value that is missing or new adds nothing."""
        values, total = _values(metadata), np.zeros((len(metadata), classes))
        for name, own in self.logs.items():
            total += np.reshape([own.get(value, [0.0] * classes) for value in values[name]], total.shape)
        return total


def _values(metadata: pd.DataFrame) -> pd.DataFrame:
    """Ages go by decade."""
    return metadata.assign(age=metadata["age"].map(lambda age: f"{age // 10 * 10:.0f}s", na_action="ignore"))


def fit_likelihood_ratios(
    metadata: pd.DataFrame, labels: np.ndarray, classes: int, weight: float
) -> LikelihoodRatios | None:
    """From one row a lesion. None if no column tells anything.

    `weight` is below 1 because the columns are not independent of each other, nor of the image.
    """
    logs = {}
    for name, values in _values(metadata).items():
        counts = {
            str(value): np.bincount(labels[(values == value).to_numpy(bool)], minlength=classes)
            for value, count in sorted(values.value_counts().items())
            if count >= FEWEST_LESIONS
        }
        if len(counts) > 1:
            table = np.stack(list(counts.values()))
            overall = table.sum(1, keepdims=True) / table.sum()
            within = (table + _PRIOR_LESIONS * overall) / (table.sum(0) + _PRIOR_LESIONS)
            logs[str(name)] = dict(zip(counts, (weight * np.log(within / overall)).tolist(), strict=True))
    return LikelihoodRatios(logs) if logs else None
