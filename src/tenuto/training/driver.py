"""What the host driver and the JAX driver share: counters, the warm-up and the update schedule."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tenuto.agent.layout import PolicyState
from tenuto.agent.packed import Packed
from tenuto.agent.select import RandomMode, Selection
from tenuto.agent.state import AgentSpec, TrainState
from tenuto.agent.update import update_agent
from tenuto.errors import RunError
from tenuto.learners.base import Stats
from tenuto.persistence.hold import Mode
from tenuto.settings.schema import Settings
from tenuto.training.calibration import calibrate
from tenuto.training.population import Population, map_seeds


class StepLog(NamedTuple):
    """Consecutive steps, with the axes (step, seed, env), or (step, env) for one run."""

    selection: Selection
    stats: dict[str, np.ndarray]
    episode_return: np.ndarray  # NaN unless the step ended an episode


class Driver(ABC):
    """Advances a population whose seeds differ only in their arrays, all envs a step at a time."""

    def __init__(
        self,
        spec: AgentSpec,
        settings: Settings,
        states: Sequence[TrainState],
        seeds: Sequence[int],
        update_count: int,
    ) -> None:
        self.spec, self.settings, self.seeds = spec, settings, seeds
        self.step, self.update_count = int(states[0].env_step_count), update_count
        self.errors: dict[int, BaseException] = {}  # by the index of a seed that has failed
        self.population, self.env_count = Population(states), settings.task.num_envs
        self._losses: Packed[Stats] | None = None
        self._free_row_count = 0  # a lower bound, for each env

    @abstractmethod
    def restore_episodes(self) -> set[int]:
        """Bring the envs to the steps of the states. Return the seeds for which that failed."""

    @abstractmethod
    def _run_steps(self, max_count: int) -> None:
        """Take 1 to `max_count` steps of all envs, with the updates that are due."""

    @abstractmethod
    def drain_logs(self) -> list[StepLog]:
        """Return the steps since the last call."""

    def synchronize(self) -> None:  # noqa: B027
        """Make `population.state` current."""

    def get_env_state(self, index: int) -> Any:
        """Return what a checkpoint stores of a seed's envs, if anything."""
        return None

    def get_state(self, index: int) -> TrainState:
        self.synchronize()
        return self.population.select(self.population.state, index)

    def get_policy(self, index: int) -> PolicyState:
        self.synchronize()
        return self.population.select(self.population.state.policy, index)

    def get_losses(self, index: int) -> dict[str, float]:
        """Return the statistics of the latest block of updates."""
        if self._losses is None:
            return {}
        data = np.asarray(self._losses.data).reshape(self.population.size, -1)[index]
        return {name: float(x) for name, x in self._losses.with_data(data).unpack().items()}

    def advance(self, stop: int) -> None:
        """Take steps towards env step `stop`, which is passed by less than `env_count`."""
        warmup_steps = self.settings.loop.warmup_steps
        in_warmup = self.step < warmup_steps
        stop = min(stop, warmup_steps) if in_warmup else stop
        self._run_steps(-((self.step - stop) // self.env_count))
        if in_warmup and self.step >= warmup_steps:
            for index, seed in enumerate(self.seeds):
                if index not in self.errors:
                    state = calibrate(self.spec, self.get_state(index), self.settings.init, seed)
                    self.population.set_policy(index, state.policy, state.rule_state)

    def _get_mode(self) -> Mode | RandomMode:
        if self.step >= self.spec.random_steps:
            return Mode.EXPLORE
        return RandomMode(self.settings.loop.warmup_redraw * self.settings.task.frame_skip)

    def _count_step(self) -> int:
        """Count a step of all envs, and return how many calls of `update_agent` follow it."""
        loop, previous = self.settings.loop, self.step
        self.step += self.env_count
        # The first row is complete after one frame skip.
        if previous < max(loop.warmup_steps, (self.settings.task.frame_skip - 1) * self.env_count):
            return 0
        # The slack keeps a rate such as 0.29 from losing an update to rounding.
        due_count = (self.step - loop.warmup_steps) * loop.updates_per_step + 1e-6
        call_count = max(0, int((due_count - self.update_count) // self.spec.updates_per_call))
        self.update_count += call_count * self.spec.updates_per_call
        return call_count

    def _reserve_rows(self, step_count: int) -> None:
        """Grow the buffer, so that it wraps only at replay.capacity. A step adds up to 2 rows."""
        self._free_row_count -= 2 * step_count
        if self._free_row_count >= 0:
            return
        state, limit = self.population.state, self.settings.replay.capacity // self.env_count
        needed = int(np.asarray(state.buffer.stop).max()) + 2 * step_count
        buffer = state.buffer
        if buffer.capacity < min(needed, limit):
            buffer = buffer.grow(min(limit, needed * 3 // 2))
            self.population.state = state._replace(buffer=buffer)
        self._free_row_count = 2**62 if buffer.capacity == limit else buffer.capacity - needed


def describe_env_failure(step: int, cause: object) -> RunError:
    error = RunError(f"The env failed at step {step}: {cause}. Fix the env.")
    error.__cause__ = cause if isinstance(cause, BaseException) else None
    return error


class UpdateLoop:
    """Calls `update_agent` a traced number of times, which all seeds share."""

    def __init__(self, spec: AgentSpec, is_stacked: bool) -> None:
        def update(state: TrainState) -> tuple[TrainState, Packed[Stats]]:
            state, stats = update_agent(spec, state)
            return state, Packed.from_tree(stats)

        self._update = map_seeds(update, is_stacked)

    def make_zero_losses(self, state: TrainState) -> Packed[Stats]:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(self._update, state)[1])

    def __call__(
        self, state: TrainState, losses: Packed[Stats], call_count: jax.Array
    ) -> tuple[TrainState, Packed[Stats]]:
        return jax.lax.fori_loop(0, call_count, lambda _, x: self._update(x[0]), (state, losses))
