import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from fake_envs import RecordingEnv
from hypothesis import given
from hypothesis import strategies as st
from support import SPY, run_process

import tenuto
from tenuto.tasks.actions import ActionBox, BoxScale
from tenuto.tasks.source import make_env_builder


def make_box_scale(low, high, dtype="float32"):
    return BoxScale(ActionBox(shape=(len(low),), dtype=dtype, low=low, high=high))


def test_asymmetric_bounds():
    low, high = np.float32([-1, 0, 10]), np.float32([3, 0.4, 20])
    to_env = make_box_scale(low.tolist(), high.tolist()).to_env
    for normalized_action, expected in ((-1, low), (0, (low + high) / 2), (1, high)):
        np.testing.assert_array_equal(to_env(np.full(3, normalized_action, np.float32)), expected)
    noise = np.random.default_rng(0).uniform(-1, 1, (50, 3))
    np.testing.assert_allclose(
        to_env(np.concatenate([noise, -noise])).mean(0), [1, 0.2, 15], rtol=1e-5
    )


@given(st.lists(st.floats(-1e30, 1e30), min_size=2, max_size=2), st.floats(-1, 1, width=32))
def test_rounding_stays_within_the_bounds(bounds, normalized_action):
    low, high = sorted(bounds)
    for value in (-1, normalized_action, 1):
        assert (
            low <= make_box_scale([low], [high], "float64").to_env(np.float32([value]))[0] <= high
        )


# Each Playground task takes seconds to trace, so test_jax_envs.py checks only one.
@pytest.mark.parametrize(
    "task",
    [task for task in tenuto.list_tasks() if task.extra != "playground"],
    ids=lambda task: task.name,
)
def test_each_listed_task_passes_the_check_with_its_listed_sizes(task):
    with closing(make_env_builder(task.name, tenuto.TaskSettings())()) as env:
        env.check()
        assert env.spaces.observation_size == task.observations
        assert (env.spaces.choices or env.spaces.action_size) == task.actions
        assert env.time_limit


def test_kwargs_and_the_time_limit_reach_ids_and_factories(train):
    assert train(SPY, settings={"task.kwargs": {"length": 7}}).evaluate(1).episodes[0].length == 7
    settings = tenuto.TaskSettings(kwargs='{"g": 1.5}', max_episode_steps=300)
    env = make_env_builder("Pendulum-v1", settings)()
    env.reset(0)
    assert env.raw.unwrapped.g == 1.5
    assert [env.step(np.zeros(1)).truncated for _ in range(300)].index(True) == 299


def test_a_time_limit_can_be_added_to_an_env_without_reset_options():
    class NoOptionsEnv(RecordingEnv):
        def reset(self, seed=None):
            return super().reset(seed=seed)

    env = make_env_builder(NoOptionsEnv, tenuto.TaskSettings(max_episode_steps=2))()
    for seed in range(2):
        env.reset(seed)
        assert [env.step(np.zeros(2)).truncated for _ in range(2)] == [False, True]
    assert env.time_limit == 2


def test_an_unregistered_namespace_gives_the_id_with_its_module(cli):
    exit_code, _, stderr = cli("train ALE/Pong-v5")
    assert (exit_code, len(stderr.splitlines())) == (2, 1)
    assert "ale_py:ALE/Pong-v5" in stderr


def test_a_factory_file_may_import_sibling_modules_and_use_dataclasses(monkeypatch):
    monkeypatch.setattr(sys, "path", list(sys.path))
    Path("my plant").mkdir()
    Path("my plant/plant_constants.py").write_text("NAME = 'Pendulum-v1'")
    Path("my plant/plant.py").write_text(
        "from __future__ import annotations\n"
        "import dataclasses, gymnasium, plant_constants\n"
        "@dataclasses.dataclass\n"
        "class Config:\n"
        "    name: str = plant_constants.NAME\n"
        "def make_env(): return gymnasium.make(Config().name)\n"
    )
    assert (
        make_env_builder("my plant/plant.py:make_env", tenuto.TaskSettings())().spaces.action_size
        == 1
    )


@pytest.mark.parametrize(
    ("module", "arguments", "extra"),
    [
        ("Box2D", ["LunarLanderContinuous-v3"], "box2d"),
        ("mujoco", ["Hopper-v5"], "mujoco"),
        ("dm_control", ["dmc:cartpole-balance"], "dmc"),
        ("pygame", ["Pendulum-v1", "--task.pixels"], "pixels"),
        ("tensorboardX", ["Pendulum-v1", "--log.tensorboard"], "tensorboard"),
    ],
)
def test_a_missing_extra_gives_its_install_command(module, arguments, extra):
    script = f"import sys; sys.modules['{module}'] = None; import tenuto.__main__"
    process = run_process(sys.executable, "-c", script, "train", *arguments)
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
    assert f'pip install ".[{extra}]"' in process.stderr
    assert not list(Path().iterdir())
