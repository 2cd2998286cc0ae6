"""Which images must stay together in a split."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from jaxlesion.data.intake.labels import Listing


def gather_ids(listings: Sequence[Listing], labels: pd.Series) -> pd.DataFrame:
    """`image`, `lesion` and `patient` from each table that names any lesion or patient. An image may recur.

    `labels` is by image. Clinics often number each patient's lesions from 1, which shows as one lesion id
    with several patients and several labels. The patient is then part of every lesion's name.
    """
    tables = [
        ids for listing in listings if ((ids := listing.ids)[["lesion", "patient"]] != "").any(axis=None)
    ]
    ids = pd.concat(tables or [pd.DataFrame(columns=["image", "lesion", "patient"])], ignore_index=True)
    both = (ids["lesion"] != "") & (ids["patient"] != "")
    kinds = ids[both].assign(label=ids["image"][both].map(labels)).groupby("lesion")[["patient", "label"]]
    if (kinds.nunique() > 1).all(axis=1).any():
        ids.loc[both, "lesion"] = ids["patient"] + "/" + ids["lesion"]
    return ids


def connect(links: pd.DataFrame) -> pd.Series:
    """Each image's group: the images that it reaches through shared values in any other column of `links`.

    `links` has an `image` column, in which an image may recur; blank values join nothing. A group is named
    for its first image, so that it has one name whichever table gave the lesion ids.
    """
    image_nodes, images = pd.factorize(links["image"], sort=True)
    starts, ends, size = [], [], len(images)
    for column in links.columns.drop("image"):
        nodes, values = pd.factorize(links[column].mask(links[column] == ""))
        starts.append(image_nodes[nodes >= 0])
        ends.append(size + nodes[nodes >= 0])
        size += len(values)
    edges = np.concatenate(starts), np.concatenate(ends)
    _, components = connected_components(coo_array((np.ones(len(edges[0])), edges), (size, size)), False)
    return pd.Series(images, index=images).groupby(components[: len(images)]).transform("first")
