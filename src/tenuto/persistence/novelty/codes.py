"""Counting by binary codes: SimHash, quantised features, and the null hash."""

from abc import abstractmethod
from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.learners.base import Stats
from tenuto.persistence.novelty.base import Counter
from tenuto.persistence.novelty.tables import Codes, Table

Vectors = Float[Array, "rows size"]


class Coder(eqx.Module):
    bits: eqx.AbstractVar[int]

    @abstractmethod
    def __call__(self, features: Vectors, key: PRNGKeyArray) -> Codes: ...


class SimHash(Coder):
    """φ(s) = sgn(A·g(s)) (Charikar, 2002; SNAP, eq. 7), with sgn(0) = +1.

    The code depends only on the input's direction. `affine` appends a constant input, so that it
    also depends on the magnitude.
    """

    projection: Array
    bits: int = eqx.field(static=True)
    affine: bool = eqx.field(static=True)

    def __init__(self, size: int, bits: int, affine: bool, rng: np.random.Generator) -> None:
        input_size = size + 1 if affine else size
        self.projection = jax.device_put(rng.standard_normal((input_size, bits), np.float32))
        self.bits, self.affine = bits, affine

    def __call__(self, features: Vectors, key: PRNGKeyArray) -> Codes:
        if self.affine:
            features = jnp.concatenate([features, jnp.ones_like(features[:, :1])], -1)
        return features @ self.projection >= 0


class Quantiser(Coder):
    """Two bits per feature: the index of its bin among four equal ones on [-1, 1], clipped."""

    bits: int = eqx.field(static=True)

    def __call__(self, features: Vectors, key: PRNGKeyArray) -> Codes:
        bins = jnp.clip(jnp.floor(2 * features + 2), 0, 3)
        return jnp.concatenate([bins >= 2, bins % 2 > 0], -1)


class NullHash(Coder):
    """A new random code on each call. The counts then measure hash collisions alone."""

    bits: int = eqx.field(static=True)

    def __call__(self, features: Vectors, key: PRNGKeyArray) -> Codes:
        return jax.random.bernoulli(key, shape=(len(features), self.bits))


class CodeCounter(Counter):
    coder: Coder
    table: Table
    shadow: Table | None  # exact counts that only the log reads

    def add(self, features: Vectors, key: PRNGKeyArray) -> Self:
        codes = self.coder(features, key)
        shadow = None if self.shadow is None else self.shadow.add(codes)
        return type(self)(self.coder, self.table.add(codes), shadow)

    def look_up(self, features: Float[Array, "size"], key: PRNGKeyArray) -> Stats:
        code_key, probe_key = jax.random.split(key)
        code = self.coder(features[None], code_key)
        # A random code estimates the count that collisions give an unvisited state.
        probe = NullHash(self.coder.bits)(features[None], probe_key)
        counts, probe_counts = self.table.get_bucket_counts(jnp.concatenate([code, probe]))
        stats = {
            "count": counts.min(),
            "probe_count": probe_counts.min(),
            "occupancy": jnp.mean(probe_counts > 0, dtype=jnp.float32),
        }
        if self.shadow is not None:
            stats["exact_count"] = self.shadow.get_bucket_counts(code).min()
        return stats
