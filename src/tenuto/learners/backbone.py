"""The base class of all learners: the observation encoding, the critics and their targets.

On images, one encoder feeds a trunk for the critics and one for the targets. Only the critic step
trains the encoder, and it has no target copy.
"""

from abc import abstractmethod
from functools import reduce
from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.learners import constraints
from tenuto.learners.actions import Action, Actions
from tenuto.learners.base import Features, Learner, Scalar, Value
from tenuto.networks.encoder import Encoder, Trunk
from tenuto.networks.linear import make_parameter
from tenuto.networks.mlp import MLP
from tenuto.networks.normalization import (
    Background,
    ObservationNormalizer,
    RewardScale,
    find_outliers,
)
from tenuto.networks.roles import Role
from tenuto.settings.schema import ExplorationSettings, LearnerSettings, Settings
from tenuto.tasks.limits import resolve_budget
from tenuto.tasks.spaces import Spaces


class Backbone(Learner):
    """A subclass sets `critic`, `target` and `actor` after calling this constructor."""

    critic: tuple[MLP, ...]
    target: tuple[MLP, ...]
    normalizer: ObservationNormalizer | None
    background: Background | None
    encoder: Encoder | None
    trunk: Trunk | None
    target_trunk: Trunk | None
    reward_scale: RewardScale
    budget: Array | None
    settings: LearnerSettings
    actions: Actions = eqx.field(static=True)
    env_actions: Actions = eqx.field(static=True)
    exploration: ExplorationSettings = eqx.field(static=True)
    feature_size: int = eqx.field(static=True)
    field_roles: ClassVar = {"target": Role.TARGET, "target_trunk": Role.TARGET}

    def __init__(
        self, settings: Settings, spaces: Spaces, actions: Actions, rng: np.random.Generator
    ) -> None:
        size = spaces.observation_size
        self.normalizer = self.background = self.encoder = self.trunk = None
        if spaces.image:
            size = settings.encoder.features
            stack_shape = (settings.task.frame_stack, *spaces.stored_shape)
            self.encoder = Encoder(settings.encoder, stack_shape, rng)
            self.trunk = Trunk(self.encoder.size, size, rng)
            if settings.encoder.contrast:
                self.background = Background.identity(spaces.stored_shape)
        elif settings.learner.scale_observations:
            self.normalizer = ObservationNormalizer.identity(size)
        self.target_trunk = jax.tree.map(make_parameter, self.trunk)
        self.reward_scale = RewardScale.identity()
        rates = resolve_budget(settings, spaces.action_size)
        frame_skip = settings.task.frame_skip
        self.budget = (
            make_parameter(np.minimum(1, np.multiply(rates, frame_skip))) if rates else None
        )
        self.settings, self.exploration = settings.learner, settings.exploration
        self.actions, self.env_actions = actions, Actions.from_spaces(spaces, settings)
        self.feature_size = size + constraints.get_actuator_feature_size(self.env_actions)

    def _network(self, inputs: int, outputs: int, rng: np.random.Generator, critic: bool) -> MLP:
        """Build an MLP whose input is the features and `inputs` further values."""
        sizes = (self.feature_size + inputs, *self.settings.hidden_sizes, outputs)
        return MLP(sizes, rng, critic and self.settings.critic_norm, **self._layer_options)

    @property
    def _layer_options(self) -> dict[str, bool]:
        noisy = self.exploration.kind == "noisy-net"
        return {"orthogonal": self.settings.orthogonal, "noisy": noisy}

    def calibrate(self, observations: np.ndarray, rewards: np.ndarray) -> Self:
        if self.normalizer is not None:
            normalizer = ObservationNormalizer.fit(observations)
            self = self.replace(normalizer=normalizer)
            # A reward that is computed from an outlier observation is wrong too.
            is_outlier = (find_outliers(observations) & (np.asarray(normalizer.std) > 0)).any(1)
            rewards = rewards if is_outlier.all() else rewards[~is_outlier]
        if self.background is not None:
            self = self.replace(background=Background.fit(observations))
        if self.settings.scale_rewards:
            self = self.replace(reward_scale=RewardScale.fit(rewards))
        return self

    def record_rewards(self, rewards: Array, observations: Array, mask: Array) -> Self:
        if not self.settings.scale_rewards:
            return self
        if self.normalizer is not None:
            mask &= ~self.normalizer.is_outlier(observations)
        return self.replace(reward_scale=self.reward_scale.add(rewards, mask))

    def refresh_reward_unit(self) -> Self:
        if not self.settings.scale_rewards:
            return self
        return self.replace(reward_scale=self.reward_scale.refresh_unit())

    def encode(self, observation: Array, key: PRNGKeyArray | None = None) -> Array:
        if self.background is not None:
            observation = self.background(observation)
        if self.encoder is not None:
            return self.encoder(observation, key)
        return observation if self.normalizer is None else self.normalizer(observation)

    def features(self, encoded: Float[Array, "*batch size"]) -> Features:
        critic = self._apply_trunk(self.trunk, encoded)
        return Features(critic, critic, self._apply_trunk(self.target_trunk, encoded))

    def _apply_trunk(self, trunk: Trunk | None, encoded: Array) -> Array:
        """Apply `trunk` to the encoder's output. The actuator features bypass it."""
        if trunk is None:
            return encoded
        feature_maps, actuator_features = jnp.split(encoded, [len(trunk.linear.weight)], -1)
        return jnp.concatenate([trunk(feature_maps), actuator_features], -1)

    @abstractmethod
    def _apply_critic(
        self, network: MLP, state: Float[Array, "*batch size"], action: Action
    ) -> Value:
        """Return one critic's output for `action`."""

    def _estimates(self, features: Features, action: Action, target: bool = False) -> list[Value]:
        critic, state = (self.target, features.target) if target else (self.critic, features.critic)
        values = [
            self.value_scale * self._apply_critic(network, state, action) for network in critic
        ]
        cost = self._compute_switch_cost(features, action)
        return values if cost is None else [value - cost for value in values]

    def _compute_switch_cost(self, features: Features, action: Action) -> Value | None:
        """Return this step's cost, which is known and too discontinuous for a network to fit."""
        actions, actuators = self.env_actions, self.get_actuators(features)
        if not (actuators and actions.limits and actions.limits.cost):
            return None
        changed = constraints.get_change_mask(actuators, self._to_env_action(action))
        return actions.limits.compute_switch_cost(changed)

    def _to_env_action(self, action: Action) -> Array:
        """Remove what a rule adds: values after the env's, or a split of each choice."""
        if env_choices := self.env_actions.choices:
            return action // (self.actions.choices // env_choices)
        return action[..., : self.env_actions.size]

    def q(self, features: Features, action: Action, *, target: bool = False) -> Value:
        return reduce(jnp.minimum, self._estimates(features, action, target))

    @property
    def reward_unit(self) -> Scalar:
        return self.reward_scale.unit

    def critic_pass(
        self, features: Features, action: Action, end: Features, end_action: Action
    ) -> tuple[list[Value], Value]:
        return self._estimates(features, action), self.q(end, end_action, target=True)

    def track(self) -> Self:
        target, target_trunk = optax.incremental_update(
            (self.critic, self.trunk), (self.target, self.target_trunk), self.settings.tau
        )
        return self.replace(target=target, target_trunk=target_trunk)
