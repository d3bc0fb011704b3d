"""EnvPool's C++ envs, as an `EnvBatch` and as a single env.

A pool takes its seeds at construction, so reseeding means building a new pool.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import envpool
import gymnasium as gym
import numpy as np

from tenuto.errors import unknown_name_error
from tenuto.resources import get_cpu_limit
from tenuto.tasks.batch_values import call_env, get_row, read_numbers, read_observations
from tenuto.tasks.catalog import ENVPOOL
from tenuto.tasks.env import Env
from tenuto.tasks.env_batch import BatchResult

INT32_MAX = 2**31 - 1  # the largest seed, and the time limit of a task without one


def check_task_name(name: str) -> None:
    names = [f"{ENVPOOL}{task_id}" for task_id in envpool.list_all_envs()]
    if name not in names:
        raise unknown_name_error("task", name, names, "See `tenuto list tasks`.")


class SingleEnvPool(gym.Env):
    """A pool of one env."""

    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, name: str, time_limit: int | None, /, **config: Any) -> None:
        self._task_id, self.render_mode = (
            name.removeprefix(ENVPOOL),
            config.pop("render_mode", None),
        )
        self._config = config | ({"max_episode_steps": time_limit} if time_limit else {})
        self._pool = self.make_pool([0])
        self.observation_space = self._pool.observation_space
        self.action_space = self._pool.action_space
        limit = self._pool.config["max_episode_steps"]
        self.time_limit = limit if limit < INT32_MAX else None

    def make_pool(self, seeds: Sequence[int], render_mode: str | None = None) -> Any:
        """Return a new synchronous pool of this task, with one env per seed."""
        pool = envpool.make_gymnasium(
            self._task_id,
            num_envs=len(seeds),
            batch_size=len(seeds),
            seed=[seed & INT32_MAX for seed in seeds],
            render_mode=render_mode,
            **{"num_threads": min(len(seeds), get_cpu_limit())} | self._config,
        )
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*precision lowered by casting")
            _ = pool.observation_space, pool.action_space  # built and cached on first access
        return pool

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        if seed is not None:
            self._pool = self.make_pool([seed], self.render_mode)
        return get_row(self._pool.reset()[0], 0), {}

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        observations, rewards, terminated, truncated, _ = self._pool.step(np.asarray(action)[None])
        return get_row(observations, 0), rewards[0], terminated[0], truncated[0], {}

    def render(self) -> Any:
        return self._pool.render()[0]

    def close(self) -> None:
        self._pool.close()


class EnvPoolBatch:
    """An `EnvBatch` that steps and resets envs by index, so EnvPool's autoreset never runs."""

    def __init__(self, env: Env, count: int, seed: int | None) -> None:
        """`seed` determines all episodes. With None, each `reset` builds a pool from its seeds."""
        adapter = env.raw.unwrapped
        assert isinstance(adapter, SingleEnvPool)
        self._make_pool, self._count = adapter.make_pool, count
        self._spaces, self._scale = env.spaces, env.scale
        self.has_episode_seeds = seed is None
        self._pool: Any = None
        if seed is not None:
            # EnvPool's own `seed + index` would give runs with adjacent seeds the same envs.
            self._pool = self._make_pool(
                np.random.SeedSequence(seed).generate_state(count).tolist()
            )

    def __len__(self) -> int:
        return self._count

    def reset(self, seeds: dict[int, int]) -> dict[int, np.ndarray]:
        if not seeds:
            return {}
        if self.has_episode_seeds:
            self._pool = self._make_pool([seeds.get(index, 0) for index in range(max(seeds) + 1)])
        raw_observations, info = call_env("reset", self._pool.reset, np.array([*seeds], np.int32))
        observations = read_observations(self._spaces, raw_observations, np.ones(len(seeds), bool))
        return dict(zip(info["env_id"].tolist(), observations, strict=True))

    def step(self, actions: np.ndarray, observe: np.ndarray, active: np.ndarray) -> BatchResult:
        result = BatchResult.allocate(self._spaces, self._count)
        indices = np.flatnonzero(active)
        if not indices.size:
            return result
        env_actions = self._scale.to_env(actions[indices]).reshape(-1, *self._scale.shape)
        observations, rewards, terminated, truncated, info = call_env(
            "step", self._pool.step, env_actions, indices
        )
        rows, all_rows = info["env_id"], np.ones(indices.size, bool)
        result.observation[rows] = read_observations(self._spaces, observations, all_rows)
        result.reward[rows] = read_numbers(rewards, "reward", all_rows)
        result.terminated[rows], result.truncated[rows] = terminated, truncated
        return result

    def close(self) -> None:
        self._pool = None  # its destructor joins the threads
