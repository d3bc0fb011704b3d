"""Counting by online k-means clusters of the features."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tenuto.learners.base import Stats
from tenuto.networks.linear import make_parameter
from tenuto.persistence.novelty.base import Counter

LEARNING_RATE = 0.05


class KMeans(Counter):
    """The first states that are added initialise the centres.

    Each batch adds a total count of 1. With so few centres, a count of 1 per state would make the
    repeat probability vanish early in training.
    """

    centres: Array
    members: Array  # the number of states assigned to each centre
    seeded: Array  # the number of initialised centres
    batch_size: int = eqx.field(static=True)

    @classmethod
    def create_empty(cls, cluster_count: int, size: int, batch_size: int) -> Self:
        members, seeded = jax.device_put((np.zeros(cluster_count, np.uint32), np.int32(0)))
        return cls(make_parameter(np.zeros((cluster_count, size))), members, seeded, batch_size)

    def find_nearest(self, features: Float[Array, "rows size"]) -> Int[Array, "rows"]:
        squared_norms = (self.centres**2).sum(-1)
        squared_norms = jnp.where(
            jnp.arange(len(squared_norms)) < self.seeded, squared_norms, jnp.inf
        )
        return (squared_norms[None] - 2 * features @ self.centres.T).argmin(-1)

    def add(self, features: Float[Array, "rows size"], key: PRNGKeyArray) -> Self:
        batches = features.reshape(-1, self.batch_size, features.shape[-1])
        return jax.lax.scan(lambda state, x: (state._add_batch(x), None), self, batches)[0]

    def _add_batch(self, batch: Array) -> Self:
        centres = self.centres.at[self.seeded + jnp.arange(len(batch))].set(batch, mode="drop")
        seeded = jnp.minimum(self.seeded + len(batch), len(centres))
        nearest = type(self)(centres, self.members, seeded, self.batch_size).find_nearest(batch)
        assigned_counts = jnp.zeros(len(centres)).at[nearest].add(1)
        centres = centres.at[nearest].add(
            LEARNING_RATE * (batch - centres[nearest]) / assigned_counts[nearest, None]
        )
        return type(self)(centres, self.members.at[nearest].add(1), seeded, self.batch_size)

    def look_up(self, features: Float[Array, "size"], key: PRNGKeyArray) -> Stats:
        members = self.members[self.find_nearest(features[None])[0]]
        return {"count": members.astype(jnp.float32) / self.batch_size}
