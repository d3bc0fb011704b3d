"""Mapping values between SDAR's switches and their actuators."""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Shaped

from tenuto.replay.window import Field


class Switches(NamedTuple):
    """It uses slices instead of gathers, so that it can be exported and compiled as one kernel."""

    members: tuple[tuple[int, ...], ...]

    @property
    def _switch_indices(self) -> list[int]:
        pairs = ((actuator, i) for i, group in enumerate(self.members) for actuator in group)
        return [switch for _, switch in sorted(pairs)]

    def broadcast_to_actuators(
        self, x: Shaped[Array, "*batch switches"]
    ) -> Shaped[Array, "*batch act"]:
        """Return, for each actuator, its switch's value in `x`."""
        switch_indices = self._switch_indices
        if len(self.members) in (1, len(switch_indices)):
            return jnp.broadcast_to(x, (*x.shape[:-1], len(switch_indices)))
        return jnp.stack([x[..., switch] for switch in switch_indices], -1)

    def max_per_switch(self, x: Field) -> Float[Array, "*batch switches"]:
        """Return, for each switch, the maximum of `x` over its actuators."""
        x = jnp.asarray(x, jnp.float32)
        if len(self.members) == x.shape[-1]:
            return x
        columns = ([x[..., actuator] for actuator in group] for group in self.members)
        return jnp.stack([reduce(jnp.maximum, group_columns) for group_columns in columns], -1)
