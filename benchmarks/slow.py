"""A task that sleeps in each step, to model the latency of an external simulator."""

import time

import gymnasium as gym


def slow_pendulum() -> gym.Env:
    def delay_step(reward: float) -> float:
        time.sleep(0.005)
        return reward

    return gym.wrappers.TransformReward(gym.make("Pendulum-v1"), delay_step)
