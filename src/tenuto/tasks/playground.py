"""MuJoCo Playground's dm_control tasks as a `JaxEnv`.

Playground's own wrappers are not used, because its autoreset overwrites the final observation.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import gymnasium as gym
import jax
import numpy as np
from mujoco_playground import registry

from tenuto.tasks.catalog import PLAYGROUND

RENDER_SIZE = 480
# Config keys that a raw env ignores or renders with, and the settings that replace them.
REPLACED_KEYS = {"action_repeat": "task.frame_skip", "vision": "task.pixels"}


@contextmanager
def _allow_promotion() -> Iterator[None]:
    """MJX relies on implicit rank and dtype promotion, which a program may have disabled."""
    with jax.numpy_rank_promotion("allow"), jax.numpy_dtype_promotion("standard"):
        yield


class PlaygroundEnv:
    """Instances with the same name and config overrides are equal."""

    @_allow_promotion()
    def __init__(self, name: str, /, **config_overrides: Any) -> None:
        for key in config_overrides.keys() & REPLACED_KEYS.keys():
            raise ValueError(f"{key} is not supported: use {REPLACED_KEYS[key]}")
        # Playground's default, MuJoCo Warp, is built for NVIDIA GPUs.
        overrides = {"impl": "jax"} | config_overrides
        self._identity = name, json.dumps(overrides, sort_keys=True)
        self._env = registry.load(name.removeprefix(PLAYGROUND), config_overrides=overrides)
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, (self._env.observation_size,))
        self.action_space = gym.spaces.Box(-1.0, 1.0, (self._env.action_size,))
        self.max_episode_steps = self._env._config.episode_length
        self.render_fps = round(1 / self._env.dt)

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, PlaygroundEnv) and self._identity == other._identity

    @_allow_promotion()
    def reset(self, key: jax.Array) -> tuple[Any, Any]:
        # The state stores the key, and a raw uint32 key can be saved like any other array.
        state = self._env.reset(jax.random.bits(key, (2,), np.uint32))
        return state, state.obs

    @_allow_promotion()
    def step(self, key: jax.Array, state: Any, action: jax.Array) -> tuple[Any, Any, Any, Any]:
        state = self._env.step(state, action)
        return state, state.obs, state.reward, state.done

    def render(self, state: Any) -> Any:
        return self._env.render([state], RENDER_SIZE, RENDER_SIZE, camera=0)[0]
