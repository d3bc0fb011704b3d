"""TempoRL (Biedenkapp et al., 2021): choose an action, and then how long to hold it.

The learner trains on every step as it would alone. A skip network Q_J(s, a, j) trains on the
sub-holds: any j consecutive steps of a hold.
"""

from typing import Self

import jax.numpy as jnp
import numpy as np
from jax.lax import stop_gradient
from jaxtyping import Array, Float, Int, PRNGKeyArray

from tenuto.learners.actions import Action
from tenuto.learners.base import Features, Learner, Scalar, Stats
from tenuto.networks import sampling
from tenuto.networks.mlp import MLP
from tenuto.persistence.base import Rule
from tenuto.persistence.hold import Decision, Hold, Mode
from tenuto.replay.window import Cut, Window, n_step_target
from tenuto.settings.schema import PersistenceSettings, Settings


def build_skip_network(
    settings: Settings, learner: Learner, head_count: int, rng: np.random.Generator
) -> MLP:
    inputs, config = learner.feature_size + learner.actions.width, settings.learner
    sizes = (inputs, *config.hidden_sizes, head_count * settings.persistence.longest_hold)
    return MLP(sizes, rng, config.critic_norm)


def select_duration(values: Float[Array, "steps"], tie: float) -> Int[Array, ""]:
    """Return the longest duration within `tie` of the best, as an optimal path has many ties."""
    best, steps = values.max(), jnp.arange(1, len(values) + 1)
    return jnp.where(values >= best - tie * jnp.abs(best), steps, 1).max()


class TempoRL(Rule):
    skip: MLP
    settings: PersistenceSettings

    @classmethod
    def build(cls, settings: Settings, learner: Learner, rng: np.random.Generator) -> Self:
        return cls(
            build_skip_network(settings, learner, head_count=1, rng=rng), settings.persistence
        )

    def cut(self, n_step: int) -> Cut:
        return Cut(n_step, anywhere=True, sub_hold=self.settings.longest_hold)

    def compute_skip_values(
        self, learner: Learner, features: Features, action: Action
    ) -> Float[Array, "*batch heads steps"]:
        """Return Q_J(s, a, j) of each head, for j = 1..J."""
        outputs = self.skip(features.critic, learner.actions.embed(action))
        shape = (*action.shape[:-1], -1, self.settings.longest_hold)
        return learner.value_scale * outputs.reshape(shape)

    def score_durations(
        self, values: Float[Array, "heads steps"], hold: Hold, key: PRNGKeyArray, mode: Mode
    ) -> tuple[Float[Array, "steps"], Array | None]:
        """Return each duration's score, and the hold's new memory."""
        return values[0], None

    def sample_head_weights(self, key: PRNGKeyArray, row_count: int) -> Float[Array, "rows heads"]:
        """Return the weight of each row in each head's loss."""
        return jnp.ones((row_count, 1))

    def decide(
        self, learner: Learner, features: Features, hold: Hold, key: PRNGKeyArray, mode: Mode
    ) -> Decision:
        decision, config = super().decide(learner, features, hold, key, mode), self.settings
        values = self.compute_skip_values(learner, features, decision.fresh)
        scores, memory = self.score_durations(values, hold, sampling.derive_key(key, 2), mode)
        steps = select_duration(scores, config.tie)
        if mode.collecting:
            epsilon_sample, duration_sample = sampling.uniform(sampling.derive_key(key, 1), (2,))
            is_random = epsilon_sample < jnp.maximum(config.duration_epsilon, learner.epsilon)
            steps = jnp.where(
                is_random, 1 + (duration_sample * config.longest_hold).astype(jnp.int32), steps
            )
        return decision._replace(steps=steps, memory=memory)

    def policy_loss(
        self, learner: Learner, window: Window, key: PRNGKeyArray
    ) -> tuple[Scalar, Stats]:
        """Q_J(s, a, j) ← R_j + γ^j (1 − d) V(s_{t+j}), with V from the learner, never Q_J."""
        hold = window.sub_hold
        assert hold is not None
        value_key, head_key = sampling.split(sampling.derive_key(key, 1))
        end_features = hold.end_observation
        end_value = learner.value(end_features, learner.backup(end_features, value_key))
        target = stop_gradient(n_step_target(hold, end_value, learner.settings.gamma))

        values = self.compute_skip_values(learner, window.observation, jnp.asarray(window.action))
        errors = learner.error(values, jnp.broadcast_to(target[:, None, None], values.shape))
        steps, length = jnp.arange(1, values.shape[-1] + 1)[None], hold.length[:, None]
        # A hold that terminated is also the target of all longer durations, for which no other row
        # has data.
        has_target = (steps == length) | ((steps > length) & hold.terminated[:, None])
        # A row represents `held` sub-holds, so this weights all sub-holds equally.
        weights = jnp.where(has_target, hold.held[:, None], 0).astype(jnp.float32)[:, None]
        weights *= self.sample_head_weights(head_key, len(target))[..., None]
        skip_loss = (weights * errors).sum() / jnp.maximum(weights.sum(), 1)

        loss, stats = super().policy_loss(learner, window, key)
        return loss + skip_loss, stats | {"skip_loss": skip_loss}
