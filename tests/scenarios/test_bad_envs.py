"""Envs that fail or violate the Gymnasium API."""

import itertools
import sys
import threading
from pathlib import Path

import numpy as np
import pytest
from fake_envs import Factory, ImageEnv, RecordingEnv
from gymnasium.spaces import Box
from support import get_learning_state, read_replay_rows

import tenuto


def test_a_reused_buffer_changes_nothing(train):
    class BufferEnv(RecordingEnv):
        def __init__(self, reuse):
            super().__init__(observation_space=Box(-np.inf, np.inf, (1000,)))
            self.buffer, self.reuse = np.zeros(1000, np.float32), reuse

        def observe(self):
            self.buffer[:] = self.np_random.normal(size=1000)
            return self.buffer if self.reuse else self.buffer.copy()

    reused, copied = (train(Factory(BufferEnv, reuse=reuse), "snap") for reuse in (True, False))
    assert get_learning_state(reused) == get_learning_state(copied)


def test_an_env_that_overwrites_its_action_changes_nothing(train):
    class ActionMutatingEnv(RecordingEnv):
        def step(self, action):
            result = super().step(action)
            action[:] = -99
            return result

    first, second = (
        train(Factory(env_class), "n-rep") for env_class in (ActionMutatingEnv, RecordingEnv)
    )
    assert get_learning_state(first) == get_learning_state(second)


@pytest.mark.filterwarnings("ignore:overflow")
@pytest.mark.parametrize("value", [np.nan, -np.inf, 1e300])
@pytest.mark.parametrize("field", ["observation", "reward"])
def test_a_non_finite_value_stops_the_run_and_is_not_stored(train, field, value):
    class NonFiniteEnv(RecordingEnv):
        def observe(self):
            is_faulty = field == "observation" and self.steps == 37
            return np.array([0, value]) if is_faulty else super().observe()

        def reward(self):
            return value if field == "reward" and self.steps == 37 else 1.0

    with pytest.raises(tenuto.RunError, match=f"step 37: {field} .*not finite.*step 36 is intact"):
        train(Factory(NonFiniteEnv), settings={"loop.checkpoint_every": 12}, out="run")
    run = tenuto.load("run")
    assert (run.record.status, get_learning_state(run)["counters"]["steps"]) == ("failed", 36)
    assert all(np.isfinite(column).all() for column in read_replay_rows(run).values())


def test_system_exit_during_training_fails_the_run(train):
    class ExitingEnv(RecordingEnv):
        def reward(self):
            return sys.exit(0) if self.steps == 15 else 1.0

    with pytest.raises(tenuto.RunError, match=r"step 15: step\(\) raised SystemExit"):
        train(ExitingEnv, out="run")
    assert tenuto.load("run").record.status == "failed"


def test_system_exit_in_render_is_an_env_failure(train):
    env_class = type("ExitingEnv", (ImageEnv,), {"render": lambda self: sys.exit(0)})
    with pytest.raises(tenuto.UsageError, match=r"render\(\) raised SystemExit"):
        train(env_class, settings={"task.pixels": True})


@pytest.mark.parametrize("error_type", [RuntimeError, SystemExit])
def test_an_error_in_close_is_a_warning(train, error_type):
    class UnclosableEnv(RecordingEnv):
        def close(self):
            raise error_type("port closed")

    with pytest.warns(tenuto.RunWarning, match=rf"close\(\) raised {error_type.__name__}: port"):
        assert train(UnclosableEnv).record.status == "finished"


def test_an_env_is_never_pickled_or_copied(train):
    class UnpicklableEnv(RecordingEnv):
        def __init__(self):
            super().__init__()
            self.lock = threading.Lock()

        def __deepcopy__(self, memo=None):
            raise AssertionError

        __copy__ = __deepcopy__

    factory = Factory(UnpicklableEnv)
    run = tenuto.resume(train(factory).path, 80, task=factory, progress=False)
    assert len(run.evaluate(2).episodes) == 2
    assert all(env.closed for env in factory.built)


@pytest.mark.parametrize(
    ("attributes", "message"),
    [
        ({"reset": lambda self: (np.zeros(2), {})}, r"reset\(seed=...\) raised TypeError"),
        ({"reset": lambda self, seed: np.zeros(2)}, r"the pair \(observation, info\)"),
        ({"step": lambda self, action: (np.zeros(2), 0, False, {})}, "five values"),
        ({"step": lambda self, action: 1 / 0}, r"ZeroDivisionError.*test_bad_envs.py, line \d+"),
        ({"step": lambda self, action: sys.exit(0)}, r"step\(\) raised SystemExit: 0"),
        ({"reset": lambda self, seed: sys.exit()}, r"reset\(seed=...\) raised SystemExit"),
        ({"__init__": lambda self: sys.exit(0)}, "Could not build .* SystemExit: 0"),
        ({"observe": lambda self: np.zeros(3)}, r"shape \(3,\), but its space has shape \(2,\)"),
        ({"observe": lambda self: "warm"}, "not an array of numbers"),
        ({"observe": lambda self: [0, np.nan]}, "nan at index 1"),
        ({"reward": lambda self: None}, "reward is None"),
        ({"reward": lambda self: np.zeros(2)}, "reward is .* not a single number"),
        ({"__init__": lambda self: None}, "no Gymnasium observation_space"),
    ],
)
def test_the_check_reports_api_violations_before_writing_files(train, attributes, message):
    with pytest.raises(tenuto.UsageError, match=message):
        train(type("Broken", (RecordingEnv,), attributes))
    assert not list(Path().iterdir())


def test_training_and_evaluation_require_separate_envs(train):
    env = RecordingEnv()
    with pytest.raises(tenuto.UsageError, match="function that builds the env"):
        train(env)
    with pytest.raises(tenuto.UsageError, match="same env twice"):
        train(lambda: env)
    assert train(lambda: env, settings={"eval.episodes": 0}).record.status == "finished"


def test_evaluation_without_a_time_limit_is_truncated_with_a_warning(train):
    with pytest.warns(tenuto.RunWarning, match="no time limit"):
        run = train(Factory(length=None), settings={"eval.max_steps": 30})
    assert {row["length"] for row in run.evaluations()} == {30}
    limited = {"eval.max_steps": 30, "task.max_episode_steps": 45}
    assert train(Factory(length=None), settings=limited).evaluations()[0]["length"] == 45


def test_divergence_stops_the_run_with_finite_actions_and_checkpoint(train):
    class HugeRewardEnv(RecordingEnv):
        rewards = itertools.chain([1e-30, 0] * 20, itertools.repeat(3e38))

        def reward(self):
            return next(self.rewards)

    factory = Factory(HugeRewardEnv)
    with pytest.raises(tenuto.RunError, match="diverged"):
        train(factory, steps=200, settings={"loop.checkpoint_every": 20}, out="run")
    assert np.isfinite(factory.training.actions).all()
    assert np.isfinite(tenuto.load("run").controller()([0, 0])).all()
