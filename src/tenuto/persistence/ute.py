"""UTE (Lee et al., 2024): TempoRL with an ensemble, whose deviation weights a hold's length."""

from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.learners.base import Learner, Scalar, Stats
from tenuto.networks import sampling
from tenuto.networks.linear import make_parameter
from tenuto.networks.roles import Role
from tenuto.persistence.hold import Hold, Mode
from tenuto.persistence.temporl import TempoRL, build_skip_network
from tenuto.replay.window import Window
from tenuto.settings.schema import Settings

ARMS = np.array([-2.5, -1.5, -1, -0.5, 0, 0.5], np.float32)
WINDOW_SIZE = 500  # episodes
UCB_COEFFICIENT = 0.5
EPSILON = 0.1  # the probability of a uniform arm


class Bandit(eqx.Module):
    """A sliding-window UCB bandit that picks λ for each episode, from recent episodes' returns."""

    weights: Array  # the λ of each episode in the window, newest first
    returns: Array
    episodes: Array
    current: Array  # the λ with the highest upper confidence bound
    best: Array  # for evaluation: the λ with the highest mean return

    @classmethod
    def create_empty(cls) -> Self:
        return cls(
            weights=make_parameter(np.zeros(WINDOW_SIZE)),
            returns=make_parameter(np.zeros(WINDOW_SIZE)),
            episodes=make_parameter(0),
            current=make_parameter(0),
            best=make_parameter(0),
        )

    def sample_arm(self, key: PRNGKeyArray) -> Scalar:
        epsilon_sample, arm_sample = sampling.uniform(key, (2,))
        random_arm = jnp.asarray(ARMS)[(arm_sample * len(ARMS)).astype(jnp.int32)]
        return jnp.where(epsilon_sample < EPSILON, random_arm, self.current)

    def add(self, weights: Array, returns: Array, mask: Array) -> Self:
        """Add the episodes where `mask` is True to the window."""
        added_count, indices = mask.sum(dtype=jnp.int32), jnp.arange(WINDOW_SIZE)
        added_indices = jnp.nonzero(mask, size=WINDOW_SIZE)[0]
        weights, returns = (
            jnp.where(indices < added_count, new[added_indices], old[indices - added_count])
            for new, old in ((weights, self.weights), (returns, self.returns))
        )
        episodes = jnp.minimum(self.episodes + added_count.astype(jnp.float32), WINDOW_SIZE)
        arm_mask = (weights[None] == ARMS[:, None]) & (indices < episodes.astype(jnp.int32))[None]
        counts, has_episodes = jnp.maximum(arm_mask.sum(1, jnp.float32), 1), arm_mask.any(1)
        means, arms = jnp.where(arm_mask, returns[None], 0).sum(1) / counts, jnp.asarray(ARMS)
        current = arms[
            jnp.where(has_episodes, means + UCB_COEFFICIENT / jnp.sqrt(counts), jnp.inf).argmax()
        ]
        best = arms[jnp.where(has_episodes, means, -jnp.inf).argmax()]
        return type(self)(weights, returns, episodes, current, best)


class UTE(TempoRL):
    """While collecting, each env keeps its episode's λ in `Hold.memory`."""

    bandit: Bandit | None
    records_returns: ClassVar[bool] = True
    field_roles: ClassVar = {"bandit": Role.STATE}

    @classmethod
    def build(cls, settings: Settings, learner: Learner, rng: np.random.Generator) -> Self:
        config = settings.persistence
        bandit = Bandit.create_empty() if config.uncertainty is None else None
        return cls(build_skip_network(settings, learner, config.heads, rng), config, bandit)

    def get_uncertainty_weight(self, mode: Mode) -> Scalar:
        """λ: above 0 it seeks uncertainty, and below 0 it avoids it."""
        if self.bandit is None:
            return jnp.array(self.settings.uncertainty, jnp.float32)
        return self.bandit.current if mode.collecting else self.bandit.best

    def score_durations(
        self, values: Float[Array, "heads steps"], hold: Hold, key: PRNGKeyArray, mode: Mode
    ) -> tuple[Float[Array, "steps"], Array | None]:
        weight, memory = self.get_uncertainty_weight(mode), None
        if self.bandit is not None and mode.collecting:
            weight = memory = jnp.where(hold.first, self.bandit.sample_arm(key), hold.memory[0])
        return values.mean(0) + weight * values.std(0), memory

    def sample_head_weights(self, key: PRNGKeyArray, row_count: int) -> Float[Array, "rows heads"]:
        """Each head trains on its own random half of the batch."""
        probability = jnp.full((row_count, self.settings.heads), 0.5)
        return sampling.bernoulli(key, probability).astype(jnp.float32)

    def policy_loss(
        self, learner: Learner, window: Window, key: PRNGKeyArray
    ) -> tuple[Scalar, Stats]:
        loss, stats = super().policy_loss(learner, window, key)
        return loss, stats | {"uncertainty": self.get_uncertainty_weight(Mode.EXPLORE)}

    def record_returns(self, returns: Array, memory: Array, mask: Array) -> Self:
        if (bandit := self.bandit) is None:
            return self
        bandit = jax.lax.cond(
            mask.any(), lambda: bandit.add(memory[:, 0], returns, mask), lambda: bandit
        )
        return eqx.tree_at(lambda rule: rule.bandit, self, bandit)
