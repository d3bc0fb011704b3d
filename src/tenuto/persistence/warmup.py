"""The warm-up's random actions, which are the same for every method."""

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from tenuto.learners.actions import Actions
from tenuto.persistence.hold import Decision


def sample_random_decision(
    key: PRNGKeyArray, actions: Actions, redraw_probability: float, period: int
) -> Decision:
    """Each dimension takes a new uniform value with `redraw_probability` per step.

    The probability per decision is `period` times that, so that the mean hold length is independent
    of `period`.
    """
    act_sample, action_sample = jax.random.uniform(key, (2, actions.size), jnp.float32)
    return Decision(
        act_sample < redraw_probability * period, actions.from_uniform(action_sample), steps=period
    )
