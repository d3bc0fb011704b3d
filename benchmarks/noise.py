"""An env of random 84×84 images, with negligible step time."""

from typing import Any

import gymnasium as gym
import numpy as np

from benchmarks.protocol import UPDATE_ACTION_SIZE


class NoiseEnv(gym.Env):
    observation_space = gym.spaces.Box(0, 255, (84, 84, 3), np.uint8)
    action_space = gym.spaces.Box(-1.0, 1.0, (UPDATE_ACTION_SIZE,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple:
        super().reset(seed=seed)
        self.step_count = 0
        return self.step(None)[0], {}

    def step(self, action: Any) -> tuple:
        self.step_count += 1
        image = self.np_random.integers(256, size=(84, 84, 3), dtype=np.uint8)
        return image, self.np_random.random(), False, self.step_count > 1000, {}
