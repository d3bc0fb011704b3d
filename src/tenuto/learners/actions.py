"""The action space as the agent sees it."""

from typing import Any, NamedTuple, Self

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tenuto.settings.schema import Settings
from tenuto.tasks.limits import Limits, resolve_budget, resolve_limits
from tenuto.tasks.spaces import Spaces

Action = Float[Array, "*batch act"]


def broadcast_like(values: Any, array: Array) -> Array:
    """Broadcast the constants `values` along the last axis of `array`."""
    return jnp.broadcast_to(np.asarray(values, np.float32), array.shape)


class Actions(NamedTuple):
    """`size` values in [-1, 1], or indices: one below `choices`, or one per `positions` entry."""

    size: int
    choices: int = 0
    positions: tuple[int, ...] = ()
    limits: Limits | None = None
    has_budget: bool = False

    @classmethod
    def from_spaces(cls, spaces: Spaces, settings: Settings) -> Self:
        return cls(
            size=spaces.action_size,
            choices=spaces.choices,
            positions=spaces.positions,
            limits=resolve_limits(settings, spaces),
            has_budget=bool(resolve_budget(settings, spaces.action_size)),
        )

    @property
    def dwell(self) -> tuple[float, ...] | None:
        return self.limits.dwell if self.limits else None

    @property
    def counts(self) -> tuple[int, ...]:
        """The number of values of each index. Empty if actions are continuous."""
        return (self.choices,) if self.choices else self.positions

    @property
    def width(self) -> int:
        """The size of an embedded action."""
        return self.size * max(self.counts, default=1)

    def embed(self, action: Action) -> Float[Array, "*batch width"]:
        """Encode `action` as a network input. Each index becomes a one-hot of the maximum count."""
        if not self.counts:
            return action
        shape = (*action.shape, max(self.counts))
        indices = jnp.broadcast_to(jnp.arange(shape[-1], dtype=jnp.float32), shape)
        return (action[..., None] == indices).astype(jnp.float32).reshape(*shape[:-2], -1)

    def unembed(self, embedded: Float[Array, "*batch width"]) -> Action:
        if not self.counts:
            return embedded
        return embedded.reshape(*embedded.shape[:-1], self.size, -1).argmax(-1).astype(jnp.float32)

    def from_uniform(self, sample: Action) -> Action:
        """Map `sample`, uniform in [0, 1), to a uniform action."""
        return (
            jnp.floor(sample * broadcast_like(self.counts, sample))
            if self.counts
            else 2 * sample - 1
        )

    def round_to_valid(self, action: Action) -> Action:
        """Return the valid action that is closest to `action`."""
        if self.counts:
            return jnp.clip(jnp.round(action), 0, broadcast_like(self.counts, action) - 1)
        return jnp.clip(action, -1, 1)
