"""SAC for on/off and multi-position actuators, with a categorical head for each.

A sampled position has no gradient. So each head is trained on the exact expectation over its
positions, with the other actuators fixed at their samples.
"""

import math
from statistics import fmean

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.learners.actions import Action, Actions, broadcast_like
from tenuto.learners.base import Features, Scalar, Value
from tenuto.learners.sac import SAC
from tenuto.networks import sampling
from tenuto.replay.window import Field

MASKED_LOGIT = -1e4  # of an index beyond an actuator's position count


class Categorical(SAC):
    @staticmethod
    def _get_head_size(actions: Actions) -> int:
        return actions.width

    def noise(self, key: PRNGKeyArray, features: Features, *, acting: bool = False) -> Action:
        return sampling.uniform(key, (*features.actor.shape[:-1], self.actions.size))

    @property
    def _position_mask(self) -> np.ndarray:
        counts = np.array(self.actions.positions)
        return np.arange(counts.max()) < counts[:, None]

    def _compute_log_probabilities(
        self, features: Features, *context: Array
    ) -> Float[Array, "*batch act positions"]:
        logits = self.actor.network(features.actor, *context)
        logits = logits.reshape(*logits.shape[:-1], *self._position_mask.shape)
        return jax.nn.log_softmax(
            jnp.where(broadcast_like(self._position_mask, logits) > 0, logits, MASKED_LOGIT)
        )

    def propose(
        self, features: Features, noise: Action | None, *context: Float[Array, "*batch _"]
    ) -> tuple[Action, Action]:
        """Return the exact expectation of log π instead of a sample's log π."""
        log_probabilities = self._compute_log_probabilities(features, *context)
        probabilities = jnp.exp(log_probabilities)
        index = (
            log_probabilities.argmax(-1)
            if noise is None
            else (probabilities.cumsum(-1) < noise[..., None]).sum(-1)
        )
        log_pi = (probabilities * log_probabilities).sum(-1)
        # A diverged actor must give NaN, not the first position.
        proposed_action = self.actions.round_to_valid(
            index.astype(jnp.float32)
        ) + 0 * stop_gradient(log_pi)
        return self._apply_limits(features, proposed_action, log_pi)

    def compute_actor_objective(
        self, features: Features, action: Action, log_pi: Value, act: Array, *context: Array
    ) -> Value:
        """Its gradient is that of Σ_i Σ_k π_i(k)·Q(s, a with a_i = k), over i where `act`."""
        actuator, position = np.nonzero(self._position_mask)

        def compute_q_at(actuator_mask: Field, position: Field) -> Value:
            proposed_action = jnp.where(
                jnp.broadcast_to(actuator_mask, action.shape), position, action
            )
            return self.q(
                features, self._apply_limits(features, proposed_action, proposed_action)[0]
            )

        substitutions = np.eye(self.actions.size, dtype=bool)[actuator], position.astype(np.float32)
        values = stop_gradient(jax.vmap(compute_q_at, out_axes=-1)(*substitutions))
        value = stop_gradient(self.q(features, action))
        probabilities = jnp.exp(self._compute_log_probabilities(features, *context))[
            ..., actuator, position
        ]
        expected_advantage = jnp.where(
            act[..., actuator], probabilities * (values - value[..., None]), 0
        ).sum(-1)
        return (
            value + (expected_advantage - stop_gradient(expected_advantage)) - self.alpha * log_pi
        )

    def temperature_loss(self, entropy: Scalar, dimensions: Scalar | int) -> Scalar:
        target = self.settings.position_entropy * fmean(map(math.log, self.actions.positions))
        return self._temperature.loss(entropy - target * dimensions)
