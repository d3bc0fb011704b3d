"""The interface of a learner, as the update and the persistence rules use it."""

from abc import abstractmethod
from typing import Any, ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.learners import constraints
from tenuto.learners.actions import Action, Actions
from tenuto.networks.encoder import Encoder, Trunk
from tenuto.networks.normalization import ObservationNormalizer
from tenuto.networks.roles import Role
from tenuto.replay.window import Actuators, AugmentedObservation, Field
from tenuto.settings.schema import LearnerSettings

Stats = dict[str, Array]
Value = Float[Array, "*batch"]
Scalar = Float[Array, ""]


class Features(NamedTuple):
    """Each network's encoding of a state. They differ only on images, where each has a trunk."""

    actor: Array
    critic: Array
    target: Array


class Backup(NamedTuple):
    """V(s) = share·Q̄(s, action) + rest. The learner evaluates Q̄, because CrossQ batches it."""

    action: Array
    rest: Array | float = 0.0
    share: Array | float = 1.0

    def value(self, q: Value) -> Value:
        return self.share * q + self.rest


class Learner(eqx.Module):
    """A base algorithm's networks and losses. Values are in env units."""

    actor: eqx.AbstractVar[Any]
    critic: eqx.AbstractVar[Any]
    normalizer: eqx.AbstractVar[ObservationNormalizer | None]
    budget: eqx.AbstractVar[Array | None]  # maximum switch rate per decision; 1 is no limit
    encoder: eqx.AbstractVar[Encoder | None]
    trunk: eqx.AbstractVar[Trunk | None]
    actions: eqx.AbstractVar[Actions]
    env_actions: eqx.AbstractVar[Actions]  # with the limits, and without a rule's additions
    settings: eqx.AbstractVar[LearnerSettings]
    feature_size: eqx.AbstractVar[int]
    field_roles: ClassVar = {
        "actor": Role.ACTOR,
        "critic": Role.CRITIC,
        "encoder": Role.CRITIC,
        "trunk": Role.CRITIC,
        "budget": Role.HYPERPARAMETER,
    }

    def replace(self, **fields: Any) -> Self:
        def get_fields(learner: Self) -> list[Any]:
            return [getattr(learner, name) for name in fields]

        return eqx.tree_at(get_fields, self, list(fields.values()), is_leaf=lambda x: x is None)

    @property
    def adam_momentum(self) -> float:
        return 0.9

    @abstractmethod
    def calibrate(self, observations: np.ndarray, rewards: np.ndarray) -> Self:
        """Fit the scales to the warm-up's `rewards` and the `observations` that followed them.

        Runs once, outside `jit`.
        """

    @abstractmethod
    def record_rewards(self, rewards: Array, observations: Array, mask: Array) -> Self:
        """Add `rewards[mask]`, which led to `observations`, to the reward statistics."""

    @abstractmethod
    def refresh_reward_unit(self) -> Self:
        """Derive `reward_unit` from the reward statistics."""

    def at(self, step: Scalar) -> Self:
        """Return the learner with its schedules evaluated at env step `step`."""
        return self

    @abstractmethod
    def encode(self, observation: Array, key: PRNGKeyArray | None = None) -> Array:
        """Return the encoding that all networks share. With a `key`, images are augmented."""

    def encode_observation(
        self, observation: Field | AugmentedObservation, key: PRNGKeyArray | None = None
    ) -> Array:
        """Return the result of `encode`, followed under limits by the actuator features."""
        if not isinstance(observation, AugmentedObservation):
            return self.encode(jnp.asarray(observation), key)
        encoded = self.encode(jnp.asarray(observation.observation), key)
        return jnp.concatenate(
            [encoded, constraints.encode_actuators(self.env_actions, observation.actuators)], -1
        )

    def get_actuators(self, features: Features) -> Actuators | None:
        """Decode the actuator state from `features`. None without limits."""
        actions = self.env_actions
        return actions.limits and constraints.decode_actuators(actions, features.critic)

    def get_unlocked_mask(self, features: Features) -> Array | None:
        """Return which actuators may change in this step. None without a minimum dwell."""
        actuators = self.get_actuators(features)
        if actuators is None or actuators.wait is None:
            return None
        return constraints.get_unlocked_mask(actuators)

    def count_unlocked_dimensions(self, features: Features) -> Scalar | int:
        """Return the mean number of unlocked action dimensions in a batch."""
        is_unlocked = self.get_unlocked_mask(features)
        if is_unlocked is None:
            return self.actions.size
        return self.actions.size - (~is_unlocked).sum(-1, jnp.float32).mean()

    @property
    def state_size(self) -> int:
        """The number of features that come from the observation."""
        return self.feature_size - constraints.get_actuator_feature_size(self.env_actions)

    @abstractmethod
    def features(self, encoded: Float[Array, "*batch size"]) -> Features: ...

    @abstractmethod
    def noise(self, key: PRNGKeyArray, features: Features, *, acting: bool = False) -> Action:
        """Sample the noise that `propose` takes, for a loss or for acting."""

    @property
    def epsilon(self) -> Scalar:
        """The probability that `noise` selects a uniform action."""
        return jnp.zeros(())

    @abstractmethod
    def propose(
        self, features: Features, noise: Action | None, *context: Float[Array, "*batch _"]
    ) -> tuple[Action, Action]:
        """Return a new action within the limits, and its log density per dimension.

        If `noise` is None, the action is the policy's mode. `context` is a rule's extra input to
        the actor.
        """

    @abstractmethod
    def q(self, features: Features, action: Action, *, target: bool = False) -> Value: ...

    def compute_actor_objective(
        self, features: Features, action: Action, log_pi: Value, act: Array, *context: Array
    ) -> Value:
        """Return Q(s, a) − α log π, with actor gradients in the dimensions where `act` is True."""
        return self.q(features, action) - self.alpha * log_pi

    @property
    @abstractmethod
    def reward_unit(self) -> Scalar:
        """The magnitude of a typical reward, which is the unit of the temperatures."""

    @property
    def value_scale(self) -> Scalar:
        """The factor from a critic's output to a value."""
        return self.settings.value_gain * self.reward_unit

    @property
    def alpha(self) -> Scalar:
        """The weight of the action's entropy, in env units."""
        return jnp.zeros(())

    def temperature_loss(self, entropy: Scalar, dimensions: Scalar | int) -> Scalar:
        """Return the loss that tunes `alpha`. `entropy` is a sum over `dimensions` dimensions."""
        return jnp.zeros(())

    @abstractmethod
    def backup(self, features: Features, key: PRNGKeyArray) -> Backup:
        """Return V(s) of the learner's own policy."""

    def value(self, features: Features, backup: Backup) -> Value:
        return backup.value(self.q(features, backup.action, target=True))

    @abstractmethod
    def actor_loss(self, features: Features, key: PRNGKeyArray) -> tuple[Scalar, Stats]: ...

    @abstractmethod
    def critic_pass(
        self, features: Features, action: Action, end: Features, end_action: Action
    ) -> tuple[list[Value], Value]:
        """Return each critic's Q(s, a), and Q̄ at the window's end."""

    def error(self, estimate: Value, target: Value) -> Value:
        """Return the regression loss of a value, per row."""
        return ((estimate - target) / self.reward_unit) ** 2

    @abstractmethod
    def track(self) -> Self:
        """Update the target networks, after a critic step."""
