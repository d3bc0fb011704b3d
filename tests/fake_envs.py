"""Small envs with known behaviour."""

import gymnasium as gym
import numpy as np
from gymnasium.spaces import Box, Discrete

import tenuto


class RecordingEnv(gym.Env):
    """Observes (time, a seeded drift) and records what it receives, episode by episode."""

    def __init__(self, length=10, action_space=None, observation_space=None, ending="truncated"):
        self.action_space = action_space or Box(2.0, 6.0, (2,))
        self.observation_space = observation_space or Box(-np.inf, np.inf, (2,))
        self.length, self.ending = length, ending
        self.episodes, self.seeds, self.steps, self.closed = [], [], 0, False

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.episodes.append([])
        self.seeds.append(seed)
        self.time, self.drift = 0, self.np_random.normal()
        return self.observe(), {}

    def step(self, action):
        self.episodes[-1].append(action.copy())
        self.time, self.steps = self.time + 1, self.steps + 1
        self.drift += 0.1 * (float(action.mean()) - 4) + 0.1 * self.np_random.normal()
        is_last = self.time == self.length
        flags = (is_last and self.ending != "truncated", is_last and self.ending != "terminated")
        return self.observe(), self.reward(), *flags, {}

    def observe(self):
        return np.array([self.time, self.drift], np.float32)

    def reward(self):
        return -abs(self.drift)

    def close(self):
        self.closed = True

    @property
    def actions(self):
        return [action for episode in self.episodes for action in episode]


class ConstantEnv(RecordingEnv):
    """One state and reward 1."""

    def observe(self):
        return np.zeros(2, np.float32)

    def reward(self):
        return 1.0


class SampledEnv(RecordingEnv):
    """Observes seeded draws from any space."""

    def reset(self, *, seed=None, options=None):
        self.observation_space.seed(seed)
        return super().reset(seed=seed)

    def observe(self):
        return self.observation_space.sample()


class ImageEnv(RecordingEnv):
    """Observes an image whose marker shows the drift, and whose background shows the time."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, side=16, **options):
        super().__init__(**{"observation_space": Box(0, 255, (side, side, 3), np.uint8)} | options)
        self.side, self.renders = side, 0

    def observe(self):
        image = np.full((self.side, self.side, 3), self.time, np.uint8)
        image[2:6, int(self.side * (np.tanh(self.drift / 2) + 1) / 2.01)] = (255, 128, 0)
        return image

    def render(self):
        self.renders += 1
        return ImageEnv.observe(self)


class Factory:
    """Keeps the envs that it builds. Tenuto builds the one for evaluation first."""

    def __init__(self, kind=RecordingEnv, **options):
        self.kind, self.options, self.built = kind, options, []

    def __call__(self):
        self.built.append(self.kind(**self.options))
        return self.built[-1]

    @property
    def training(self):
        return self.built[1]

    @property
    def evaluation(self):
        return self.built[0]


def make_factory_for(method, kind=RecordingEnv, **options):
    """A factory whose actions the method takes: continuous ones, if it can."""
    [row] = (each for each in tenuto.list_methods() if each.name == method)
    return Factory(
        kind, **({} if row.learner else {"action_space": Discrete(3, start=3)}) | options
    )


def make_spy(length=10):
    return RecordingEnv(length)
