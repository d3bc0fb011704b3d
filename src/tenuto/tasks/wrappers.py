"""Gymnasium wrappers: rejecting those with running statistics, and adding a time limit."""

import hashlib
from collections.abc import Iterator
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward

from tenuto.errors import UsageError, warn


class TimeLimit(gym.wrappers.TimeLimit):
    """Unlike its base class, does not pass `options=None`, which some envs do not accept."""

    def reset(self, **kwargs: Any) -> Any:
        self._elapsed_steps = 0  # type: ignore[assignment]
        return self.env.reset(**kwargs)


def iter_wrappers(env: gym.Env) -> Iterator[gym.Wrapper]:
    """Yield the wrappers of `env`, outermost first."""
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def check_wrappers(env: gym.Env, task_name: str, *, warn_only: bool) -> None:
    """Reject the wrappers whose output depends on earlier episodes of the same env instance.

    Gymnasium's other wrappers are stateless or clear their state in `reset`. `warn_only` is for
    runs that predate this check, which could otherwise not be resumed or evaluated.
    """
    for wrapper in iter_wrappers(env):
        if isinstance(wrapper, NormalizeReward):
            problem = (
                "NormalizeReward, so the reported returns are not the env's own. "
                "Remove the wrapper: Tenuto normalizes rewards itself"
            )
        elif isinstance(wrapper, NormalizeObservation) and wrapper.update_running_mean:
            problem = (
                "NormalizeObservation, whose running statistics are not saved and differ between "
                "training, evaluation and export. Remove the wrapper: Tenuto normalizes "
                "observations itself"
            )
        else:
            continue
        message = f"{task_name} is wrapped in {problem}."
        if not warn_only:
            raise UsageError(message)
        warn(f"{message} This run's results are unreliable, so train a new run without it.")


def hash_frozen_statistics(env: gym.Env) -> tuple[str, ...]:
    """Return a digest for each `NormalizeObservation` with `update_running_mean=False`."""
    return tuple(
        hashlib.sha256(np.array([wrapper.obs_rms.mean, wrapper.obs_rms.var], "<f4")).hexdigest()
        for wrapper in iter_wrappers(env)
        if isinstance(wrapper, NormalizeObservation) and not wrapper.update_running_mean
    )
