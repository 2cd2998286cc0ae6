"""From the probabilities of images to those of lesions and patients."""

from collections.abc import Sequence

import numpy as np
import pandas as pd


def averaged(probabilities: np.ndarray, keys: np.ndarray) -> pd.DataFrame:
    """The mean of the rows of each key, which is the index."""
    return pd.DataFrame(probabilities).groupby(np.asarray(keys)).mean()


def of_patients(
    probabilities: np.ndarray, lesions: np.ndarray, patients: np.ndarray, positives: Sequence[int]
) -> pd.DataFrame:
    """Those of each patient's most suspicious lesion or, with no positive class, the mean of their lesions.

    Many harmless lesions would otherwise hide the one that matters.
    """
    each = pd.DataFrame(probabilities).groupby([np.asarray(patients), np.asarray(lesions)]).mean()
    if not positives:
        return each.groupby(level=0).mean()
    return each.loc[each[list(positives)].sum(axis=1).groupby(level=0).idxmax()].droplevel(1)
