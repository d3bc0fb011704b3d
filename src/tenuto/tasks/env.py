"""An adapter that validates every result of a Gymnasium env."""

import math
from typing import Any, NamedTuple

import gymnasium as gym
import numpy as np

from tenuto.errors import UsageError, warn
from tenuto.settings.schema import TaskSettings
from tenuto.tasks.actions import make_action_scale
from tenuto.tasks.gym_spaces import read_spaces
from tenuto.tasks.jax_env import JaxEnv
from tenuto.tasks.values import FLOAT32_MAX
from tenuto.tasks.wrappers import iter_wrappers
from tenuto.user_code import format_user_exception


class EnvError(Exception):
    """The env raised or violated the Gymnasium API. The caller adds the step number."""


class StepResult(NamedTuple):
    observation: np.ndarray | None  # None if `observe` is False and the episode continues
    reward: float
    terminated: bool
    truncated: bool


class Env:
    """Takes the agent's actions, and returns finite float32 vectors or uint8 images."""

    def __init__(
        self,
        env: gym.Env,
        settings: TaskSettings,
        *,
        jax_env: JaxEnv | None = None,
        batch_size: int | None = None,
        is_batched: bool = False,
    ) -> None:
        self.jax_env = jax_env  # the same task as hashable pure functions
        self.batch_size = batch_size  # the num_envs of a user's vector env
        self.is_batched = is_batched  # True for a user's vector env and for EnvPool
        self.raw, self._uses_pixels = env, settings.pixels
        self.spaces = read_spaces(env, settings)
        self.scale = make_action_scale(self.spaces.action)
        self.latest: Any = None  # the last raw observation or rendered image

    @property
    def time_limit(self) -> int | None:
        """The maximum episode length in steps, or None if the env declares none."""
        limits = [
            wrapper._max_episode_steps
            for wrapper in iter_wrappers(self.raw)
            if isinstance(wrapper, gym.wrappers.TimeLimit)
        ]
        base_env: Any = self.raw.unwrapped
        if type(base_env).__module__.startswith(f"{__package__}.") and base_env.time_limit:
            limits.append(base_env.time_limit)
        return min(limits, default=None)

    def reset(self, seed: int) -> np.ndarray:
        try:
            result: Any = self.raw.reset(seed=seed)
        except (Exception, SystemExit) as error:
            raise EnvError(f"reset(seed=...) raised {format_user_exception(error)}") from error
        if not isinstance(result, tuple) or len(result) != 2:
            raise EnvError("reset() must return the pair (observation, info)")
        return self._read_observation(result[0], "after a reset, ")

    def step(self, action: np.ndarray, observe: bool = True) -> StepResult:
        return self.step_in_env_units(self.scale.to_env(action), observe)

    def step_in_env_units(self, env_action: np.ndarray, observe: bool) -> StepResult:
        """Step with a flat result of `scale.to_env`, which a batch computes for all its envs."""
        try:
            result: Any = self.raw.step(self.scale.shaped(env_action))
        except (Exception, SystemExit) as error:
            raise EnvError(f"step() raised {format_user_exception(error)}") from error
        if not isinstance(result, tuple | list) or len(result) != 5:
            raise EnvError(
                "step() must return five values: (observation, reward, terminated, truncated, info)"
            )
        terminated = bool(_to_finite_float(result[2], "terminated"))
        truncated = bool(_to_finite_float(result[3], "truncated"))
        observation = (
            self._read_observation(result[0]) if observe or terminated or truncated else None
        )
        return StepResult(observation, _to_finite_float(result[1], "reward"), terminated, truncated)

    def render(self, error_prefix: str = "") -> Any:
        try:
            return self.raw.render()
        except (Exception, SystemExit) as error:
            raise EnvError(
                f"{error_prefix}render() raised {format_user_exception(error)}"
            ) from error

    def close(self) -> None:
        """Only warn on failure, which must not discard results or mask an earlier error."""
        try:
            self.raw.close()
        except (Exception, SystemExit) as error:
            warn(f"The env's close() raised {format_user_exception(error)}. No result is affected.")

    def check(self) -> None:
        """Run a few steps, to reject a broken env before any file is written."""
        zero_action = np.zeros(self.spaces.action_size, np.float32)
        try:
            if hasattr(self.raw.unwrapped, "check_tracing"):
                self.raw.unwrapped.check_tracing()
            self.reset(seed=0)
            for _ in range(3):
                result = self.step(zero_action)
                if result.terminated or result.truncated:
                    break
        except EnvError as error:
            raise UsageError(f"The env failed its check: {error}. Fix the env.") from error

    def _read_observation(self, observation: Any, error_prefix: str = "") -> np.ndarray:
        self.latest = self.render(error_prefix) if self._uses_pixels else observation
        try:
            return self.spaces.read(self.latest)
        except UsageError as error:
            raise EnvError(f"{error_prefix}{error}") from None


def _to_finite_float(value: Any, name: str) -> float:
    try:
        number = float(value.item() if isinstance(value, np.ndarray) else value)
    except (TypeError, ValueError):
        raise EnvError(f"{name} is {value!r:.60}, not a single number") from None
    if not math.fabs(number) <= FLOAT32_MAX:
        raise EnvError(f"{name} is {number}, which is not finite as a float32")
    return number
