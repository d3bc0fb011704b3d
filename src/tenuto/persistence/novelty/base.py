"""The interface of SNAP's counters."""

from abc import abstractmethod
from typing import Self

import equinox as eqx
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.learners.base import Stats


class Counter(eqx.Module):
    @abstractmethod
    def add(self, features: Float[Array, "rows size"], key: PRNGKeyArray) -> Self:
        """Count each row, duplicates included."""

    @abstractmethod
    def look_up(self, features: Float[Array, "size"], key: PRNGKeyArray) -> Stats:
        """Return Ñ(s) under the key "count", with any other statistics to log."""
