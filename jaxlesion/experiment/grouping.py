"""`predict --by`: one row for each lesion, patient or folder."""

import os
from collections.abc import Sequence

import numpy as np
import pandas as pd

from jaxlesion.data.images import ImageFile
from jaxlesion.data.intake.labels import Listing
from jaxlesion.data.intake.metadata import ids_in
from jaxlesion.evaluation import units
from jaxlesion.model.prediction import Prediction
from jaxlesion.posterior.probabilities import RULES, Posterior
from jaxlesion.runtime.progress import say


def keys(files: Sequence[ImageFile], by: str, listing: Listing | None) -> pd.DataFrame:
    """By image id. An image whose lesion or patient is not known stands alone."""
    images = pd.Series(ids := [file.id for file in files], ids)
    if not listing:
        return pd.DataFrame({by: [os.path.dirname(str(file)) or "." for file in files]}, ids)
    known = ids_in(listing, ids)
    if lone := known[by].isna().sum():
        say(f"{listing.place} gives no {by} for {lone:,} images.")
    lesions = known["lesion"].fillna("image " + images)
    return pd.DataFrame({"lesion": lesions, "patient": known["patient"].fillna(lesions)})


def grouped(predicted: Prediction, posterior: Posterior, ids: pd.DataFrame, by: str) -> pd.DataFrame:
    """Sets and thresholds are left out, since their guarantees are for single images."""
    names, classes = ids[by].to_numpy(), np.array(predicted.classes)
    if by == "patient":
        table = units.of_patients(predicted.probabilities, ids["lesion"], names, posterior.positives)
    else:
        table = units.averaged(predicted.probabilities, names)
    flags = pd.DataFrame({"unfamiliar": predicted.unfamiliar, "trained_on": predicted.trained_on}).groupby(
        names
    )
    decided = {RULES[rule]: classes[posterior.decide(table.to_numpy(), rule)] for rule in reversed(RULES)}
    first = pd.DataFrame({"images": flags.size(), **decided})
    parts = [first, table.set_axis([f"p_{name}" for name in classes], axis=1), flags.any()]
    return pd.concat(parts, axis=1).rename_axis(by).reset_index()
