"""The driver for envs that run on the host: a Python loop over two compiled programs."""

from collections.abc import Callable, Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tenuto.agent.actor import PROGRAM_CACHE_SIZE, PolicyDivergedError, has_nan
from tenuto.agent.layout import Policy, PolicyState
from tenuto.agent.packed import Packed
from tenuto.agent.record import Transition, record_transition
from tenuto.agent.select import RandomMode, Selection, select_actions
from tenuto.agent.state import AgentSpec, PolicySpec, TrainState
from tenuto.persistence.hold import Mode
from tenuto.seeds import Stream, make_generator
from tenuto.settings.schema import Settings
from tenuto.tasks.env import EnvError
from tenuto.tasks.env_batch import BatchResult
from tenuto.training.driver import Driver, StepLog, UpdateLoop, describe_env_failure
from tenuto.training.host_envs import HostEnvs
from tenuto.training.population import map_seeds

# Only updates read the buffer, so steps are recorded in blocks, which saves a call for each.
MIN_BLOCK_STEPS, MAX_BLOCK_STEPS, BLOCK_BYTES = 8, 64, 100_000


class HostStep(NamedTuple):
    """A step that is not yet recorded. Each list has an entry per seed."""

    selections: Sequence[np.ndarray]  # packed
    observations: list[np.ndarray]
    active: list[np.ndarray]
    results: list[BatchResult]


@lru_cache(2 * PROGRAM_CACHE_SIZE)  # a run has one for its warm-up, and one after it
def _compile_select(
    spec: PolicySpec, mode: Mode | RandomMode, is_stacked: bool
) -> Callable[..., Any]:
    def select(policy: PolicyState, carry: Any, observations: Array, is_first: Array) -> Any:
        rule_state, actors, step = carry
        result = select_actions(
            spec, mode, policy, rule_state, actors, observations, is_first, jnp.float32(step)
        )
        selection = Packed.from_tree(result.selection, is_first.shape)
        stats = Packed.from_tree(result.stats, is_first.shape) if result.stats else None
        return (result.rule_state, result.actor_state, step + len(is_first)), selection, stats

    return jax.jit(map_seeds(select, is_stacked), donate_argnums=1)


@lru_cache(PROGRAM_CACHE_SIZE)
def _compile_record_and_update(spec: AgentSpec, is_stacked: bool) -> Callable[..., Any]:
    record = map_seeds(partial(record_transition, spec), is_stacked)
    run_updates = UpdateLoop(spec, is_stacked)

    def record_and_update(state: TrainState, block: Any, counts: jax.Array) -> Any:
        def record_step(index: jax.Array, carry: Any) -> Any:
            selection, transition = jax.tree.map(lambda x: x[index], block)
            state, episode_return = record(carry[0], selection.unpack(), transition)
            return state, carry[1].at[index].set(episode_return)

        step_count, call_count = counts
        returns = jnp.zeros(block[1].reward.shape)
        state, returns = jax.lax.fori_loop(0, step_count, record_step, (state, returns))
        return *run_updates(state, run_updates.make_zero_losses(state), call_count), returns

    return jax.jit(record_and_update, donate_argnums=0)


class HostDriver(Driver):
    """Its per-step code avoids NumPy calls, each of which costs as much as a small policy."""

    def __init__(
        self,
        spec: AgentSpec,
        settings: Settings,
        states: Sequence[TrainState],
        seeds: Sequence[int],
        update_count: int,
        envs: Sequence[HostEnvs],
    ) -> None:
        super().__init__(spec, settings, states, seeds, update_count)
        population, is_stacked = self.population, self.population.is_stacked
        self._envs, self._batch_shape = envs, (*population.seed_shape, self.env_count)
        self._select = {
            mode: _compile_select(spec.policy, mode, is_stacked)
            for mode in (self._get_mode(), Mode.EXPLORE)
        }
        self._record_and_update = _compile_record_and_update(spec, is_stacked)
        rule = spec.policy.layout.combine(population.state.policy).rule
        self._follows_returns, self._records_returns = rule.follows_returns, rule.records_returns

        step_bytes = len(envs) * envs[0].observations.nbytes
        self._block_size = min(max(BLOCK_BYTES // step_bytes, MIN_BLOCK_STEPS), MAX_BLOCK_STEPS)
        self._block: list[HostStep] = []
        # `state.env_step_count` counts recorded steps only.
        self._selected_count = jax.device_put(np.full(population.seed_shape, self.step, np.int32))
        self._none_first = jax.device_put(np.zeros(self._batch_shape, bool))
        self._selections: list[Packed[Selection]] = []
        self._stats: list[Packed[Any] | None] = []
        self._returns: list[tuple[jax.Array, int]] = []  # each block's, with its length

    def restore_episodes(self) -> set[int]:
        episode_states, lost_seeds = [], set()
        for index, envs in enumerate(self._envs):
            state, is_lost = self.get_state(index), False
            episodes = state.episode_state
            try:
                episodes, is_lost = envs.restore(state, self.settings.task.frame_skip)
            except EnvError as error:
                self.errors[index] = describe_env_failure(self.step, error)
            episode_states.append(episodes)
            lost_seeds |= {index} if is_lost else set()
        episode_state = jax.device_put(self.population.stack(episode_states), may_alias=False)
        self.population.state = self.population.state._replace(episode_state=episode_state)
        return lost_seeds

    def _run_steps(self, max_count: int) -> None:
        """Take one step: reset, select, step the envs, then record and update if that is due."""
        is_first = self._reset_envs()
        observations, active = [x.observations for x in self._envs], [x.active for x in self._envs]
        selection = self._select_actions(self._join_seeds(observations), is_first)
        selections = selection.data if self.population.is_stacked else [selection.data]
        results = self._step_envs(selections, selection.layout.indices)
        self._block.append(HostStep(selections, observations, active, results))

        call_count = self._count_step()
        uses_returns = self._follows_returns or self._records_returns
        has_returns = uses_returns and any(envs.needs_reset for envs in self._envs)
        if call_count or has_returns or len(self._block) == self._block_size:
            self._flush_block(call_count)
        if has_returns and self._follows_returns:
            self._report_returns()

    def _join_seeds(self, arrays: list[Any]) -> Any:
        return np.array(arrays) if self.population.is_stacked else arrays[0]

    def _reset_envs(self) -> Any:
        """Return the mask of the envs whose episodes begin."""
        if not any(envs.needs_reset for envs in self._envs):
            return self._none_first
        is_first = self._join_seeds([envs.is_finished for envs in self._envs])
        for index, envs in enumerate(self._envs):
            try:
                if envs.needs_reset and index not in self.errors:
                    envs.reset_finished(self.step)
            except EnvError as error:
                self.errors[index] = describe_env_failure(self.step, error)
        return is_first

    def _select_actions(self, observations: np.ndarray, is_first: Any) -> Packed[Selection]:
        state = self.population.state
        carry = state.rule_state, state.actor_state, self._selected_count
        carry, selection, stats = self._select[self._get_mode()](
            state.policy, carry, observations, is_first
        )
        rule_state, actor_state, self._selected_count = carry
        self.population.state = state._replace(rule_state=rule_state, actor_state=actor_state)
        self._selections.append(selection := selection.with_data(np.array(selection.data)))
        self._stats.append(stats)
        return selection

    def _step_envs(self, selections: Sequence[np.ndarray], indices: Selection) -> list[BatchResult]:
        results = []
        for index, envs in enumerate(self._envs):
            values, result = selections[index], envs.idle_result
            if index not in self.errors and has_nan(values):
                self.errors[index] = PolicyDivergedError()
            try:
                if index not in self.errors:
                    result = envs.step(
                        values[:, indices.action], values[:, indices.needs_observation]
                    )
            except EnvError as error:
                self.errors[index] = describe_env_failure(self.step + 1, error)
            results.append(result)
        return results

    def _flush_block(self, call_count: int) -> None:
        steps, length, self._block = self._block, len(self._block), []
        self._reserve_rows(length)

        def stack(arrays: Any, dtype: Any = None) -> np.ndarray:
            """Return `arrays`, one per step and seed, padded to the axes (block size, *batch)."""
            shape = arrays[0].shape
            block = np.zeros((self._block_size * len(self._envs), *shape), dtype or arrays[0].dtype)
            block[: len(arrays)] = arrays
            return block.reshape(self._block_size, *self._batch_shape, *shape[1:])

        results = BatchResult(
            *zip(*(result for step in steps for result in step.results), strict=True)
        )
        transitions = Transition(
            observation=stack([array for step in steps for array in step.observations]),
            reward=stack(results.reward, np.float32),
            next_observation=stack(results.observation),
            terminated=stack(results.terminated),
            truncated=stack(results.truncated),
            active=stack([mask for step in steps for mask in step.active]),
        )
        selections = self._selections[-1].with_data(
            stack([x for step in steps for x in step.selections])
        )
        self.population.state, losses, returns = self._record_and_update(
            self.population.state,
            (selections, transitions),
            np.array([length, call_count], np.int32),
        )
        self._losses = losses if call_count else self._losses
        self._returns.append((returns, length))

    def _report_returns(self) -> None:
        """Call the `after_episode` hook of a user's rule, which runs outside `jit`."""
        block, length = self._returns[-1]
        returns = np.asarray(block)[length - 1].reshape(len(self._envs), self.env_count)
        layout = self.spec.policy.layout
        for index, env in np.argwhere(~np.isnan(returns)).tolist():
            envs, state = self._envs[index], self.get_state(index)
            if envs.start_steps[env] < self.spec.random_steps:
                continue
            rng = make_generator(
                self.seeds[index], Stream.EPISODE_END, envs.get_episode_number(env)
            )
            learner, rule = layout.combine(state.policy)
            rule = rule.after_episode(float(returns[index, env]), rng)
            policy = jax.device_put(jax.tree.map(np.array, layout.split(Policy(learner, rule))))
            self.population.set_policy(index, policy, state.rule_state)

    def synchronize(self) -> None:
        if self._block:
            self._flush_block(0)

    def drain_logs(self) -> list[StepLog]:
        self.synchronize()
        if not self._selections:
            return []

        def unpack(steps: Sequence[Packed[Any]]) -> Any:
            data = np.array([np.asarray(step.data) for step in steps])
            shape = (len(steps), len(self._envs), self.env_count, -1)
            return steps[0].with_data(data.reshape(shape)).unpack()

        selection = unpack(self._selections)
        returns = np.concatenate([np.asarray(block)[:length] for block, length in self._returns])
        log = StepLog(selection, {}, returns.reshape(selection.first.shape))
        stats = [step for step in self._stats if step is not None]
        self._selections, self._stats, self._returns = [], [], []
        if not stats:
            return [log]
        # The steps of a random warm-up have no statistics, and come first.
        warmup = jax.tree.map(lambda x: x[: -len(stats)], log)
        return [warmup, jax.tree.map(lambda x: x[-len(stats) :], log)._replace(stats=unpack(stats))]
