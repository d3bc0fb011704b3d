"""Small JAX envs with known behaviour. They are apart so that `fake_envs` imports no JAX."""

from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.spaces import Box, Discrete


@dataclass(frozen=True)
class DriftEnv:
    """Observes (time, drift). A quarter of its steps from the fourth on end the episode."""

    observation_space, action_space = Box(-np.inf, np.inf, (2,)), Box(2.0, 6.0, (2,))
    max_episode_steps = 7

    def reset(self, key):
        state = jnp.stack([jnp.zeros(()), jax.random.normal(key)])
        return state, self.observe(state)

    def step(self, key, state, action):
        noise = jax.random.uniform(key)
        state += jnp.stack([jnp.ones(()), 0.1 * (jnp.float32(action).mean() - 4.5 + noise)])
        return state, self.observe(state), self.reward(state), (state[0] > 3) & (noise < 0.25)

    def observe(self, state):
        return state

    def reward(self, state):
        return -abs(state[1])


class DiscreteDriftEnv(DriftEnv):
    action_space = Discrete(3, start=3)
