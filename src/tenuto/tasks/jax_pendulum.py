"""Gymnasium's Pendulum-v1 as a `JaxEnv`."""

from dataclasses import dataclass
from typing import Any

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
from gymnasium.envs.classic_control import PendulumEnv

MAX_SPEED, MAX_TORQUE, TIME_STEP = 8.0, 2.0, 0.05


@dataclass(frozen=True)
class JaxPendulum:
    """A rod of unit mass and length. The state is (angle from upright, angular velocity)."""

    g: float = 10.0

    observation_space = gym.spaces.Box(
        np.array([-1, -1, -MAX_SPEED], np.float32), np.array([1, 1, MAX_SPEED], np.float32)
    )
    action_space = gym.spaces.Box(-MAX_TORQUE, MAX_TORQUE, (1,))
    max_episode_steps = 200

    def reset(self, key: jax.Array) -> tuple[jax.Array, jax.Array]:
        bound = jnp.array([np.pi, 1.0])
        state = jax.random.uniform(key, (2,), minval=-bound, maxval=bound)
        return state, _get_observation(state)

    def step(self, key: jax.Array, state: jax.Array, action: jax.Array) -> tuple[Any, ...]:
        angle, velocity = state
        torque = jnp.clip(action[0], -MAX_TORQUE, MAX_TORQUE)
        wrapped_angle = (angle + np.pi) % (2 * np.pi) - np.pi
        cost = wrapped_angle**2 + 0.1 * velocity**2 + 0.001 * torque**2
        acceleration = 1.5 * self.g * jnp.sin(angle) + 3 * torque
        velocity = jnp.clip(velocity + acceleration * TIME_STEP, -MAX_SPEED, MAX_SPEED)
        # Wrapping keeps the float32 resolution of the angle constant in a long episode.
        state = jnp.stack([wrapped_angle + velocity * TIME_STEP, velocity])
        return state, _get_observation(state), -cost, jnp.array(False)

    def render(self, state: jax.Array) -> Any:
        renderer: Any = PendulumEnv("rgb_array")
        renderer.state, renderer.last_u = np.asarray(state, float), None
        return renderer.render()


def _get_observation(state: jax.Array) -> jax.Array:
    angle, velocity = state
    return jnp.stack([jnp.cos(angle), jnp.sin(angle), velocity])
