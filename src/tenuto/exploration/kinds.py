"""The kinds of exploration, applied before and after a rule's decision."""

from typing import Self

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, PRNGKeyArray

from tenuto.exploration.pink import PinkNoise
from tenuto.learners.actions import Actions
from tenuto.learners.base import Learner, Stats
from tenuto.networks import sampling
from tenuto.networks.functions import linear_decay
from tenuto.networks.linear import zero_noise
from tenuto.persistence.base import Visit
from tenuto.persistence.hold import Decision, Mode
from tenuto.settings.schema import ExplorationSettings

MAX_ZETA_DURATION = 10_000


def sample_zeta_duration(key: PRNGKeyArray, exponent: float) -> Array:
    """Sample d with P(d) ∝ d^−exponent, up to `MAX_ZETA_DURATION`."""
    cumulative = np.cumsum(np.arange(1.0, MAX_ZETA_DURATION + 1) ** -exponent)
    bin_edges = (cumulative[:-1] / cumulative[-1]).astype(np.float32)
    return 1 + jnp.searchsorted(bin_edges, jax.random.uniform(key), side="right")


class Exploration(eqx.Module):
    """The learner's own noise, ε-greedy, εz-greedy (Dabney et al., 2021), NoisyNet or pink."""

    remaining: Array | None  # decisions left of εz-greedy's random action
    pink: PinkNoise | None
    settings: ExplorationSettings = eqx.field(static=True)

    def __init__(self, settings: ExplorationSettings, noise_size: int = 0) -> None:
        self.remaining = jax.device_put(np.int32(0)) if settings.kind == "epsilon-zeta" else None
        self.pink = PinkNoise(settings.pink_steps, noise_size) if settings.kind == "pink" else None
        self.settings = settings

    def prepare(
        self, learner: Learner, mode: Mode, key: PRNGKeyArray
    ) -> tuple[Self, Learner, Mode]:
        """Return the next state, and the learner and mode to pass to `Rule.decide`."""
        config = self.settings
        if config.kind != "noisy-net" or not config.noisy_collection:
            learner = zero_noise(learner)
        if self.pink is not None:
            pink, noise = self.pink.sample_next(sampling.derive_key(key))
            return eqx.tree_at(lambda x: x.pink, self, pink), learner.replace(draw=noise), mode
        return self, learner, mode if config.kind == "own" else Mode.COLLECT

    def perturb(
        self, decision: Decision, visit: Visit, actions: Actions, key: PRNGKeyArray
    ) -> tuple[Self, Decision, Stats]:
        """Use a uniform action during the first `uniform_steps`, and then with probability ε."""
        config, is_epsilon_greedy = self.settings, self.settings.kind.startswith("epsilon")
        if not is_epsilon_greedy and not config.uniform_steps:
            return self, decision, {}
        epsilon_key, action_key, duration_key = jax.random.split(key, 3)
        in_uniform_steps = visit.step < float(config.uniform_steps)
        is_random, is_holding, stats = in_uniform_steps, jnp.array(False), {}
        if is_epsilon_greedy:
            epsilon = linear_decay(
                config.epsilon_start, config.epsilon_end, config.epsilon_steps, visit.step
            )
            is_random, stats = (
                in_uniform_steps | jax.random.bernoulli(epsilon_key, epsilon),
                {"epsilon": epsilon},
            )
        if self.remaining is not None:
            is_holding = (self.remaining > 0) & ~visit.first
            duration = jnp.where(
                is_random & ~in_uniform_steps, sample_zeta_duration(duration_key, config.zeta), 1
            )
            remaining = jnp.where(is_holding, self.remaining, duration) - 1
            self = eqx.tree_at(lambda x: x.remaining, self, remaining)
        uniform_action = actions.from_uniform(jax.random.uniform(action_key, (actions.size,)))
        fresh = jnp.where(is_random, uniform_action, decision.fresh)
        return (
            self,
            decision._replace(act=(decision.act | is_random) & ~is_holding, fresh=fresh),
            stats,
        )
