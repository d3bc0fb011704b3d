"""One seed's host envs: the seeds of their episodes, and restoring them from a checkpoint."""

from collections.abc import Callable

import jax
import numpy as np

from tenuto.agent.state import EpisodeState, TrainState
from tenuto.replay.transfer import read_rows
from tenuto.tasks.env_batch import BatchResult, EnvBatch
from tenuto.tasks.spaces import Spaces


class HostEnvs:
    """`get_env_seed` maps an episode's number within the run to the seed of its reset."""

    def __init__(self, batch: EnvBatch, spaces: Spaces, get_env_seed: Callable[[int], int]) -> None:
        self.batch, self._get_env_seed, count = batch, get_env_seed, len(batch)
        # These three are replaced and never modified, since unrecorded steps refer to them.
        dtype = np.uint8 if spaces.image else np.float32
        self.observations = np.zeros((count, *spaces.stored_shape), dtype)
        self.is_finished, self.active = np.ones(count, bool), np.zeros(count, bool)
        self.needs_reset = True  # `is_finished.any()`
        self.idle_result = BatchResult(self.observations, np.zeros(count), self.active, self.active)
        self.start_steps = np.zeros(count, int)  # the env step at which each episode began
        self._episode_indices = np.full(count, -1)  # of each env's latest episode

    def get_episode_number(self, env: int, offset: int = 0) -> int:
        return int((self._episode_indices[env] + offset) * len(self.batch) + env)

    def reset_finished(self, step: int) -> None:
        """An env that can only reset during its next step stays inactive for that step."""
        self._resume_envs(self._reset(self.is_finished, step))

    def step(self, actions: np.ndarray, observe: np.ndarray) -> BatchResult:
        result = self.batch.step(actions, observe, self.active)
        self.observations = result.observation
        if True in result.terminated.tolist() or True in result.truncated.tolist():
            self.is_finished = self.is_finished | result.terminated | result.truncated
            self.needs_reset = True
        return result

    def _resume_envs(self, observations: dict[int, np.ndarray]) -> None:
        self.observations, self.is_finished = self.observations.copy(), self.is_finished.copy()
        for env, observation in observations.items():
            self.observations[env], self.is_finished[env] = observation, False
        self.active, self.needs_reset = ~self.is_finished, bool(self.is_finished.any())

    def _reset(self, mask: np.ndarray, step: int) -> dict[int, np.ndarray]:
        """Start the next episode where `mask` is True. See `EnvBatch.reset` for the result."""
        envs = np.flatnonzero(mask).tolist()
        seeds = {env: self._get_env_seed(self.get_episode_number(env, 1)) for env in envs}
        observations = self.batch.reset(seeds)
        for env in observations:
            self._episode_indices[env] += 1
            self.start_steps[env] = step
        return observations

    def restore(self, state: TrainState, frame_skip: int) -> tuple[EpisodeState, bool]:
        """Bring each env to its step in `state`, by running its episode's actions again.

        Nothing is pickled, so this works for any env that follows its seed. An env gets no more
        actions after its first difference, and its episode counts as truncated.

        Returns:
            The episodes' state, and whether an episode was lost.
        """
        episodes: EpisodeState = jax.tree.map(np.array, state.episode_state)
        self._episode_indices = episodes.finished_count.astype(int) - 1
        in_progress = episodes.step > 0
        if self.batch.has_episode_seeds and in_progress.any():
            self._resume_envs(self._rerun(state, episodes, frame_skip))
        is_lost = in_progress & self.is_finished
        episodes.finished_count[is_lost] += 1
        episodes.step[is_lost] = 0
        self._episode_indices = episodes.finished_count.astype(int) - (episodes.step == 0)
        self.start_steps = int(state.env_step_count) - episodes.step * len(self.batch)
        return episodes, bool(is_lost.any())

    def _rerun(
        self, state: TrainState, episodes: EpisodeState, frame_skip: int
    ) -> dict[int, np.ndarray]:
        """Also recompute the reward sums in `episodes`, which earlier formats did not store."""
        stops, env_count = np.asarray(state.buffer.stop), len(self.batch)
        first_rows = stops - 1 - episodes.step // frame_skip
        matches = (episodes.step > 0) & (first_rows >= stops - state.buffer.capacity)
        if not matches.any():
            return {}
        offset, envs = first_rows[matches].min(), np.arange(env_count)
        rows = read_rows(state.buffer, offset, stops.max())
        observations = np.zeros_like(rows["observation"][0])
        episodes.total_reward[:] = 0
        # The episodes are aligned at their ends, since a native batch cannot pause an env.
        for remaining in range(episodes.step[matches].max(), 0, -1):
            steps = episodes.step - remaining
            row = np.clip(first_rows - offset + steps // frame_skip, 0, len(rows["flags"]) - 1)
            if (starting := matches & (steps == 0)).any():
                started = self._reset(starting, 0)
                for env in np.flatnonzero(starting).tolist():
                    observations[env] = stored = rows["observation"][row[env], env]
                    matches[env] = env in started and np.array_equal(started[env], stored)
            if not (active := matches & (steps >= 0)).any():
                continue
            observe = active & ((steps + 1) % frame_skip == 0)
            result = self.batch.step(rows["action"][row, envs], observe, active)
            reward = np.where(active, result.reward, 0).astype(np.float32)
            episodes.total_reward[:] += reward
            episodes.decision_reward[steps % frame_skip == 0] = 0
            episodes.decision_reward[:] += reward
            matches &= ~(active & (result.terminated | result.truncated))
            for env in np.flatnonzero(observe).tolist():
                observations[env] = stored = rows["observation"][row[env] + 1, env]
                # Earlier formats summed a frame skip's rewards in float64.
                rewards = episodes.decision_reward[env], rows["reward"][row[env], env]
                is_close = np.isclose(*rewards, rtol=1e-5 * (frame_skip - 1), atol=0)
                matches[env] &= is_close and np.array_equal(result.observation[env], stored)
        return {env: observations[env] for env in np.flatnonzero(matches).tolist()}
