"""The base classes of rules: `Rule` is part of the policy, `CollectionRule` only collects."""

import math
from typing import ClassVar, NamedTuple, Self

import equinox as eqx
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, PRNGKeyArray

from tenuto.learners.actions import Action, Actions
from tenuto.learners.base import Backup, Features, Learner, Scalar, Stats
from tenuto.persistence.hold import Decision, Hold, Mode
from tenuto.replay.window import Cut, Window
from tenuto.settings.schema import Settings


class Rule(eqx.Module):
    """Part of the policy, in training and evaluation. This base class acts on every step.

    The policy step trains its array fields, unless `field_roles` gives them another `Role`.
    """

    follows_returns: ClassVar[bool] = False  # whether to call `after_episode`
    records_returns: ClassVar[bool] = False  # whether to call `record_returns`

    @classmethod
    def learner_actions(cls, settings: Settings, actions: Actions) -> Actions:
        """Return the learner's action space: the env's `actions`, unless the rule extends it."""
        return actions

    @classmethod
    def context_size(cls, action_size: int) -> int:
        """Return the number of inputs that the rule adds to the actor's."""
        return 0

    @classmethod
    def build(cls, settings: Settings, learner: Learner, rng: np.random.Generator) -> Self:
        return cls()

    @property
    def period(self) -> int:
        """Steps between decisions, if fixed. Warm-up holds and windows are multiples of it."""
        return 1

    @property
    def note_size(self) -> int:
        """The size of `Decision.note`."""
        return 0

    def cut(self, n_step: int) -> Cut:
        return Cut(math.ceil(n_step / self.period) * self.period)

    def decide(
        self, learner: Learner, features: Features, hold: Hold, key: PRNGKeyArray, mode: Mode
    ) -> Decision:
        fresh, _ = learner.propose(features, sample_acting_noise(learner, features, key, mode))
        return Decision(jnp.ones(fresh.shape, bool), fresh, self.period)

    def chosen(self, window: Window) -> Action:
        """Return a_t as an element of `learner_actions`."""
        return jnp.asarray(window.action)

    def shorten(self, learner: Learner, window: Window, key: PRNGKeyArray) -> Window:
        """Return the part of `window` that the critic's target uses."""
        return window

    def backup(self, learner: Learner, window: Window, key: PRNGKeyArray) -> Backup:
        """Return the value that the critic's target bootstraps from, at the window's end."""
        return learner.backup(window.end_observation, key)

    def policy_loss(
        self, learner: Learner, window: Window, key: PRNGKeyArray
    ) -> tuple[Scalar, Stats]:
        """Return the loss of the learner's actor and the rule's parameters, and statistics."""
        return learner.actor_loss(window.observation, key)

    def track(self, learner: Learner) -> Self:
        """Update the rule after a policy step, for example its target networks."""
        return self

    def after_episode(self, episode_return: float, rng: np.random.Generator) -> Self:
        """Update the rule with a training episode's return. Runs outside `jit`."""
        return self

    def record_returns(self, returns: Array, memory: Array, mask: Array) -> Self:
        """The traceable form of `after_episode`, for each env where `mask` is True.

        All arguments have a leading env axis. `memory` is each env's latest `Hold.memory`.
        """
        return self


def sample_acting_noise(
    learner: Learner, features: Features, key: PRNGKeyArray, mode: Mode
) -> Action | None:
    return learner.noise(key, features, acting=True) if mode is Mode.EXPLORE else None


def mean_excluding_first_steps(x: Float[Array, "rows"], first: Bool[Array, "rows"]) -> Scalar:
    """Return the mean of `x` where `first` is False. A first step's act mask is forced to True."""
    return jnp.where(first, 0, x).sum() / jnp.maximum(1, jnp.sum(~first, dtype=jnp.float32))


class Visit(NamedTuple):
    """The state in which the agent acts, while collecting."""

    observation: Array
    features: Features
    first: Array  # whether this is the episode's first step
    step: Array  # env steps so far, as a float
    env_axis: str | None = None  # the name of the `vmap` axis, if the envs act under one


class CollectionRule(eqx.Module):
    """Modifies a policy's decisions while collecting only. This base class changes nothing.

    Its arrays are state, which it updates by returning a new rule.
    """

    # Whether `override` merges the updates of all envs on `Visit.env_axis`. If not, it is called
    # for one env after another.
    merges_envs: ClassVar[bool] = False

    @classmethod
    def build(
        cls, settings: Settings, learner: Learner, steps: int, rng: np.random.Generator
    ) -> Self:
        """Build the rule for a run of `steps` env steps. `learner` is untrained."""
        return cls()

    def override(
        self, decision: Decision, visit: Visit, key: PRNGKeyArray
    ) -> tuple[Self, Decision, Stats]:
        """Modify the policy's `decision` for the visited state."""
        return self, decision, {}

    def see_warmup(self, observations: Array, features: Features, key: PRNGKeyArray) -> Self:
        """Update the rule with the states that a random warm-up visited."""
        return self

    def see_batch(self, observations: Array, features: Features, key: PRNGKeyArray) -> Self:
        """Update the rule with the states of the next training batches."""
        return self
