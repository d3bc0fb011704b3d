"""The weight of an entropy bonus, tuned towards a target entropy."""

from typing import ClassVar

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from tenuto.networks.linear import make_parameter
from tenuto.networks.roles import Role


class Temperature(eqx.Module):
    """α = α₀·exp(θ), so that α₀ = 0 stays 0."""

    log_ratio: Array
    initial: float = eqx.field(static=True)
    field_roles: ClassVar = {"log_ratio": Role.TEMPERATURE}

    def __init__(self, initial: float, shape: tuple[int, ...] = ()) -> None:
        self.log_ratio = make_parameter(np.zeros(shape))
        self.initial = initial

    def __call__(self) -> Float[Array, "*shape"]:
        # Clipped, because θ diverges if the target entropy cannot be reached.
        return self.initial * jnp.exp(jnp.clip(jax.lax.stop_gradient(self.log_ratio), -30, 30))

    def loss(self, surplus: Float[Array, "*shape"]) -> Float[Array, ""]:
        """log α · sg(H − H*), up to a constant."""
        return (self.log_ratio * jax.lax.stop_gradient(surplus)).sum()
