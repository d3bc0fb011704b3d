"""A batch of JAX envs as pure functions, with the time limit and the agent's units."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array

from tenuto.agent.record import Transition
from tenuto.agent.state import to_key
from tenuto.tasks.actions import make_action_scale
from tenuto.tasks.jax_env import JaxEnv
from tenuto.tasks.spaces import Spaces

INVALID_STEP = "it gave an observation or a reward that is not finite or not in its space"


class EnvState(NamedTuple):
    """Each field has a leading env axis."""

    inner: Any
    observation: Array
    is_valid: Array  # whether the latest observation and reward are usable
    key: Array  # of the episode
    step: Array


@dataclass(frozen=True)
class JaxEnvBatch:
    env: JaxEnv
    spaces: Spaces
    time_limit: int | None

    def reset(self, seeds: Array) -> EnvState:
        return jax.vmap(self._reset)(seeds)

    def step(self, state: EnvState, actions: Array) -> tuple[EnvState, Transition]:
        return jax.vmap(self._step)(state, actions)

    def _reset(self, seed: Array) -> EnvState:
        key = jax.random.key(seed, impl="threefry2x32")
        inner, observation = self.env.reset(jax.random.fold_in(key, 0))
        encoded, is_valid = self.spaces.encode(observation)
        return EnvState(inner, encoded, is_valid, jax.random.key_data(key), jnp.int32(0))

    def _step(self, state: EnvState, action: Array) -> tuple[EnvState, Transition]:
        scale, step = make_action_scale(self.spaces.action), state.step + 1
        key = jax.random.fold_in(to_key(state.key), step)
        inner, observation, reward, terminated = self.env.step(
            key, state.inner, scale.shaped(scale.to_env(action))
        )
        encoded, is_valid = self.spaces.encode(observation)
        transition = Transition(
            observation=state.observation,
            reward=jnp.asarray(reward, jnp.float32).reshape(()),
            next_observation=encoded,
            terminated=jnp.asarray(terminated, bool).reshape(()),
            truncated=step >= self.time_limit if self.time_limit else jnp.array(False),
            active=jnp.array(True),
        )
        is_valid &= state.is_valid & jnp.isfinite(transition.reward)
        return EnvState(inner, encoded, is_valid, state.key, step), transition
