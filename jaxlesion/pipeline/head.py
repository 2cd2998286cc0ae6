"""Paper B's classifier, from the members' features to softmax outputs."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlesion.selection.fusion import Fusion, fuse
from jaxlesion.selection.softmax import Softmax, probabilities


class Head(NamedTuple):
    """`mask` is the subset that the search kept. Outputs are under the members' class prior."""

    fusion: Fusion
    mask: np.ndarray
    classifier: Softmax

    def outputs(self, features: Sequence[np.ndarray]) -> np.ndarray:
        return np.asarray(probabilities(self.classifier, fuse(self.fusion, features)), np.float64)
