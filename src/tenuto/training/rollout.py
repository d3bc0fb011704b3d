"""Running episodes with a frozen policy, several in lockstep, on host envs or on a JAX env."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from tenuto.agent.actor import (
    PROGRAM_CACHE_SIZE,
    Actor,
    FrozenPolicy,
    PolicyDivergedError,
    create_actors,
    select_frozen_actions,
)
from tenuto.agent.packed import Packed
from tenuto.agent.select import Selection
from tenuto.agent.state import PolicySpec
from tenuto.persistence.hold import Mode
from tenuto.tasks.env import EnvError
from tenuto.tasks.env_batch import EnvBatch
from tenuto.training.jax_envs import INVALID_STEP, JaxEnvBatch

MAX_CALL_STEPS = 250
StepCallback = Callable[[Actor, Packed[Selection]], None]


class Rollout(NamedTuple):
    """Arrays with the axes (step, episode). Ignore the steps after an episode's first `done`."""

    selection: Selection
    reward: np.ndarray
    done: np.ndarray


class RolloutError(Exception):
    """An env failed at `step`. The cause says how."""

    def __init__(self, step: int) -> None:
        self.step = step


def run_host_rollout(
    policy: FrozenPolicy,
    mode: Mode,
    envs: EnvBatch,
    seeds: list[int],
    keys: np.ndarray,
    max_steps: float,
    on_step: StepCallback,
) -> Rollout:
    """Run an episode for each of `seeds`, which are at most as many as `envs`."""
    # Unused envs get actors too, so that every rollout runs the same program.
    actor = Actor(policy, mode, np.resize(keys, (len(envs), keys.shape[1])))
    selections: list[Packed[Selection]] = []
    active, rewards, dones = np.arange(len(envs)) < len(seeds), [], []
    try:
        first_observations = envs.reset(dict(enumerate(seeds)))
        observations = np.stack([first_observations[i % len(seeds)] for i in range(len(envs))])
        while active.any() and len(selections) < max_steps:
            selections.append(selection := actor.select_actions(observations))
            on_step(actor, selection)
            result = envs.step(selection.get("action"), selection.get("needs_observation"), active)
            observations, done = result.observation, result.terminated | result.truncated
            rewards.append(result.reward)
            dones.append(done)
            active = active & ~done
    except EnvError as error:
        raise RolloutError(len(selections)) from error
    steps = selections[0].with_data(np.array([selection.data for selection in selections]))
    return Rollout(steps.unpack(), np.array(rewards), np.array(dones))


@lru_cache(PROGRAM_CACHE_SIZE)
def _compile_rollout(spec: PolicySpec, mode: Mode, envs: JaxEnvBatch) -> tuple[Any, Any]:
    def run_steps(policy: Any, actors: Any, env_state: Any) -> Any:
        def step(carry: Any, _: None) -> Any:
            actors, env_state = carry
            actors, packed = select_frozen_actions(
                spec, mode, policy, actors, env_state.observation
            )
            env_state, transition = envs.step(env_state, packed.unpack().action)
            done = jnp.logical_or(transition.terminated, transition.truncated)
            return (actors, env_state), (packed, transition.reward, done, env_state.is_valid)

        step_count = min(envs.time_limit or MAX_CALL_STEPS, MAX_CALL_STEPS)
        return jax.lax.scan(step, (actors, env_state), length=step_count)

    return jax.jit(envs.reset), jax.jit(run_steps)


def run_jax_rollout(
    policy: FrozenPolicy,
    mode: Mode,
    envs: JaxEnvBatch,
    seeds: list[int],
    keys: np.ndarray,
    max_steps: float,
    check_stop: Callable[[], None],
) -> Rollout:
    reset, run_steps = _compile_rollout(policy.spec, mode, envs)
    carry = create_actors(policy.spec, keys), reset(np.array(seeds, np.int32))
    chunks, step_count, has_ended = [], 0, np.zeros(len(seeds), bool)
    while not has_ended.all() and step_count < max_steps:
        check_stop()
        carry, chunk = run_steps(policy.state, *carry)
        chunks.append(jax.device_get(chunk))
        done = chunks[-1][2]
        step_count, has_ended = step_count + len(done), has_ended | done.any(0)
    kept = int(min(step_count, max_steps))
    packed, reward, done, is_valid = jax.tree.map(lambda *x: np.concatenate(x)[:kept], *chunks)
    in_episode = np.cumsum(done, 0) - done == 0
    is_nan = np.isnan(packed.data).any(-1) & in_episode
    if (has_failed := (is_nan | in_episode & ~is_valid).any(1)).any():
        if is_nan[step := int(has_failed.argmax())].any():
            raise PolicyDivergedError
        raise RolloutError(step + 1) from EnvError(INVALID_STEP)
    steps = packed.with_data(np.where(in_episode[..., None], packed.data, 0))
    return Rollout(steps.unpack(), reward.astype(float), done)
