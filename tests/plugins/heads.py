"""A user's method."""

import dataclasses

import jax
import jax.numpy as jnp
import numpy as np

import jaxlesion


@dataclasses.dataclass(frozen=True, eq=False)
class Centroids(jaxlesion.Head):
    member: str
    means: np.ndarray

    @classmethod
    def fit(cls, train, validation, config):
        *_, member = train.networks

        def means():
            each = [train.features(member)[train.labels == k].mean(0) for k in np.unique(train.labels)]
            return {"means": 1.0 * np.stack(each)}

        return cls(member, **train.cached("centroids", {}, means))

    def scores(self, members):
        return jax.nn.softmax(-jnp.linalg.norm(members.features(self.member)[:, None] - self.means, axis=-1))
