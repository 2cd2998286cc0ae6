"""Which images must stay together in a split."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


def gather_ids(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """`image`, `lesion` and `patient` from each table that has such ids. An image may recur."""
    tables = [ids for ids in tables if (ids[["lesion", "patient"]] != "").any(axis=None)]
    empty = pd.DataFrame(columns=["image", "lesion", "patient"], dtype=str)
    ids = pd.concat(tables or [empty], ignore_index=True)
    return within_patients(ids[ids["image"] != ""])


def within_patients(ids: pd.DataFrame) -> pd.DataFrame:
    """The rows, with each patient filled in where another row of the image or the lesion gives it.

    Clinics often number each patient's lesions from 1, which shows as one lesion id with several patients.
    The patient is then part of every lesion's name, and such an id says nothing without a patient.
    """
    lesion, patient = (ids[role].mask(ids[role] == "") for role in ("lesion", "patient"))
    spelled: dict[tuple[str, ...], str] = {}
    patient = patient.map({own: spelled.setdefault(_parts(own), own) for own in patient.dropna().unique()})
    patient = patient.astype(lesion.dtype)
    patient = patient.fillna(patient.groupby(ids["image"]).transform("first"))
    # An image that two tables give different patient ids still has one patient.
    shared = patient.groupby(ids["image"]).transform("first").groupby(lesion).transform("nunique") > 1
    if shared.any():
        lesion = (patient + "/" + lesion).fillna(lesion.mask(shared))
    else:
        patient = patient.fillna(patient.groupby(lesion).transform("first"))
    return ids.assign(lesion=lesion.fillna(""), patient=patient.fillna(""))


def _parts(patient: str) -> tuple[str, ...]:
    """The same for `P-07`, `P 7` and `P7`. To join two patients costs little, and to part one leaks."""
    return tuple(part.lstrip("0") for part in re.findall(r"\d+|[^\W\d_]+", patient))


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
