"""The JAX driver, its agreement with the host driver, and the hooks that run on the host."""

from contextlib import ExitStack
from typing import ClassVar

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import ConstantEnv, Factory, RecordingEnv
from fake_jax_envs import DiscreteDriftEnv, DriftEnv
from gymnasium.vector import AutoresetMode, SyncVectorEnv
from support import (
    CallAtStep,
    Killed,
    as_limits,
    assert_runs_close,
    assert_within_limits,
    create_run,
    drop_timing_columns,
    get_learning_state,
    kill,
    load_policy,
    load_train_state,
    read_replay_rows,
    read_stored_steps,
)

import tenuto
from tenuto.parts import CollectionRule, Rule
from tenuto.replay.buffer import FIRST, STEPPED, TERMINAL
from tenuto.training import jax_driver, loop

pytestmark = pytest.mark.filterwarnings("error::tenuto.RunWarning")
LIMITS = {"min_dwell": [3, 1], "deadband": [0, 0.05], "max_change": [0.3, np.inf]}
THREE_ENVS = {"task.num_envs": 3}
CASES = {
    "sac": (DriftEnv, {}),
    "snap-sdar": (DriftEnv, THREE_ENVS | as_limits(LIMITS | {"switch_rate": 0.3})),
    "ute": (DiscreteDriftEnv, THREE_ENVS | {"task.frame_skip": 2}),
}


def uses_jax_driver(run):
    return run.directory.checkpoint.manifest().env is not None


@pytest.mark.parametrize("method", CASES)
def test_both_drivers_give_the_same_run(train, monkeypatch, method):
    env_class, settings = CASES[method]
    compiled = train(env_class, method, 90, settings)
    monkeypatch.setattr(Rule, "follows_returns", True)
    hosted = train(env_class, method, 90, settings)
    assert (uses_jax_driver(compiled), uses_jax_driver(hosted)) == (True, False)
    assert_runs_close(compiled, hosted, atol=1e-4)
    [row], [expected] = (
        drop_timing_columns(x.directory.training.read()) for x in (compiled, hosted)
    )
    assert row == pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("method", CASES)
def test_the_jax_driver_resumes_exactly_and_ignores_the_log_and_eval_periods(train, method):
    env_class, settings = CASES[method]
    expected = get_learning_state(train(env_class, method, 90, settings))
    settings = settings | {"loop.checkpoint_every": 37, "log.every": 7, "eval.every": 13}
    with pytest.raises(Killed):
        train(env_class, method, 90, settings, out="run", monitors=[CallAtStep(50, kill)])
    assert get_learning_state(tenuto.load("run"))["counters"]["steps"] == 37
    resumed = tenuto.resume("run", task=env_class, progress=False)
    assert get_learning_state(resumed) == expected
    assert [row["step"] for row in resumed.directory.training.read()] == [*range(7, 90, 7), 90]


def test_limits_hold_on_the_jax_driver(train):
    run = train(DriftEnv, "snap-sdar", 90, CASES["snap-sdar"][1])
    for env in range(3):
        steps = read_stored_steps(run, env)
        episodes = np.split(4 + 2 * steps["action"], np.flatnonzero(steps["flags"] & FIRST)[1:])
        assert np.sum([assert_within_limits(each, **LIMITS) for each in episodes], 0).all()


@pytest.mark.parametrize("method", tenuto.list_methods(), ids=lambda method: method.name)
def test_every_method_traces_as_a_population_with_limits_on_the_jax_driver(method):
    env_class, limits = (
        (DriftEnv, LIMITS) if method.learner else (DiscreteDriftEnv, {"min_dwell": 3})
    )
    settings = THREE_ENVS | as_limits(limits | {"switch_cost": 0.1})
    settings |= {"loop.warmup_actions": "policy"}
    with ExitStack() as stack:
        runs = [create_run(stack, env_class, method.name, 60, settings, seed) for seed in range(2)]
        driver = loop._make_driver(runs)
    run_steps = jax_driver._compile_steps(driver.spec, driver._get_mode(), driver._envs, True)
    carry = driver._carry._replace(train=driver.population.state)
    _, losses, logs = jax.eval_shape(run_steps, carry, np.zeros(8, np.int32), np.int32(8))
    assert (losses.data.shape[0], logs.data.shape[:3]) == (2, (8, 2, 3))


def test_the_jax_driver_stores_final_observations_and_seeds_each_episode(train):
    rows = read_replay_rows(train(DriftEnv, "sac", 90))
    times, flags = rows["observation"][:, 0], rows["flags"]
    is_final = flags[:-1] & STEPPED == 0
    assert (np.diff(times)[~is_final] == 1).all()
    assert (flags[1:][is_final] & FIRST).all()
    is_terminal = flags[:-1] & TERMINAL > 0
    assert set(times[:-1][is_final & ~is_terminal]) == {7}
    assert {4} <= set(times[:-1][is_terminal]) <= {4, 5, 6, 7}
    first_drifts = rows["observation"][flags & FIRST > 0, 1]
    assert len(set(first_drifts)) == len(first_drifts) > 12


@pytest.mark.parametrize("task", [DriftEnv, RecordingEnv])
def test_a_buffer_that_grows_gives_the_same_run(train, monkeypatch, task):
    expected = get_learning_state(train(task, "sac", 90))
    monkeypatch.setattr("tenuto.training.initialization.get_initial_row_count", lambda *_: 70)
    assert get_learning_state(train(task, "sac", 90)) == expected


class NonFiniteEnv(DriftEnv):
    """One step in twenty has a reward of NaN."""

    def step(self, key, state, action):
        state, observation, reward, terminated = super().step(key, state, action)
        is_faulty = jax.random.uniform(jax.random.fold_in(key, 1)) < 0.05
        return state, observation, jnp.where(is_faulty, jnp.nan, reward), terminated


def test_nan_from_a_jax_env_fails_the_run_and_is_not_stored(train):
    settings = {"loop.checkpoint_every": 2, "loop.warmup_steps": 500}
    with pytest.raises(tenuto.RunError, match=r"env failed at step \d+: .*not finite") as info:
        train(NonFiniteEnv, "sac", 500, settings, out="run")
    run = tenuto.load("run")
    saved_at = get_learning_state(run)["counters"]["steps"]
    assert any(f"at step {saved_at + offset}:" in str(info.value) for offset in (1, 2))
    assert run.record.status == "failed"
    assert all(np.isfinite(column).all() for column in read_replay_rows(run).values())


class UnevenEnv(RecordingEnv):
    def reset(self, *, seed=None, options=None):
        result = super().reset(seed=seed)
        self.length = self.np_random.integers(3, 8)
        return result


@pytest.mark.parametrize("mode", AutoresetMode)
def test_a_vector_env_gives_the_same_run_in_each_reset_mode(train, mode):
    def make_vector_env():
        return SyncVectorEnv([UnevenEnv] * 3, autoreset_mode=mode)

    run = tenuto.resume(
        train(make_vector_env, steps=40).path, 90, task=make_vector_env, progress=False
    )
    assert get_learning_state(run) == get_learning_state(train(UnevenEnv, "sac", 90, THREE_ENVS))


@pytest.mark.parametrize(
    ("task", "settings"),
    [
        (lambda: gym.make_vec("CartPole-v1", 3, "vector_entry_point"), {}),
        ("envpool:CartPole-v1", THREE_ENVS),
    ],
    ids=["next-step-reset", "envpool"],
)
def test_a_native_batch_stores_only_real_transitions(train, task, settings):
    run = train(task, "dqn", 300, settings)
    for env in range(3):
        rows = read_replay_rows(run, env)
        is_step = rows["flags"][:-1] & STEPPED > 0
        before, after = rows["observation"][:-1][is_step], rows["observation"][1:][is_step]
        # CartPole integrates its position and angle with Euler steps of 0.02 s.
        np.testing.assert_allclose(
            after[:, ::2], before[:, ::2] + 0.02 * before[:, 1::2], atol=1e-6
        )
        assert ((after[:, 1] > before[:, 1]) == rows["action"][:-1][is_step, 0]).all()
        assert (rows["reward"][:-1][is_step] == 1).all()
        has_fallen = abs(rows["observation"][:, 2]) > np.radians(12)
        assert ((rows["flags"] & TERMINAL > 0) == has_fallen).all()
        assert 0 < has_fallen.sum() >= 100 - is_step.sum()
    with pytest.warns(tenuto.RunWarning, match="could not be restored"):
        assert tenuto.resume(run.path, 330, task=task, progress=False).record.status == "finished"


class ReturnSumRule(Rule):
    total: jax.Array
    follows_returns: ClassVar[bool] = True

    @classmethod
    def build(cls, settings, learner, rng):
        return cls(jnp.zeros(()))

    def after_episode(self, episode_return, rng):
        return ReturnSumRule(self.total + episode_return)


@pytest.mark.parametrize(("env_count", "expected"), [(1, 70), (3, 30)])
def test_after_episode_gets_each_return_after_the_random_warmup(train, env_count, expected):
    run = train(
        ConstantEnv, ReturnSumRule, 90 if env_count == 1 else 75, {"task.num_envs": env_count}
    )
    assert load_policy(run).rule.total == expected


class CountingRule(CollectionRule):
    """Its action is the number of earlier calls, divided by 100."""

    count: jax.Array

    @classmethod
    def build(cls, settings, learner, steps, rng):
        return cls(jnp.zeros(()))

    def override(self, decision, visit, key):
        rule = eqx.tree_at(lambda x: x.count, self, self.count + 1)
        return rule, decision._replace(fresh=self.count / 100), {"calls": self.count}


@pytest.mark.parametrize(
    ("task", "env_count"), [(RecordingEnv, 1), (RecordingEnv, 3), (DriftEnv, 3)]
)
def test_a_stateful_override_and_a_monitor_see_every_step(train, task, env_count):
    ticks, monitor = [], tenuto.Monitor()
    monitor.tick = ticks.append
    settings = {"task.num_envs": env_count, "loop.warmup_steps": 21}
    run = train(task, CountingRule, 59, settings, monitors=[monitor])
    assert ticks == list(range(1, 60))
    actions = np.column_stack(
        [read_stored_steps(run, env)["action"][:, 0] for env in range(env_count)]
    )
    call_count = actions.size - 21
    np.testing.assert_allclose(100 * actions.ravel()[21:], range(call_count), atol=1e-4)
    assert load_train_state(run).rule_state["count"] == call_count
    assert run.directory.training.read()[-1]["calls"] == (call_count - 1) / 2


def test_a_monitor_ticks_between_the_steps_of_a_host_env(train):
    factory, step_counts, monitor = Factory(), [], tenuto.Monitor()
    monitor.tick = lambda _: step_counts.append(factory.training.steps)
    train(factory, monitors=[monitor])
    assert step_counts == list(range(1, 61))
