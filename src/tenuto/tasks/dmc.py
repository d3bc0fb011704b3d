"""A task of the DeepMind Control Suite as a Gymnasium env."""

import math
from typing import Any

import gymnasium as gym
import numpy as np
from absl import logging
from dm_control import suite
from dm_control.mujoco import Camera

from tenuto.tasks import gl
from tenuto.tasks.catalog import DMC


class DMControl(gym.Env):
    """Observations are the suite's own dicts. Keyword arguments go to the suite's task."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, name: str, disable_time_limit: bool = False, /, **kwargs: Any) -> None:
        """`disable_time_limit` removes the suite's default limit of 1,000 steps."""
        domain, task = name.removeprefix(DMC).split("-")
        default_kwargs = {"random": 0} | ({"time_limit": math.inf} if disable_time_limit else {})
        verbosity = logging.get_verbosity()
        logging.set_verbosity(logging.ERROR)  # MuJoCo warns about the suite's own model files
        try:
            self.suite_env = suite.load(domain, task, task_kwargs=default_kwargs | kwargs)
        finally:
            logging.set_verbosity(verbosity)
        step_limit = self.suite_env._step_limit  # `time_limit` in seconds over the control period
        self.time_limit = max(1, math.ceil(step_limit)) if math.isfinite(step_limit) else None
        physics = self.suite_env.physics
        if gl.select_backend():
            # Without OpenGL, quadruped-escape's reset would fail: its `if physics.contexts`
            # creates the GL contexts.
            physics.__class__ = type("Physics", (type(physics),), {"contexts": None})
        self.model = physics.model.ptr
        self.camera_id, self.image_size = 2 if domain == "quadruped" else 0, 84
        self._camera: Camera | None = None
        action_spec = self.suite_env.action_spec()
        self.action_space = gym.spaces.Box(
            action_spec.minimum, action_spec.maximum, dtype=np.float64
        )
        self.observation_space = gym.spaces.Dict(
            {
                key: gym.spaces.Box(-np.inf, np.inf, spec.shape, np.float64)
                for key, spec in self.suite_env.observation_spec().items()
            }
        )

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self.suite_env.task.random.seed(seed)
        return self.suite_env.reset().observation, {}

    def step(self, action: Any) -> tuple[Any, float, bool, bool, dict[str, Any]]:
        """A last time step is a termination if its discount is 0, else a truncation."""
        time_step = self.suite_env.step(action)
        terminated = time_step.last() and time_step.discount == 0
        truncated = time_step.last() and not terminated
        return time_step.observation, time_step.reward, terminated, truncated, {}

    def render(self) -> Any:
        if self._camera is None:  # cached, since creating it is slower than rendering
            size = self.image_size
            self._camera = Camera(self.suite_env.physics, size, size, self.camera_id)
        return self._camera.render().copy()

    def close(self) -> None:
        self._camera = None
        self.suite_env.physics.free()
