"""Batches of host envs: serial, in worker processes, vector envs and EnvPool."""

import os
import signal
import subprocess
import sys
import threading
from contextlib import closing

import gymnasium as gym
import numpy as np
import psutil
import pytest
from gymnasium.vector import AutoresetMode, SyncVectorEnv

import tenuto
from tenuto.tasks import source
from tenuto.tasks.env import EnvError
from tenuto.tasks.source import make_env_batch, make_env_builder, make_evaluation_batch


class CountingEnv(gym.Env):
    """Observes (step count, episode length), and rewards the action, which is in [0, 10]."""

    observation_space = gym.spaces.Box(0, 99, (2,))
    action_space = gym.spaces.Box(0, 10, (1,))

    def __init__(self, length=None):
        self.fixed_length, self.is_closed = length, False

    def reset(self, *, seed=None, options=None):
        self.step_count, self.length = 0, self.fixed_length or seed or 50
        return np.float32([0, self.length]), {}

    def step(self, action):
        self.step_count += 1
        observation = np.float32([self.step_count, self.length])
        return observation, float(action[0]), self.step_count == self.length, False, {}

    def close(self):
        self.is_closed = True


class MasklessVectorEnv(gym.vector.VectorEnv):
    """Sub-envs with episodes of 2 and 6 steps. `reset` ignores its options."""

    num_envs = 2
    single_observation_space = CountingEnv.observation_space
    single_action_space = CountingEnv.action_space

    def __init__(self, mode):
        self.env = make_sync_env(mode)
        self.metadata = self.env.metadata

    def reset(self, *, seed=None, options=None):
        assert isinstance(seed, int | None)
        return self.env.reset(seed=seed)

    def step(self, actions):
        return self.env.step(actions)


def make_sync_env(mode, lengths=(2, 6), env_class=CountingEnv):
    return SyncVectorEnv([lambda n=n: env_class(n) for n in lengths], autoreset_mode=mode)


def build_env(task, **settings):
    return make_env_builder(task, tenuto.TaskSettings(**settings))()


def open_batch(task, count, seed=0, **settings):
    with closing(build_env(task, **settings)) as env:
        task_settings = tenuto.TaskSettings(**settings)
        return closing(make_env_batch(task, task_settings, env.spaces, count, seed, env))


def step_batch(batch, active=None, action_size=1):
    active = np.ones(len(batch), bool) if active is None else np.array(active)
    actions = np.zeros((len(batch), action_size), np.float32)
    return batch.step(actions, np.ones(len(batch), bool), active)


def collect_episodes(batch, step_count, seed=4):
    """Return each env's finished episodes as lists of observations, like the host driver."""
    episodes, current = [[] for _ in range(len(batch))], {}
    for _ in range(step_count):
        seeds = {index: seed for index in range(len(batch)) if index not in current}
        current |= {index: [first.tolist()] for index, first in batch.reset(seeds).items()}
        result = step_batch(batch, [index in current for index in range(len(batch))])
        for index in list(current):
            current[index].append(result.observation[index].tolist())
            if result.terminated[index] or result.truncated[index]:
                episodes[index].append(current.pop(index))
    return episodes


def get_expected_episode(length):
    return [[step, length] for step in range(length + 1)]


@pytest.mark.parametrize(
    ("make_env", "mode", "episode_counts"),
    [
        *((make_sync_env, mode, (6, 2)) for mode in AutoresetMode),
        (MasklessVectorEnv, AutoresetMode.SAME_STEP, (6, 2)),
        (MasklessVectorEnv, AutoresetMode.NEXT_STEP, (4, 2)),  # each autoreset takes a step
    ],
)
def test_vector_envs_give_whole_episodes_with_final_observations(make_env, mode, episode_counts):
    with open_batch(lambda: make_env(mode), 2) as batch:
        assert collect_episodes(batch, 12) == [
            [get_expected_episode(length)] * count
            for length, count in zip((2, 6), episode_counts, strict=True)
        ]


@pytest.mark.parametrize("mode", AutoresetMode)
def test_single_env_is_sub_env_0(mode):
    env = build_env(lambda: make_sync_env(mode, (5, 1)))
    assert (env.batch_size, env.is_batched, env.jax_env) == (2, True, None)
    assert env.reset(0).tolist() == [0, 5]
    results = [env.step(np.float32([0.5])) for _ in range(5)]
    assert [result.observation.tolist() for result in results] == get_expected_episode(5)[1:]
    assert results[-1][1:] == (7.5, True, False)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_env_takes_episode_seeds_and_the_time_limit(mode):
    with open_batch(lambda: make_sync_env(mode, (None, None)), 2, max_episode_steps=3) as batch:
        batch.reset({0: 1, 1: 9})
        assert step_batch(batch).terminated.tolist() == [True, False]
        result = step_batch(batch, [False, True])
        assert (result.reward.tolist(), result.truncated.any()) == ([0, 5], False)
        assert batch.reset({0: 7})[0].tolist() == [0, 7]
        result = step_batch(batch)
        assert result.observation.tolist() == [[1, 7], [3, 9]]
        assert result.truncated.tolist() == [False, True]


def test_ignored_reset_mask_is_detected():
    with (
        open_batch(lambda: MasklessVectorEnv(AutoresetMode.DISABLED), 2) as batch,
        pytest.raises(EnvError, match=r"outside options\['reset_mask'\]"),
    ):
        collect_episodes(batch, 3)


@pytest.mark.parametrize(("position", "name"), [(0, "observation"), (1, "reward")])
def test_only_active_sub_envs_must_be_finite(position, name):
    class NanEnv(CountingEnv):
        def step(self, action):
            result = list(super().step(action))
            result[position] = result[position] * (np.nan if self.length == 9 else 1)
            return tuple(result)

    with open_batch(lambda: make_sync_env("NextStep", (8, 9), NanEnv), 2) as batch:
        batch.reset({0: 0, 1: 0})
        assert step_batch(batch, [True, False]).observation.tolist() == [[1, 8], [0, 0]]
        batch.reset({1: 0})
        with pytest.raises(EnvError, match=f"{name} is .*not finite"):
            step_batch(batch)


def make_undeclared_env():
    env = MasklessVectorEnv("NextStep")
    env.metadata = {}
    return env


@pytest.mark.parametrize(
    ("task", "settings", "message"),
    [
        (make_undeclared_env, {}, "autoreset_mode"),
        (lambda: MasklessVectorEnv("NextStep"), {"max_episode_steps": 5}, "single sub-envs"),
        (lambda: make_sync_env("NextStep"), {"pixels": True}, "task.pixels"),
        (lambda: gym.wrappers.vector.NormalizeReward(make_sync_env("NextStep")), {}, "Normalize"),
        (lambda: SyncVectorEnv([lambda: gym.wrappers.NormalizeReward(CountingEnv())]), {}, "Norm"),
        ("envpool:HalfCheeta-v5", {}, "Did you mean 'envpool:HalfCheetah-v5'"),
    ],
)
def test_unsupported_batched_envs_are_rejected(task, settings, message):
    with pytest.raises(tenuto.UsageError, match=message):
        build_env(task, **settings)


def test_vector_env_must_have_the_requested_count_and_be_a_new_instance():
    with pytest.raises(tenuto.UsageError, match=r"task\.num_envs=3.*num_envs=2"):
        open_batch(lambda: make_sync_env("NextStep"), 3)
    vector_env = make_sync_env("NextStep")
    with pytest.raises(tenuto.UsageError, match="same vector env twice"):
        open_batch(lambda: vector_env, 2)


@pytest.mark.parametrize(
    ("task", "env_count"),
    [
        ("CartPole-v1", 20),
        ("envpool:CartPole-v1", 30),
        (lambda: gym.make_vec("CartPole-v1", 3), 3),
        (lambda: gym.make_vec("CartPole-v1", 3, "sync"), 3),
        (lambda: gym.make("CartPole-v1"), 1),
    ],
)
def test_evaluation_repeats_episodes_for_equal_seeds(task, env_count):
    env = build_env(task)
    assert env.time_limit == 500

    def run_episodes(seeds):
        observations = [first.tolist() for first in batch.reset(dict(enumerate(seeds))).values()]
        assert len(observations) == len(seeds)
        active = np.arange(env_count) < len(seeds)
        while active.any():
            result = step_batch(batch, active)
            observations += result.observation[active].tolist()
            active &= ~result.terminated
        return observations

    with closing(make_evaluation_batch(task, tenuto.TaskSettings(), env, 30)) as batch:
        assert len(batch) == env_count
        expected = run_episodes([5, 6][:env_count])
        assert run_episodes(range(7, 7 + env_count))[0] != expected[0]
        batch.reset(dict.fromkeys(range(env_count), 1))
        step_batch(batch)  # episodes that eval.max_steps would cut
        assert run_episodes([5, 6][:env_count]) == expected
    assert env.reset(5).tolist() == expected[0]


def test_closing_an_evaluation_batch_leaves_the_env_open():
    for task in (CountingEnv, lambda: make_sync_env("NextStep")):
        env = build_env(task)
        make_evaluation_batch(task, tenuto.TaskSettings(), env, 5).close()
        assert not (env.raw.vector_env.envs[0] if env.is_batched else env.raw).is_closed


def test_envpool_episodes_depend_only_on_the_seed():
    def collect(seed):
        with open_batch("envpool:Pendulum-v1", 2, seed, max_episode_steps=3) as batch:
            return np.array(collect_episodes(batch, 6))

    episodes = collect(0)
    assert episodes.shape == (2, 2, 4, 3)  # envs, episodes, observations, elements
    assert (episodes == collect(0)).all()
    assert not np.isin(collect(1), episodes).any()
    # With no torque, each observation follows from the previous one, including the final one.
    expected_velocity = episodes[:, :, :-1, 2] + 0.75 * episodes[:, :, :-1, 1]
    np.testing.assert_allclose(episodes[:, :, 1:, 2], expected_velocity, atol=1e-5)


def test_envpool_does_not_step_inactive_envs():
    with open_batch("envpool:CheetahRun-v1", 2, max_episode_steps=2) as batch:
        assert batch.reset({1: 0, 0: 0})[1].shape == (17,)
        step_batch(batch, [False, True], 6)
        result = step_batch(batch, None, 6)
    assert (result.truncated.tolist(), result.terminated.any()) == ([False, True], False)


def test_worker_processes_step_their_envs_and_report_failures(monkeypatch, capfd):
    class FailingEnv(gym.Env):  # self-contained, since workers cannot import this module
        observation_space = gym.spaces.Box(0, 1e9, (3,))
        action_space = gym.spaces.Discrete(3)

        def reset(self, *, seed=None, options=None):
            self.state = np.float32([seed, 0, os.getpid()])
            return self.state, {}

        def step(self, action):
            print("env output", flush=True)
            self.state[1] += 1
            if action == 2:
                os._exit(7)
            return self.state, 1 / int(1 - action), False, False, {}

    monkeypatch.setattr(source, "MAX_PROCESS_COUNT", 2)
    monkeypatch.setattr(source, "get_cpu_limit", lambda: 2)
    with open_batch(FailingEnv, 3) as batch:
        process_ids = {int(first[2]) for first in batch.reset({0: 10, 1: 11, 2: 12}).values()}
        assert len(process_ids - {os.getpid()}) == 2
        step_batch(batch, [True, False, True])
        assert step_batch(batch).observation[:, :2].tolist() == [[10, 2], [11, 1], [12, 2]]
        all_envs = np.ones(3, bool)
        with pytest.raises(EnvError, match=r"ZeroDivisionError.*test_env_batches\.py, line"):
            batch.step(np.float32([[0], [0], [1]]), all_envs, all_envs)
        with pytest.raises(EnvError, match="its process ended with code 7"):
            batch.step(np.float32([[0], [0], [2]]), all_envs, all_envs)
    assert not any(map(psutil.pid_exists, process_ids))
    output = capfd.readouterr()
    assert not output.out
    assert set(output.err.replace("env output", "").split()) == set()
    assert "env output" in output.err


def test_unpicklable_factory_is_rejected():
    lock = threading.Lock()
    with pytest.raises(tenuto.UsageError, match=r"cannot be sent.*FILE\.py:FACTORY"):
        open_batch(lambda: lock and CountingEnv(), 2)


UNGUARDED_SCRIPT = """
import os, signal, sys, gymnasium, tenuto
from tenuto.tasks.source import make_env_batch, make_env_builder
signal.signal(signal.SIGINT, lambda *_: None)
task, settings = lambda: gymnasium.make("CartPole-v1"), tenuto.TaskSettings()
batch = make_env_batch(task, settings, make_env_builder(task, settings)().spaces, 2, 0)
os.killpg(0, signal.SIGINT)
print(len(batch.reset({0: 0, 1: 1})), "jax" in sys.modules, flush=True)
os.kill(os.getpid(), signal.SIGKILL)
"""


def test_workers_need_no_main_guard_survive_ctrl_c_and_exit_with_their_parent(tmp_path):
    (tmp_path / "scripts").mkdir()
    (tmp_path / "scripts/train.py").write_text(UNGUARDED_SCRIPT)
    (tmp_path / "random.py").write_text("raise SystemExit('imported from the working directory')")
    # `run` returns only when every worker has closed the inherited stderr.
    command = [sys.executable, "scripts/train.py"]
    result = subprocess.run(
        command, capture_output=True, text=True, timeout=120, start_new_session=True
    )
    assert (result.stdout, result.returncode) == ("2 False\n", -signal.SIGKILL), result.stderr
    assert "Traceback" not in result.stderr
