"""Several envs of one task behind the interface that the host driver and evaluation use."""

from collections.abc import Sequence
from typing import NamedTuple, Protocol

import numpy as np

from tenuto.tasks.env import Env
from tenuto.tasks.spaces import Spaces


class BatchResult(NamedTuple):
    """One step of a batch. Every field has a leading env axis."""

    observation: np.ndarray  # as `Spaces.read` gives it; at an episode's end, the final one
    reward: np.ndarray  # float64
    terminated: np.ndarray
    truncated: np.ndarray

    @classmethod
    def allocate(cls, spaces: Spaces, env_count: int) -> "BatchResult":
        """Return a result that is filled with zeros."""
        dtype = np.uint8 if spaces.image else np.float32
        observation = np.zeros((env_count, *spaces.stored_shape), dtype)
        return cls(
            observation, np.zeros(env_count), np.zeros(env_count, bool), np.zeros(env_count, bool)
        )


class EnvBatch(Protocol):
    """The caller resets each env explicitly. A failure of any env raises `EnvError`."""

    # True if an episode depends only on its seed and actions, so that it can be replayed.
    has_episode_seeds: bool

    def __len__(self) -> int: ...

    def reset(self, seeds: dict[int, int]) -> dict[int, np.ndarray]:
        """Start an episode in each env whose index is a key, and return the first observations.

        An env that can only reset during its next step is missing from the result. The caller
        then passes `active=False` for it to one `step`, and calls `reset` for it again.
        """

    def step(self, actions: np.ndarray, observe: np.ndarray, active: np.ndarray) -> BatchResult:
        """Step the envs where `active` is True, with `actions` in the agent's units.

        The other envs' results are zeros or stale, and those envs need a reset before they are
        active again. Where `observe` is False and the episode continues, `observation` may be
        stale too, which saves rendering inside a frame skip.
        """

    def close(self) -> None: ...


class SerialEnvs:
    """An `EnvBatch` that steps its envs one after another in this process."""

    has_episode_seeds = True

    def __init__(self, envs: Sequence[Env], borrowed_env: Env | None = None) -> None:
        """`close` leaves `borrowed_env`, one of `envs`, open for its owner."""
        self.envs, self._borrowed_env = envs, borrowed_env
        self._spaces, self._scale = envs[0].spaces, envs[0].scale
        self._zeros = BatchResult.allocate(self._spaces, len(envs))

    def __len__(self) -> int:
        return len(self.envs)

    def reset(self, seeds: dict[int, int]) -> dict[int, np.ndarray]:
        return {index: self.envs[index].reset(seed) for index, seed in seeds.items()}

    def step(self, actions: np.ndarray, observe: np.ndarray, active: np.ndarray) -> BatchResult:
        if len(self.envs) == 1 and active[0]:  # single-env training, where microseconds count
            observation, reward, terminated, truncated = self.envs[0].step(actions[0], observe[0])
            return BatchResult(
                self._zeros.observation.copy() if observation is None else observation[None],
                np.array((reward,)),
                np.array((terminated,)),
                np.array((truncated,)),
            )
        observations, rewards, terminated_flags, truncated_flags = map(np.copy, self._zeros)
        env_actions, must_observe = self._scale.to_env(actions), observe.tolist()
        for index in active.nonzero()[0].tolist():
            observation, rewards[index], terminated_flags[index], truncated_flags[index] = (
                self.envs[index].step_in_env_units(env_actions[index], must_observe[index])
            )
            if observation is not None:
                observations[index] = observation
        return BatchResult(observations, rewards, terminated_flags, truncated_flags)

    def close(self) -> None:
        for env in self.envs:
            if env is not self._borrowed_env:
                env.close()
