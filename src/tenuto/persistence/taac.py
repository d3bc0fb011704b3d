"""TAAC (Yu, Xu and Zhang, 2021): propose an action, then take all of it or repeat all of the last.

The switch has no network. It compares the two actions' values.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import PRNGKeyArray

from tenuto.learners.actions import Action
from tenuto.learners.base import Backup, Features, Learner, Scalar, Stats, Value
from tenuto.networks import sampling
from tenuto.networks.functions import bernoulli_entropy, bernoulli_entropy_at
from tenuto.networks.temperature import Temperature
from tenuto.persistence.base import Rule, mean_excluding_first_steps, sample_acting_noise
from tenuto.persistence.hold import Decision, Hold, Mode
from tenuto.replay.window import Cut, Window
from tenuto.settings.schema import PersistenceSettings, Settings

MIN_TEMPERATURE = 1e-8  # in reward units; the switch divides by it


class TAAC(Rule):
    temperature: Temperature
    settings: PersistenceSettings

    @classmethod
    def context_size(cls, action_size: int) -> int:
        return action_size

    @classmethod
    def build(cls, settings: Settings, learner: Learner, rng: np.random.Generator) -> Self:
        return cls(Temperature(settings.persistence.selection_temperature), settings.persistence)

    def cut(self, n_step: int) -> Cut:
        return Cut(n_step, later=n_step - 1)

    def _get_alpha(self, learner: Learner) -> Scalar:
        return learner.reward_unit * jnp.maximum(self.temperature(), MIN_TEMPERATURE)

    def compute_logit(
        self, learner: Learner, features: Features, fresh: Action, last: Action
    ) -> Value:
        """Return the logit of β₁ = sigmoid((Q(s, â) − Q(s, a⁻)) / α_β)."""
        advantage = learner.q(features, fresh) - learner.q(features, last)
        if self.settings.favour_acting:
            advantage = jnp.maximum(advantage, 0)
        return stop_gradient(advantage / self._get_alpha(learner))

    def _sample_proposal(
        self, learner: Learner, features: Features, last: Action, key: PRNGKeyArray
    ) -> tuple[Action, Value, Value]:
        """Return â ~ π(·|s, a⁻), log π(â), and the logit of β₁."""
        fresh, log_pi = learner.propose(features, learner.noise(key, features), last)
        return fresh, log_pi.sum(-1), self.compute_logit(learner, features, fresh, last)

    def decide(
        self, learner: Learner, features: Features, hold: Hold, key: PRNGKeyArray, mode: Mode
    ) -> Decision:
        last = jnp.asarray(hold.action)
        noise = sample_acting_noise(learner, features, key, mode)
        fresh, _ = learner.propose(features, noise, last)
        logit = self.compute_logit(learner, features, fresh, last)
        act = logit > 0
        if mode.collecting:
            act = sampling.bernoulli(sampling.derive_key(key, 1), jax.nn.sigmoid(logit))
        return Decision(jnp.broadcast_to(act, fresh.shape), fresh)

    def shorten(self, learner: Learner, window: Window, key: PRNGKeyArray) -> Window:
        """Compare-through: continue while both the stored switch and a resampled one repeat a_t."""
        if window.later is None:
            return window
        states, acted = window.later.observation, window.later.acted
        noise_key, switch_key = sampling.split(key)
        held_action = jnp.broadcast_to(window.action[:, None], (*acted.shape, learner.actions.size))
        _, _, logit = self._sample_proposal(learner, states, held_action, noise_key)
        stops = acted | sampling.bernoulli(switch_key, jax.nn.sigmoid(logit))
        length, end_features = window.length, window.end_observation
        for k in range(acted.shape[1], 0, -1):  # backwards, so that the first stop wins
            stop = stops[:, k - 1] & (k < window.length)
            length = jnp.where(stop, k, length)
            pairs = zip(states, end_features, strict=True)
            end_features = Features(*(jnp.where(stop[:, None], s[:, k - 1], e) for s, e in pairs))
        return window._replace(
            length=length,
            end_observation=end_features,
            end_last_action=window.action,
            terminated=window.terminated & (length == window.length),
        )

    def backup(self, learner: Learner, window: Window, key: PRNGKeyArray) -> Backup:
        """V(s, a⁻) = β₁ Q̄(s, â) + (1 − β₁) Q̄(s, a⁻)."""
        features, last = window.end_observation, jnp.asarray(window.end_last_action)
        fresh, log_pi, logit = self._sample_proposal(learner, features, last, key)
        act_probability = jax.nn.sigmoid(logit)
        rest = (1 - act_probability) * learner.q(features, last, target=True)
        if learner.settings.soft_target:
            rest += self._get_alpha(learner) * bernoulli_entropy(logit) - learner.alpha * log_pi
        return Backup(fresh, rest=rest, share=act_probability)

    def policy_loss(
        self, learner: Learner, window: Window, key: PRNGKeyArray
    ) -> tuple[Scalar, Stats]:
        """α_π log π(â|s, a⁻) − sg(β₁)·Q(s, â)."""
        features, first = window.observation, jnp.asarray(window.first)
        fresh, log_pi, logit = self._sample_proposal(
            learner, features, jnp.asarray(window.last_action), key
        )
        act_probability, entropy = jnp.where(first, 1, jax.nn.sigmoid(logit)), -log_pi.mean()
        actor_loss = (
            -learner.alpha * entropy - (act_probability * learner.q(features, fresh)).mean()
        )

        switch_entropy = bernoulli_entropy(logit)
        target_entropy = bernoulli_entropy_at(jnp.asarray(self.settings.switch_coin))
        loss = (
            actor_loss / learner.reward_unit
            + learner.temperature_loss(entropy, learner.count_unlocked_dimensions(features))
            + self.temperature.loss(
                mean_excluding_first_steps(switch_entropy - target_entropy, first)
            )
        )
        return loss, {
            "actor_loss": actor_loss,
            "entropy": entropy,
            "temperature": learner.alpha,
            "act_probability": mean_excluding_first_steps(act_probability, first),
            "selection_entropy": mean_excluding_first_steps(switch_entropy, first),
            "selection_temperature": self._get_alpha(learner),
        }
