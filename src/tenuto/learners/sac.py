"""Soft Actor-Critic (Haarnoja et al., 2018) with a tuned temperature."""

import math

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.learners.actions import Action, Actions
from tenuto.learners.actor_critic import ActorCritic
from tenuto.learners.base import Backup, Features, Scalar, Stats
from tenuto.networks.functions import softplus
from tenuto.networks.temperature import Temperature
from tenuto.settings.schema import Settings
from tenuto.tasks.spaces import Spaces

MAX_LOG_STD = 2.0


class SAC(ActorCritic):
    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        actions: Actions,
        context_size: int,
        rng: np.random.Generator,
    ) -> None:
        temperature = Temperature(settings.learner.initial_temperature)
        output_size = self._get_head_size(actions)
        super().__init__(settings, spaces, actions, context_size, rng, output_size, temperature)

    @staticmethod
    def _get_head_size(actions: Actions) -> int:
        return 2 * actions.size

    def noise(self, key: PRNGKeyArray, features: Features, *, acting: bool = False) -> Action:
        return self._sample_normal(key, features)

    def propose(
        self, features: Features, noise: Action | None, *context: Float[Array, "*batch _"]
    ) -> tuple[Action, Action]:
        """a = tanh(μ + σε)."""
        mean, raw_log_std = jnp.split(self.actor.network(features.actor, *context), 2, -1)
        min_log_std = self.settings.min_log_std
        log_std = min_log_std + (MAX_LOG_STD - min_log_std) * (jnp.tanh(raw_log_std) + 1) / 2
        if noise is None:
            u, noise = mean, jnp.zeros_like(mean)
        else:
            u = mean + jnp.exp(log_std) * noise
        gaussian_log_density = -0.5 * noise**2 - log_std - 0.5 * math.log(2 * math.pi)
        # log(1 − tanh²u), in a form that does not underflow.
        log_jacobian = 2 * (math.log(2) - u - softplus(-2 * u))
        return self._apply_limits(features, jnp.tanh(u), gaussian_log_density - log_jacobian)

    @property
    def _temperature(self) -> Temperature:
        assert self.actor.temperature is not None
        return self.actor.temperature

    @property
    def alpha(self) -> Scalar:
        return self.reward_unit * self._temperature()

    def temperature_loss(self, entropy: Scalar, dimensions: Scalar | int) -> Scalar:
        return self._temperature.loss(entropy - self.settings.target_entropy * dimensions)

    def backup(self, features: Features, key: PRNGKeyArray) -> Backup:
        """Q̄(s, a) − α log π(a|s), a ~ π."""
        action, log_pi = self.propose(features, self.noise(key, features))
        return Backup(action, -self.alpha * log_pi.sum(-1) if self.settings.soft_target else 0.0)

    def actor_loss(self, features: Features, key: PRNGKeyArray) -> tuple[Scalar, Stats]:
        """α log π(a|s) − Q(s, a), reparameterised."""
        action, log_pi = self.propose(features, self.noise(key, features))
        entropy = -log_pi.sum(-1).mean()
        act = jnp.ones(action.shape, bool)
        loss = -self.compute_actor_objective(features, action, log_pi.sum(-1), act).mean()
        stats = {"actor_loss": loss, "entropy": entropy, "temperature": self.alpha}
        temperature_loss = self.temperature_loss(entropy, self.count_unlocked_dimensions(features))
        return loss / self.reward_unit + temperature_loss, stats
