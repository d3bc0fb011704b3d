"""PIC (Chen et al., 2021): a learned inertia keeps the last choice, or else the learner chooses.

    π(a|s, a⁻) = μ(s, a⁻)·1[a = a⁻] + (1 − μ(s, a⁻))·π_core(a|s)

The core is DQN's ε-greedy policy, which trains as it would alone. A second critic evaluates π.
"""

from typing import ClassVar, Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax.lax import stop_gradient
from jaxtyping import Array, Float, PRNGKeyArray

from tenuto.learners.actions import Action
from tenuto.learners.base import Features, Learner, Scalar, Stats, Value
from tenuto.networks import sampling
from tenuto.networks.linear import make_parameter
from tenuto.networks.mlp import MLP
from tenuto.networks.roles import Role
from tenuto.persistence.base import Rule, mean_excluding_first_steps
from tenuto.persistence.hold import Decision, Hold, Mode, sample_act_mask
from tenuto.replay.window import Window, n_step_target
from tenuto.settings.schema import Settings

PerChoice = Float[Array, "*batch choices"]


class PIC(Rule):
    controller: MLP
    critic: MLP
    target: MLP
    temperature: float = eqx.field(static=True)
    field_roles: ClassVar = {"target": Role.TARGET}

    @classmethod
    def build(cls, settings: Settings, learner: Learner, rng: np.random.Generator) -> Self:
        size, choices, config = learner.feature_size, learner.actions.choices, settings.learner
        controller = MLP((size + choices, *config.hidden_sizes, 1), rng)
        critic = MLP((size, *config.hidden_sizes, choices), rng, config.critic_norm)
        target = jax.tree.map(make_parameter, critic)
        return cls(controller, critic, target, settings.persistence.inertia_temperature)

    def compute_inertia(
        self, learner: Learner, features: Features, last: Action
    ) -> Float[Array, "*batch 1"]:
        return jax.nn.sigmoid(self.controller(features.critic, learner.actions.embed(last)))

    def compute_mixture(self, learner: Learner, features: Features, last: Action) -> PerChoice:
        embed, epsilon = learner.actions.embed, learner.epsilon
        greedy = embed(learner.propose(features, None)[0])
        core = (1 - epsilon) * greedy + epsilon / learner.actions.choices
        inertia = self.compute_inertia(learner, features, last)
        return inertia * embed(last) + (1 - inertia) * core

    def _compute_state_value(
        self, learner: Learner, pi: PerChoice, q: PerChoice, soft: bool
    ) -> Value:
        """Σ_a π(a)·[Q_mix(s, a) − α log π(a)]."""
        alpha = self.temperature * learner.reward_unit if soft else 0.0
        return (pi * (stop_gradient(q) - alpha * jnp.log(pi + 1e-8))).sum(-1)

    def decide(
        self, learner: Learner, features: Features, hold: Hold, key: PRNGKeyArray, mode: Mode
    ) -> Decision:
        inertia = self.compute_inertia(learner, features, jnp.asarray(hold.action))
        act, memory = sample_act_mask(1 - inertia, hold, sampling.derive_key(key, 1), mode)
        return super().decide(learner, features, hold, key, mode)._replace(act=act, memory=memory)

    def policy_loss(
        self, learner: Learner, window: Window, key: PRNGKeyArray
    ) -> tuple[Scalar, Stats]:
        features, end_features, scale = (
            window.observation,
            window.end_observation,
            learner.value_scale,
        )
        last, first = jnp.asarray(window.last_action), jnp.asarray(window.first)
        end_pi = self.compute_mixture(learner, end_features, jnp.asarray(window.end_last_action))
        end_q = scale * self.target(end_features.target)
        end_value = self._compute_state_value(
            learner, end_pi, end_q, soft=learner.settings.soft_target
        )
        target = stop_gradient(n_step_target(window, end_value, learner.settings.gamma))
        q = scale * self.critic(features.critic)
        estimate = (q * learner.actions.embed(jnp.asarray(window.action))).sum(-1)
        mixture_loss = learner.error(estimate, target).mean()

        value = self._compute_state_value(
            learner, self.compute_mixture(learner, features, last), q, soft=True
        )
        loss, stats = super().policy_loss(learner, window, key)
        act_probability = 1 - self.compute_inertia(learner, features, last)[:, 0]
        inertia_objective = mean_excluding_first_steps(value, first) / learner.reward_unit
        return loss + mixture_loss - inertia_objective, stats | {
            "mixture_loss": mixture_loss,
            "act_probability": mean_excluding_first_steps(act_probability, first),
        }

    def track(self, learner: Learner) -> Self:
        target = optax.incremental_update(self.critic, self.target, learner.settings.tau)
        return eqx.tree_at(lambda rule: rule.target, self, target)
