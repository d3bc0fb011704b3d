"""Double DQN (van Hasselt et al., 2016), for discrete actions."""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.learners import constraints
from tenuto.learners.actions import Action, Actions, broadcast_like
from tenuto.learners.backbone import Backbone
from tenuto.learners.base import Backup, Features, Scalar, Stats, Value
from tenuto.networks import sampling
from tenuto.networks.functions import linear_decay
from tenuto.networks.linear import make_parameter
from tenuto.networks.mlp import MLP
from tenuto.settings.schema import Settings
from tenuto.tasks.spaces import Spaces
from tenuto.tasks.values import FLOAT32_MAX

GREEDY = -1.0  # the noise value that selects the greedy action


class DQN(Backbone):
    """The critic has an output per choice, and there is no actor. Its default noise is ε-greedy."""

    actor: None
    chance: Array  # ε

    def __init__(
        self,
        settings: Settings,
        spaces: Spaces,
        actions: Actions,
        context_size: int,
        rng: np.random.Generator,
    ) -> None:
        super().__init__(settings, spaces, actions, rng)
        self.critic = (self._network(0, actions.choices, rng, critic=True),)
        self.target = jax.tree.map(make_parameter, self.critic)
        self.actor, self.chance = None, make_parameter(0)

    def at(self, step: Scalar) -> Self:
        config = self.exploration
        if config.kind == "noisy-net":
            return self
        epsilon = linear_decay(config.epsilon_start, config.epsilon_end, config.epsilon_steps, step)
        return self.replace(chance=epsilon)

    @property
    def epsilon(self) -> Scalar:
        return self.chance

    def noise(self, key: PRNGKeyArray, features: Features, *, acting: bool = False) -> Action:
        """When `acting`, return a uniform choice with probability ε. Otherwise return GREEDY."""
        shape = (*features.critic.shape[:-1], 1)
        if not acting:
            return jnp.full(shape, GREEDY)
        epsilon_sample, action_sample = sampling.uniform(key, (2, *shape))
        return jnp.where(
            epsilon_sample < self.chance, self.actions.from_uniform(action_sample), GREEDY
        )

    def propose(
        self, features: Features, noise: Action | None, *context: Float[Array, "*batch _"]
    ) -> tuple[Action, Action]:
        values = self.critic[0](features.critic)
        greedy = (
            self._apply_limits_to_values(features, values)
            .argmax(-1, keepdims=True)
            .astype(jnp.float32)
        )
        greedy += 0 * values[..., :1]  # a diverged critic must give NaN, not the first choice
        action = greedy if noise is None else jnp.where(noise == GREEDY, greedy, noise)
        return action, 0 * greedy

    def _apply_limits_to_values(self, features: Features, values: Array) -> Array:
        """Subtract each choice's switch cost, and mask the choices that a dwell forbids."""
        limits, actuators = self.env_actions.limits, self.get_actuators(features)
        if not (limits and actuators):
            return values
        choices = self._to_env_action(broadcast_like(range(self.actions.choices), values))
        cost = limits.compute_switch_cost(jnp.ones(1, bool)) / self.value_scale
        switch_values = jnp.where(
            constraints.get_unlocked_mask(actuators), values - cost, -FLOAT32_MAX
        )
        return jnp.where(constraints.get_change_mask(actuators, choices), switch_values, values)

    def _apply_critic(
        self, network: MLP, state: Float[Array, "*batch size"], action: Action
    ) -> Value:
        return (network(state) * self.actions.embed(action)).sum(-1)

    def backup(self, features: Features, key: PRNGKeyArray) -> Backup:
        """Q̄(s, argmax Q(s, ·))."""
        return Backup(self.propose(features, None)[0])

    def actor_loss(self, features: Features, key: PRNGKeyArray) -> tuple[Scalar, Stats]:
        return jnp.zeros(()), {"epsilon": self.chance}

    def error(self, estimate: Value, target: Value) -> Value:
        if not self.settings.huber:
            return super().error(estimate, target)
        return 2 * optax.huber_loss((estimate - target) / self.reward_unit)
