"""The driver for envs written in JAX: collection and updates in one compiled loop."""

from collections.abc import Callable, Sequence
from enum import IntEnum
from functools import lru_cache, partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array

from tenuto.agent.actor import PROGRAM_CACHE_SIZE, PolicyDivergedError
from tenuto.agent.packed import Packed
from tenuto.agent.record import record_transition
from tenuto.agent.select import RandomMode, select_actions
from tenuto.agent.state import AgentSpec, TrainState, select_tree
from tenuto.persistence.hold import Mode
from tenuto.replay.layout import MAX_RECORDED_STEPS
from tenuto.seeds import get_jax_env_seed, get_jax_env_seed_base
from tenuto.settings.schema import Settings
from tenuto.training.driver import Driver, StepLog, UpdateLoop, describe_env_failure
from tenuto.training.jax_envs import INVALID_STEP, EnvState, JaxEnvBatch
from tenuto.training.population import map_seeds

# A call cannot be interrupted, and returns a log of all its steps.
MIN_CALL_STEPS, MAX_LOGGED_STEPS = 8, 65_536


class ErrorCode(IntEnum):
    NONE = 0
    POLICY_DIVERGED = 1
    INVALID_ENV_STEP = 2


class Carry(NamedTuple):
    train: TrainState
    env: EnvState
    seed_base: Array
    error_code: Array  # the first one stays
    error_step: Array


def reset_finished_envs(envs: JaxEnvBatch, carry: Carry) -> EnvState:
    episodes = carry.train.episode_state
    numbers = episodes.finished_count * len(episodes.step) + jnp.arange(len(episodes.step))
    initial = envs.reset(get_jax_env_seed(carry.seed_base, numbers.astype(jnp.uint32)))
    return select_tree(jnp.equal(episodes.step, 0), initial, carry.env)


def collect_step(
    spec: AgentSpec, mode: Mode | RandomMode, envs: JaxEnvBatch, carry: Carry
) -> tuple[Carry, Packed[StepLog]]:
    """Select actions, step all of one seed's envs, and record the transition."""
    state, is_first = carry.train, jnp.equal(carry.train.episode_state.step, 0)
    rule_state, actor_state, selection, stats = select_actions(
        spec.policy,
        mode,
        state.policy,
        state.rule_state,
        state.actor_state,
        carry.env.observation,
        is_first,
        jnp.float32(state.env_step_count),
    )
    env_state, transition = envs.step(carry.env, jnp.asarray(selection.action))
    state = state._replace(rule_state=rule_state, actor_state=actor_state)
    state, episode_return = record_transition(spec, state, selection, transition)

    code = jnp.where(
        env_state.is_valid.all(), ErrorCode.NONE.value, ErrorCode.INVALID_ENV_STEP.value
    )
    has_diverged = jnp.isnan(selection.action).any() & carry.env.is_valid.all()
    code = jnp.where(has_diverged, ErrorCode.POLICY_DIVERGED.value, code)
    has_failed = carry.error_code != ErrorCode.NONE.value
    carry = carry._replace(
        train=state,
        env=env_state,
        error_code=jnp.where(has_failed, carry.error_code, code),
        error_step=jnp.where(has_failed, carry.error_step, state.env_step_count),
    )
    return carry, Packed.from_tree(StepLog(selection, stats, episode_return), is_first.shape)  # type: ignore[arg-type]


@lru_cache(PROGRAM_CACHE_SIZE)
def _compile_steps(
    spec: AgentSpec, mode: Mode | RandomMode, envs: JaxEnvBatch, is_stacked: bool
) -> Callable[..., Any]:
    reset = map_seeds(partial(reset_finished_envs, envs), is_stacked)
    collect = map_seeds(partial(collect_step, spec, mode, envs), is_stacked)
    run_updates = UpdateLoop(spec, is_stacked)

    def run_steps(carry: Carry, call_counts: Array, step_count: Array) -> Any:
        def training_step(index: Array, loop_state: Any) -> Any:
            carry, losses, logs = loop_state
            # Outside `vmap`, so that a reset is computed only if some env needs one.
            needs_reset = jnp.equal(carry.train.episode_state.step, 0).any()
            env_state = jax.lax.cond(needs_reset, lambda: reset(carry), lambda: carry.env)
            carry, log = collect(carry._replace(env=env_state))
            if losses is not None:
                state, losses = run_updates(carry.train, losses, call_counts[index])
                carry = carry._replace(train=state)
            return carry, losses, logs.with_data(logs.data.at[index].set(log.data))

        log = jax.eval_shape(collect, carry)[1]
        logs = log.with_data(jnp.zeros((len(call_counts), *log.data.shape)))
        losses = None if isinstance(mode, RandomMode) else run_updates.make_zero_losses(carry.train)
        return jax.lax.fori_loop(0, step_count, training_step, (carry, losses, logs))

    return jax.jit(run_steps, donate_argnums=0)


@lru_cache(PROGRAM_CACHE_SIZE)
def _get_env_state_shapes(envs: JaxEnvBatch, env_count: int) -> EnvState:
    return jax.eval_shape(envs.reset, np.zeros(env_count, np.int32))


def make_empty_env_state(envs: JaxEnvBatch, env_count: int) -> EnvState:
    """Return zeros of the right shapes. The first step resets every env."""

    def make_zeros(shape: jax.ShapeDtypeStruct) -> Any:
        is_key = jax.dtypes.issubdtype(shape.dtype, jax.dtypes.prng_key)
        return (jnp if is_key else np).zeros(shape.shape, shape.dtype)

    return jax.tree.map(make_zeros, _get_env_state_shapes(envs, env_count))


class JaxDriver(Driver):
    def __init__(
        self,
        spec: AgentSpec,
        settings: Settings,
        states: Sequence[TrainState],
        seeds: Sequence[int],
        update_count: int,
        envs: JaxEnvBatch,
        env_states: Sequence[EnvState],
    ) -> None:
        super().__init__(spec, settings, states, seeds, update_count)
        zero = np.array(0, np.int32)
        carries = [
            Carry(None, env_state, np.array(get_jax_env_seed_base(seed)), zero, zero)  # type: ignore[arg-type]
            for seed, env_state in zip(seeds, env_states, strict=True)
        ]
        self._carry = jax.device_put(self.population.stack(carries), may_alias=False)
        self._envs, self._logs = envs, list[StepLog]()
        step_count = MAX_LOGGED_STEPS // (len(seeds) * self.env_count)
        self._max_call_steps = min(max(step_count, MIN_CALL_STEPS), MAX_RECORDED_STEPS)

    def restore_episodes(self) -> set[int]:
        return set()  # the checkpoint has the envs' state

    def get_env_state(self, index: int) -> EnvState:
        return self.population.select(self._carry.env, index)

    def _run_steps(self, max_count: int) -> None:
        population, count = self.population, min(max_count, self._max_call_steps)
        run_steps = _compile_steps(self.spec, self._get_mode(), self._envs, population.is_stacked)
        self._reserve_rows(count)
        call_counts = np.zeros(self._max_call_steps, np.int32)
        call_counts[:count] = [self._count_step() for _ in range(count)]
        carry = self._carry._replace(train=population.state)
        self._carry, losses, logs = run_steps(carry, call_counts, np.int32(count))
        population.state = self._carry.train
        self._losses = losses if call_counts.any() else self._losses

        data = np.asarray(logs.data)[:count].reshape(count, population.size, self.env_count, -1)
        self._logs.append(logs.with_data(data).unpack())
        codes, steps = map(
            np.ravel, jax.device_get((self._carry.error_code, self._carry.error_step))
        )
        for index in np.flatnonzero(codes).tolist():
            has_diverged = codes[index] == ErrorCode.POLICY_DIVERGED
            error = (
                PolicyDivergedError()
                if has_diverged
                else describe_env_failure(steps[index], INVALID_STEP)
            )
            self.errors.setdefault(index, error)

    def drain_logs(self) -> list[StepLog]:
        logs, self._logs = self._logs, []
        return logs
