"""A user's `gymnasium.vector.VectorEnv`, as an `EnvBatch` and as a single env."""

from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv, VectorEnv

from tenuto.errors import UsageError
from tenuto.tasks.batch_values import call_env, get_row, read_numbers, read_observations
from tenuto.tasks.env import Env, EnvError
from tenuto.tasks.env_batch import BatchResult

MISSING_FINAL_OBSERVATION = "autoreset_mode is SAME_STEP, but info['final_obs'] is missing"


class FirstSubEnv(gym.Env):
    """Sub-env 0 of a vector env. The other sub-envs get the same actions, and are ignored."""

    def __init__(self, vector_env: VectorEnv) -> None:
        self.vector_env, self.batch_size = vector_env, vector_env.num_envs
        self.observation_space = vector_env.single_observation_space
        self.action_space = vector_env.single_action_space
        self.autoreset_mode = _get_autoreset_mode(vector_env)
        self.render_mode = vector_env.render_mode
        self.metadata = {"render_modes": [], "render_fps": vector_env.metadata.get("render_fps")}
        base_env: Any = vector_env.unwrapped
        # Only these two classes are known to take a `reset_mask` and a seed per sub-env.
        self.has_episode_seeds = isinstance(base_env, SyncVectorEnv | AsyncVectorEnv)
        self.has_reset_mask = (
            self.has_episode_seeds or self.autoreset_mode is AutoresetMode.DISABLED
        )
        self.time_limit = getattr(base_env, "max_episode_steps", None)
        if self.has_episode_seeds and all(base_env.call("has_wrapper_attr", "_max_episode_steps")):
            self.time_limit = max(base_env.get_attr("_max_episode_steps"))

    def reset(self, *, seed: int | None = None, options: Any = None) -> tuple[Any, dict[str, Any]]:
        observations, _ = self.vector_env.reset(seed=seed)
        return get_row(observations, 0), {}

    def step(self, action: Any) -> tuple[Any, Any, Any, Any, dict[str, Any]]:
        actions = np.repeat(np.asarray(action)[None], self.batch_size, axis=0)
        observations, rewards, terminated, truncated, info = self.vector_env.step(actions)
        observation, has_ended = get_row(observations, 0), np.logical_or(terminated, truncated)
        if has_ended[0] and self.autoreset_mode is AutoresetMode.SAME_STEP:
            if "final_obs" not in info:
                raise EnvError(MISSING_FINAL_OBSERVATION)
            final = info["final_obs"]
            observation = final[0] if _is_object_array(final) else get_row(final, 0)
        elif not has_ended[0] and has_ended.any() and self.autoreset_mode is AutoresetMode.DISABLED:
            self.vector_env.reset(options={"reset_mask": has_ended.ravel()})
        return observation, rewards[0], terminated[0], truncated[0], {}

    def render(self) -> Any:
        frames = self.vector_env.render()
        return None if frames is None else frames[0]

    def close(self) -> None:
        self.vector_env.close()


class VectorEnvBatch:
    """An `EnvBatch` over the vector env behind `env`. Inactive sub-envs step too, unobserved."""

    def __init__(self, env: Env, time_limit: int | None, *, is_evaluation: bool) -> None:
        """With `is_evaluation`, each `reset` ends all episodes, and `close` leaves `env` open."""
        adapter = env.raw.unwrapped
        assert isinstance(adapter, FirstSubEnv)
        self._env, self._vector_env, self._mode = env, adapter.vector_env, adapter.autoreset_mode
        self._time_limit, self._is_evaluation = time_limit, is_evaluation
        self.has_episode_seeds = adapter.has_episode_seeds
        self._has_reset_mask = adapter.has_reset_mask
        count = adapter.batch_size
        self._raw_observations: Any = None  # the latest result of `reset` or `step`
        self._step_counts = np.zeros(count, int)
        self._is_in_use = np.zeros(count, bool)  # the caller's episode continues
        self._has_ended = np.zeros(count, bool)  # in the latest step, and not reset since
        self._is_at_start = np.zeros(count, bool)  # autoreset, and not stepped since

    def __len__(self) -> int:
        return len(self._step_counts)

    def reset(self, seeds: dict[int, int]) -> dict[int, np.ndarray]:
        if not seeds:
            return {}
        mask = np.zeros(len(self), bool)
        mask[list(seeds)] = True
        seed: Any = seeds[min(seeds)]
        if self.has_episode_seeds:
            seed = [seeds.get(index, seed) for index in range(len(self))]
        if self._is_evaluation or not (self._is_in_use & ~mask).any():
            self._raw_observations, _ = call_env("reset", self._vector_env.reset, seed=seed)
            self._is_in_use[:] = self._has_ended[:] = False
            self._is_at_start[:] = True
        elif self._has_reset_mask:
            self._reset_masked(mask, seed)
        else:
            mask &= self._is_at_start
        if not mask.any():
            return {}
        self._is_in_use |= mask
        self._step_counts[mask] = 0
        try:
            observations = read_observations(self._env.spaces, self._raw_observations, mask)
        except EnvError as error:
            raise EnvError(f"after a reset, {error}") from None
        return {index: observations[index] for index in np.flatnonzero(mask).tolist()}

    def step(self, actions: np.ndarray, observe: np.ndarray, active: np.ndarray) -> BatchResult:
        if self._mode is AutoresetMode.DISABLED and self._has_ended.any():
            self._reset_masked(self._has_ended.copy(), None)  # an ended sub-env must not step
        scale, all_rows = self._env.scale, np.ones(len(self), bool)
        env_actions = scale.to_env(np.where(active[:, None], actions, 0))
        self._raw_observations, rewards, terminated, truncated, info = call_env(
            "step", self._vector_env.step, env_actions.reshape(len(self), *scale.shape)
        )
        terminated = read_numbers(terminated, "terminated", all_rows) != 0
        truncated = read_numbers(truncated, "truncated", all_rows) != 0
        has_ended = terminated | truncated
        is_same_step = self._mode is AutoresetMode.SAME_STEP
        self._is_at_start = has_ended.copy() if is_same_step else self._has_ended
        self._has_ended = has_ended

        is_final = active & has_ended & is_same_step
        observations = read_observations(
            self._env.spaces, self._raw_observations, active & ~is_final
        )
        if is_final.any():
            observations[is_final] = self._read_final_observations(info, is_final)
        self._step_counts += 1
        if self._time_limit is not None:
            truncated |= self._step_counts >= self._time_limit
        self._is_in_use = active & ~terminated & ~truncated
        rewards = read_numbers(rewards, "reward", active)
        return BatchResult(observations, rewards, terminated & active, truncated & active)

    def close(self) -> None:
        if not self._is_evaluation:
            self._env.close()

    def _reset_masked(self, mask: np.ndarray, seed: Any) -> None:
        # A vector env that ignores `reset_mask` would silently restart the other episodes.
        spaces, other_rows = self._env.spaces, self._is_in_use & ~mask
        must_verify = not self.has_episode_seeds
        expected = must_verify and read_observations(spaces, self._raw_observations, other_rows)
        self._raw_observations, _ = call_env(
            "reset", self._vector_env.reset, seed=seed, options={"reset_mask": mask.copy()}
        )
        self._has_ended &= ~mask
        if must_verify and np.any(
            read_observations(spaces, self._raw_observations, other_rows) != expected
        ):
            raise EnvError(
                "reset() changed the observation of a sub-env outside options['reset_mask'], "
                "which a vector env with autoreset_mode=DISABLED must support"
            )

    def _read_final_observations(self, info: Any, mask: np.ndarray) -> Any:
        if "final_obs" not in info:
            raise EnvError(MISSING_FINAL_OBSERVATION)
        spaces, final = self._env.spaces, info["final_obs"]
        if not _is_object_array(final):
            return read_observations(spaces, final, mask)[mask]
        try:  # Gymnasium stores a Python object for each ended episode
            return [spaces.read(final[index]) for index in np.flatnonzero(mask)]
        except UsageError as error:
            raise EnvError(f"in info['final_obs'], {error}") from None


def check_vector_env(adapter: FirstSubEnv, name: str, time_limit: int | None) -> None:
    """Reject the vector envs whose transitions or returns would be wrong."""
    if time_limit is not None and not adapter.has_reset_mask:
        raise UsageError(
            f"task.max_episode_steps={time_limit} needs a reset of single sub-envs, which the "
            f"vector env of {name} does not support. Set the time limit in the env itself."
        )
    base_env: Any = adapter.vector_env.unwrapped
    if (
        isinstance(base_env, AsyncVectorEnv)
        and not base_env.shared_memory
        and adapter.autoreset_mode is AutoresetMode.NEXT_STEP
    ):
        raise UsageError(
            f"{name} returned an AsyncVectorEnv with shared_memory=False and autoreset_mode="
            "NEXT_STEP, which autoresets even after an explicit reset(). Pass shared_memory=True "
            "or another autoreset_mode."
        )
    if _has_running_statistics(adapter):
        raise UsageError(
            f"The vector env of {name} uses NormalizeObservation or NormalizeReward, whose "
            "statistics are not saved with the run. Remove the wrapper: Tenuto normalizes "
            "observations and rewards itself."
        )


def _has_running_statistics(adapter: FirstSubEnv) -> bool:
    env: Any = adapter.vector_env
    normalizers = gym.wrappers.vector.NormalizeObservation, gym.wrappers.vector.NormalizeReward
    while isinstance(env, gym.vector.VectorWrapper):
        if isinstance(env, normalizers):
            return True
        env = env.env
    # Sub-envs may be in other processes, so their wrappers are detected by attribute.
    return adapter.has_episode_seeds and any(env.call("has_wrapper_attr", "update_running_mean"))


def _get_autoreset_mode(vector_env: VectorEnv) -> AutoresetMode:
    mode = vector_env.metadata.get("autoreset_mode")
    try:
        return AutoresetMode(mode)
    except ValueError:
        raise UsageError(
            f"The vector env has metadata['autoreset_mode']={mode!r}, so its episode boundaries "
            "are unknown. Set it to a gymnasium.vector.AutoresetMode."
        ) from None


def _is_object_array(value: Any) -> bool:
    return isinstance(value, list) or getattr(value, "dtype", None) == np.object_
