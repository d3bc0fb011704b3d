"""Your own plant: a room to keep at 21 °C. Train on it, then drive it with the controller.

python examples/heater.py
tenuto train examples/heater.py:make_env --steps 6000
"""

import sys
from typing import Any

import gymnasium as gym
import numpy as np

import tenuto


class Room(gym.Env):
    """Observes the temperatures inside and outside, in °C. The action is heating power, in kW."""

    observation_space = gym.spaces.Box(-np.inf, np.inf, shape=(2,))
    action_space = gym.spaces.Box(0.0, 3.0, shape=(1,))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[np.ndarray, dict]:
        super().reset(seed=seed)
        self.inside, self.outside = self.np_random.uniform((15, -5), (24, 12))
        return np.array([self.inside, self.outside]), {}

    def step(self, action: np.ndarray) -> tuple[np.ndarray, float, bool, bool, dict]:
        self.inside += 0.25 * float(action[0]) - 0.02 * (self.inside - self.outside)
        return np.array([self.inside, self.outside]), -abs(self.inside - 21), False, False, {}


def make_env() -> gym.Env:
    return gym.wrappers.TimeLimit(Room(), max_episode_steps=100)


if __name__ == "__main__":
    run = tenuto.train(make_env, "sdar", steps=int(sys.argv[1]) if len(sys.argv) > 1 else 6000)

    controller, room = tenuto.load(run.path).controller(deterministic=True), make_env()
    observation, _ = room.reset(seed=1)
    controller.reset(last_action=[1.5])  # the heater is running already
    for _ in range(100):
        observation, *_ = room.step(controller(observation))
    print(f"After 100 steps the room is at {observation[0]:.1f} °C.")
