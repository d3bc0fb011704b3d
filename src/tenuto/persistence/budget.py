"""A switch budget, enforced by a Lagrange multiplier λ_i on each change of actuator i.

The multiplier controls the mean rate over recent training, which a single policy may exceed. So in
evaluation, an actuator's act logit is also lowered while its switch count exceeds its budget.
"""

from typing import ClassVar, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from tenuto.learners.base import Learner, Scalar
from tenuto.networks.linear import make_parameter
from tenuto.networks.roles import Role
from tenuto.networks.temperature import Temperature
from tenuto.replay.window import Field
from tenuto.settings.schema import Settings

INITIAL_MULTIPLIER = 0.1  # in reward units
CORRECTION_EXPONENT = 0.25  # makes the correction adapt more slowly than the multiplier
LOG_MULTIPLIER_RANGE = (-5.0, 15.0)
LOG_CORRECTION_RANGE = (-1 / CORRECTION_EXPONENT, 0.0)
ALLOWANCE_FRACTION = 0.85  # of the budget, subtracted from the excess switch count per decision
BURST = 3.0  # the excess switch count that has no penalty
MIN_EXCESS_SWITCHES = -20.0


def update_excess_switches(excess_switches: Field, changed: Array, budget: Array) -> Array:
    allowance = jnp.where(budget < 1, ALLOWANCE_FRACTION * budget, 1)
    return jnp.maximum(
        excess_switches + changed.astype(jnp.float32) - allowance, MIN_EXCESS_SWITCHES
    )


def compute_logit_penalty(excess_switches: Field) -> Array:
    """Return `max(excess_switches - BURST, 0)`, to subtract from the act logit in evaluation."""
    return jnp.maximum(excess_switches - BURST, 0)


class Budget(eqx.Module):
    price: Temperature  # the Lagrange multipliers
    correction: Temperature
    rates: Array  # target switch rates per decision; 1 is no limit
    field_roles: ClassVar = {"rates": Role.HYPERPARAMETER}

    @classmethod
    def build(cls, settings: Settings, learner: Learner) -> Self | None:
        if learner.budget is None:
            return None
        rates, size = np.array(learner.budget), len(learner.budget)
        rates = np.where(rates < 1, settings.persistence.budget_use * rates, 1)
        multiplier, correction = Temperature(INITIAL_MULTIPLIER, (size,)), Temperature(1.0, (size,))
        return cls(multiplier, correction, make_parameter(rates))

    def get_multipliers(self) -> Float[Array, "act"]:
        return jnp.where(self.rates < 1, self.price(), 0)

    def compute_penalty(self, changed: Bool[Array, "*batch act"]) -> Float[Array, "*batch"]:
        multipliers = jnp.broadcast_to(self.get_multipliers(), changed.shape)
        return jnp.where(changed, multipliers, 0).sum(-1)

    def loss(
        self, expected_rates: Float[Array, "act"], observed_rates: Float[Array, "act"]
    ) -> Scalar:
        """Return the loss that raises a multiplier while its switch rate exceeds the target.

        Both rates are measured on recent steps. `observed_rates` lags the policy, and would make
        the multiplier oscillate. `expected_rates`, of the current policy, has no lag but is biased
        upwards, because that policy would change the actions of earlier ones. So `correction`
        slowly scales the expected rates to the observed ones.
        """
        rates = expected_rates * self.correction() ** CORRECTION_EXPONENT
        multiplier_loss = _compute_bounded_loss(
            self.price, 1 - rates / self.rates, *LOG_MULTIPLIER_RANGE
        )
        bias = (rates - observed_rates) / self.rates
        return multiplier_loss + _compute_bounded_loss(self.correction, bias, *LOG_CORRECTION_RANGE)


def _compute_bounded_loss(
    factor: Temperature, surplus: Array, min_log: float, max_log: float
) -> Scalar:
    """Return `factor.loss`, without gradients that move its log further out of range (windup)."""
    surplus = jnp.where(factor.log_ratio < min_log, jnp.minimum(surplus, 0), surplus)
    return factor.loss(jnp.where(factor.log_ratio > max_log, jnp.maximum(surplus, 0), surplus))
