"""DrQ-v2 (Yarats et al., 2022): a deterministic actor with scheduled noise."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.learners.actions import Action, Actions
from tenuto.learners.actor_critic import ActorCritic
from tenuto.learners.base import Backup, Features, Scalar, Stats
from tenuto.networks.functions import linear_decay
from tenuto.networks.linear import make_parameter
from tenuto.settings.schema import Settings
from tenuto.tasks.spaces import Spaces

ACTION_BOUND = 1 - 1e-6


@jax.custom_jvp
def clamp(action: Array) -> Array:
    """Clip with a straight-through gradient, so that the actor can move away from a bound."""
    return jnp.clip(action, -ACTION_BOUND, ACTION_BOUND)


clamp.defjvps(lambda tangent, *_: tangent)


class DrQV2(ActorCritic):
    sigma: Array

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        actions: Actions,
        context_size: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(
            settings, spaces, actions, context_size, rng, actions.size, temperature=None
        )
        self.sigma = make_parameter(0)

    def at(self, step: Scalar) -> Self:
        config = self.exploration
        if config.kind == "noisy-net":  # weight noise replaces action noise
            return self
        sigma = linear_decay(config.noise_start, config.noise_end, config.noise_steps, step)
        return self.replace(sigma=sigma)

    def noise(self, key: PRNGKeyArray, features: Features, *, acting: bool = False) -> Action:
        """Return σξ, clipped to `noise_clip` unless `acting`."""
        noise = self.sigma * self._sample_normal(key, features)
        clip = self.exploration.noise_clip
        return noise if acting else jnp.clip(noise, -clip, clip)

    def propose(
        self, features: Features, noise: Action | None, *context: Float[Array, "*batch _"]
    ) -> tuple[Action, Action]:
        """a = clamp(μ + noise). It has no entropy term, so its log density counts as 0."""
        mean = jnp.tanh(self.actor.network(features.actor, *context))
        proposed_action = mean if noise is None else clamp(mean + noise)
        return self._apply_limits(features, proposed_action, jnp.zeros_like(mean))

    def backup(self, features: Features, key: PRNGKeyArray) -> Backup:
        """min Q̄(s, ã)."""
        return Backup(self.propose(features, self.noise(key, features))[0])

    def actor_loss(self, features: Features, key: PRNGKeyArray) -> tuple[Scalar, Stats]:
        """−min Q(s, ã)."""
        loss = -self.q(features, self.propose(features, self.noise(key, features))[0]).mean()
        return loss / self.reward_unit, {"actor_loss": loss, "noise": self.sigma}
