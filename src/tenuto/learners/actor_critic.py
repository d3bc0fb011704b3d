"""The base class of learners with an actor and twin critics."""

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.learners import constraints
from tenuto.learners.actions import Action, Actions
from tenuto.learners.backbone import Backbone
from tenuto.learners.base import Features, Value
from tenuto.networks import sampling
from tenuto.networks.encoder import Trunk
from tenuto.networks.linear import make_parameter
from tenuto.networks.mlp import MLP
from tenuto.networks.temperature import Temperature
from tenuto.settings.schema import Settings
from tenuto.tasks.spaces import Spaces


class Actor(eqx.Module):
    network: MLP
    temperature: Temperature | None
    trunk: Trunk | None


class ActorCritic(Backbone):
    actor: Actor
    draw: Array | None  # while acting, an exploration's noise sample that replaces white noise

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        actions: Actions,
        context_size: int,
        rng: np.random.Generator,
        actor_outputs: int,
        temperature: Temperature | None,
    ) -> None:
        super().__init__(settings, spaces, actions, rng)
        trunk = self.draw = None
        if self.encoder is not None and not settings.encoder.shared_trunk:
            trunk = Trunk(self.encoder.size, self.state_size, rng)
        self.critic = tuple(self._network(actions.width, 1, rng, critic=True) for _ in range(2))
        self.target = jax.tree.map(make_parameter, self.critic)
        network = self._network(context_size, actor_outputs, rng, critic=False)
        self.actor = Actor(network, temperature, trunk)

    def features(self, encoded: Float[Array, "*batch size"]) -> Features:
        features, trunk = super().features(encoded), self.actor.trunk
        return features._replace(actor=self._apply_trunk(trunk, encoded)) if trunk else features

    def _apply_limits(
        self, features: Features, proposed_action: Action, log_pi: Action
    ) -> tuple[Action, Action]:
        """Apply the limits to a proposal. A locked actuator has no gradient and no entropy."""
        limits, actuators = self.env_actions.limits, self.get_actuators(features)
        if not (limits and actuators):
            return proposed_action, log_pi
        env_action, rule_action = jnp.split(proposed_action, [self.env_actions.size], -1)
        env_log_pi, rule_log_pi = jnp.split(log_pi, [self.env_actions.size], -1)
        clipped, is_allowed = constraints.apply_limits(limits, actuators, env_action)
        is_unlocked = constraints.get_unlocked_mask(actuators)
        limited = jnp.where(is_allowed, clipped, actuators.last)
        action = constraints.straight_through(jnp.where(is_unlocked, env_action, 0), limited)
        log_pi = jnp.concatenate([jnp.where(is_unlocked, env_log_pi, 0), rule_log_pi], -1)
        return jnp.concatenate([action, rule_action], -1), log_pi

    def _sample_normal(self, key: PRNGKeyArray, features: Features) -> Action:
        shape = (*features.actor.shape[:-1], self.actions.size)
        return sampling.normal(key, shape) if self.draw is None else self.draw

    def _apply_critic(
        self, network: MLP, state: Float[Array, "*#batch size"], action: Action
    ) -> Value:
        return network(state, self.actions.embed(action))[..., 0]
