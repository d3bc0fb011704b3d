"""Two tanks. A fast pump fills the small one, and a slow valve lets it into the large one."""

from typing import Any

import gymnasium as gym
import numpy as np

LITRES_PER_METRE = np.array([40.0, 100.0])
SET_POINT = 1.0  # metres, in both tanks
SENSOR_NOISE = np.array([0.01, 0.01, 0.05])


class Tanks(gym.Env):
    """Keep both levels while users draw a changing demand from the large tank. A step is 1 s."""

    # The pump in litres per second, and the valve in percent.
    action_space = gym.spaces.Box(np.float32([0, 0]), np.float32([4, 100]))
    # Both levels and the demand, as noisy sensors read them.
    observation_space = gym.spaces.Box(-np.inf, np.inf, (3,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.levels = self.np_random.uniform(0.7, 1.3, 2)
        self.demand = self.np_random.uniform(0.5, 3)
        return self.measure(), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        pump, valve = action
        flow = 0.04 * valve * np.sqrt(self.levels[0])
        change = np.array([pump - flow, flow - self.demand]) / LITRES_PER_METRE
        self.levels = np.clip(self.levels + change, 0, 2)
        if self.np_random.random() < 1 / 50:
            self.demand = self.np_random.uniform(0.5, 3)
        reward = 1 - 2 * np.abs(self.levels - SET_POINT).sum()
        return self.measure(), reward, False, False, {}

    def measure(self) -> np.ndarray:
        return self.np_random.normal([*self.levels, self.demand], SENSOR_NOISE).astype(np.float32)


def make_env() -> gym.Env:
    return gym.wrappers.TimeLimit(Tanks(), 200)
