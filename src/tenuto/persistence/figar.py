"""FiGAR (Sharma et al., 2017), in its DDPG form: the actor also outputs duration probabilities.

The critic takes the action and those probabilities, and both heads maximise it. The probability of
one step is omitted, as the others imply it. So the warm-up's note of zeros means one step.
"""

from typing import Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from tenuto.learners.actions import Action, Actions
from tenuto.learners.base import Backup, Features, Learner, Scalar, Stats
from tenuto.networks import sampling
from tenuto.persistence.base import Rule, sample_acting_noise
from tenuto.persistence.hold import Decision, Hold, Mode
from tenuto.replay.window import Cut, Window
from tenuto.settings.schema import PersistenceSettings, Settings

# Scales the actor's outputs in [-1, 1] to logits. The logit of one step is 0.
LOGIT_SCALE = 5.0


class FiGAR(Rule):
    settings: PersistenceSettings

    @classmethod
    def learner_actions(cls, settings: Settings, actions: Actions) -> Actions:
        return Actions(actions.size + settings.persistence.longest_hold - 1)

    @classmethod
    def build(cls, settings: Settings, learner: Learner, rng: np.random.Generator) -> Self:
        return cls(settings.persistence)

    @property
    def note_size(self) -> int:
        return self.settings.longest_hold - 1

    def cut(self, n_step: int) -> Cut:
        return Cut(n_step, overrun=self.settings.longest_hold - 1)

    def compute_heads(
        self, learner: Learner, features: Features, noise: Action | None
    ) -> tuple[Array, Array]:
        """Return the action, and π_x(x|s) for x = 1..W. `noise` applies only to the action."""
        action_size = learner.actions.size - self.note_size
        if noise is not None:
            noise = jnp.concatenate(
                [noise[..., :action_size], jnp.zeros_like(noise[..., action_size:])], -1
            )
        action, outputs = jnp.split(learner.propose(features, noise)[0], [action_size], -1)
        logits = jnp.concatenate([jnp.zeros_like(action[..., :1]), LOGIT_SCALE * outputs], -1)
        return action, jax.nn.softmax(logits)

    def _sample_critic_input(
        self, learner: Learner, features: Features, key: PRNGKeyArray
    ) -> Action:
        action, probabilities = self.compute_heads(learner, features, learner.noise(key, features))
        return jnp.concatenate([action, probabilities[..., 1:]], -1)

    def decide(
        self, learner: Learner, features: Features, hold: Hold, key: PRNGKeyArray, mode: Mode
    ) -> Decision:
        noise = sample_acting_noise(learner, features, key, mode)
        fresh, probabilities = self.compute_heads(learner, features, noise)
        index = probabilities.argmax()
        if mode.collecting:
            epsilon_sample, random_sample, duration_sample = sampling.uniform(
                sampling.derive_key(key, 1), (3,)
            )
            # The note must hold the probabilities that the duration was sampled from.
            random_index = (random_sample * len(probabilities)).astype(jnp.int32)
            one_hot = jax.nn.one_hot(random_index, len(probabilities))
            probabilities = jnp.where(
                epsilon_sample < self.settings.duration_epsilon, one_hot, probabilities
            )
            index = (probabilities.cumsum()[:-1] < duration_sample).sum()
        return Decision(jnp.ones(fresh.shape, bool), fresh, index + 1, note=probabilities[1:])

    def chosen(self, window: Window) -> Action:
        return jnp.concatenate([x for x in (window.action, window.note) if x is not None], -1)

    def backup(self, learner: Learner, window: Window, key: PRNGKeyArray) -> Backup:
        return Backup(self._sample_critic_input(learner, window.end_observation, key))

    def policy_loss(
        self, learner: Learner, window: Window, key: PRNGKeyArray
    ) -> tuple[Scalar, Stats]:
        """−Q(s, ã, π_x(·|s))."""
        features = window.observation
        loss = -learner.q(features, self._sample_critic_input(learner, features, key)).mean()
        return loss / learner.reward_unit, {"actor_loss": loss}
