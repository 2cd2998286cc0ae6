"""Which images must stay together in a split."""

import numpy as np
import pandas as pd
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components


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
