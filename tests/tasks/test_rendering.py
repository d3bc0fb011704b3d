"""dm_control, and rendering real envs."""

import os
import signal
import sys
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support import TENUTO, get_learning_state, read_replay_rows, run_process

import tenuto
from tenuto.replay.buffer import TERMINAL
from tenuto.tasks import gl
from tenuto.tasks.catalog import DMC_TASKS
from tenuto.tasks.names import get_task_name
from tenuto.tasks.source import make_env_builder

BALANCE = "dmc:cartpole-balance"


def open_env(task, **settings):
    return closing(make_env_builder(task, tenuto.TaskSettings(**settings))())


@pytest.fixture
def suite():
    gl.select_backend()
    from dm_control import suite

    return suite


def test_the_catalog_lists_all_suite_tasks(suite):
    assert {f"dmc:{d}-{t}" for d, t in suite.ALL_TASKS if d != "lqr"} == DMC_TASKS.keys()


@pytest.mark.parametrize("name", ["dmc:cup-catch", "dmc:cup_catch", "dmc:ball-in-cup-catch"])
def test_task_aliases_are_normalized(name):
    assert get_task_name(name) == "dmc:ball_in_cup-catch"


@pytest.mark.parametrize("name", ["dmc:cartpole-swing", "cartpole-swingup"])
def test_a_typo_suggests_the_closest_task(train, name):
    with pytest.raises(tenuto.UsageError, match="Did you mean 'dmc:cartpole-swingup'"):
        train(name)


@pytest.mark.usefixtures("opengl")
@pytest.mark.parametrize(
    ("domain", "task", "camera"), [("cartpole", "swingup", 0), ("quadruped", "run", 2)]
)
def test_images_and_rewards_match_the_suite(suite, domain, task, camera):
    reference_env = suite.load(domain, task, task_kwargs={"random": 7})
    reference_env.reset()
    with open_env(f"dmc:{domain}-{task}", pixels=True) as env:
        env.reset(7)
        for normalized_action, action in (
            (1, reference_env.action_spec().maximum),
            (-1, reference_env.action_spec().minimum),
        ):
            result = env.step(np.full(len(action), normalized_action))
            assert result.reward == pytest.approx(reference_env.step(action).reward)
            expected_image = reference_env.physics.render(84, 84, camera)
            np.testing.assert_array_equal(result.observation, expected_image)
    reference_env.physics.free()


@pytest.mark.usefixtures("opengl")
@pytest.mark.parametrize(
    ("settings", "follows_robot"),
    [({}, True), ({"camera": -1}, False), ({"kwargs": {"camera_id": -1}}, False)],
)
def test_the_default_camera_follows_the_robot(settings, follows_robot):
    with open_env("Hopper-v5", pixels=True, render_quality="plain", **settings) as env:
        env.reset(0)
        hopper = env.raw.unwrapped
        hopper.set_state(hopper.init_qpos + np.eye(6)[0] * 15, hopper.init_qvel)
        image = env.render().astype(int)
    is_robot = image[..., 0] > image[..., 2] + 20  # the floor and the sky are not red
    assert (is_robot.sum() > 20) == follows_robot


def test_simulators_write_no_log_file_and_do_not_handle_sigterm():
    script = """
import signal, gymnasium, tenuto
from tenuto.tasks.source import make_env_builder
env = make_env_builder(lambda: gymnasium.make("HalfCheetah-v5"), tenuto.TaskSettings())()
env.reset(0)
env.raw.unwrapped.data.qvel[:] = 1e30
env.raw.step(env.raw.action_space.sample())
make_env_builder("CartPole-v1", tenuto.TaskSettings(pixels=True))().check()
import pygame
pygame.init()
signal.raise_signal(signal.SIGTERM)
"""
    env = {name: value for name, value in os.environ.items() if not name.startswith("SDL_")}
    process = run_process(sys.executable, "-c", script, env=env)
    assert process.returncode == -signal.SIGTERM
    [warning] = process.stderr.splitlines()
    assert "The simulation is unstable" in warning
    assert not list(Path().iterdir())


@pytest.mark.parametrize(
    ("limit", "kwargs", "length"),
    [
        (None, {}, 1000),
        (1200, {}, 1200),
        (None, {"time_limit": 12}, 1200),
        (1200, {"time_limit": 0.255}, 26),
    ],
)
def test_the_time_limit_is_a_truncation(limit, kwargs, length):
    with open_env(BALANCE, max_episode_steps=limit, kwargs=kwargs) as env:
        assert env.time_limit == length
        env.reset(0)
        flags = [env.step(np.zeros(1))[2:] for _ in range(length)]
    assert flags == [(False, False)] * (length - 1) + [(False, True)]


def test_a_last_step_with_discount_0_is_a_termination(train, suite, monkeypatch):
    def get_termination(task, physics):
        return 0.0 if physics.time() > 0.075 else None

    monkeypatch.setattr(suite.cartpole.Balance, "get_termination", get_termination)
    flags = read_replay_rows(train(BALANCE, steps=30))["flags"]
    assert np.flatnonzero(flags & TERMINAL).tolist() == [8, 17, 26]


@pytest.mark.usefixtures("opengl")
@pytest.mark.filterwarnings("error::tenuto.RunWarning")
@pytest.mark.parametrize("task", ["dmc:reacher-easy", "Reacher-v5", "Pendulum-v1"])
def test_a_pixel_run_is_reproducible_across_resume_evaluation_and_processes(train, task):
    settings = {"task.pixels": True, "task.max_episode_steps": 25}
    run = train(task, "snap", 70, settings | {"eval.every": 30})
    images = read_replay_rows(run)["observation"]
    assert images.shape[1:] == (16, 16, 3)
    assert len(np.unique(images, axis=0)) > 10

    flags = (
        "--task.pixels --task.max-episode-steps 25 --method snap --preset tiny --eval.episodes 0"
    )
    env = {name: value for name, value in os.environ.items() if name != gl.BACKEND_VARIABLE}
    process = run_process(
        *TENUTO, "train", task, *flags.split(), "--steps=40", "--out=r", "--quiet", env=env
    )
    assert (process.returncode, process.stderr) == (0, "")
    assert get_learning_state(tenuto.resume("r", 70, progress=False)) == get_learning_state(run)


@pytest.mark.usefixtures("opengl")
def test_a_controller_accepts_rendered_images(train):
    run = train(BALANCE, "drqv2", 30, {"task.pixels": True, "task.max_episode_steps": 5})
    with closing(tenuto.load(run.path).make_env()) as env:
        env.reset(seed=0)
        assert env.render().shape == (16, 16, 3)
        assert env.action_space.contains(run.controller()(env.render()))
    with pytest.raises(tenuto.UsageError, match="model has 2 cameras"):
        train(BALANCE, settings={"task.pixels": True, "task.camera": 2})


@pytest.mark.parametrize("task", [BALANCE, "Hopper-v5"])
def test_a_backend_error_names_the_packages_to_install(task):
    process = run_process(
        *TENUTO, "train", task, "--task.pixels", env=os.environ | {gl.BACKEND_VARIABLE: "egll"}
    )
    assert (process.returncode, len(process.stderr.splitlines())) == (2, 1)
    for word in ("MUJOCO_GL=egll", "egl or osmesa", "libegl1", "libosmesa6"):
        assert word in process.stderr


def test_state_runs_need_no_opengl():
    script = """
import sys, tenuto
from tenuto.tasks.source import make_env_builder
for task in sys.argv[1:]:
    make_env_builder(task, tenuto.TaskSettings())().check()
"""
    tasks = "Hopper-v5", "dmc:cheetah-run", "dmc:quadruped-escape"
    process = run_process(
        sys.executable, "-c", script, *tasks, env=os.environ | {gl.BACKEND_VARIABLE: "egll"}
    )
    assert (process.returncode, process.stderr) == (0, "")


@pytest.mark.skipif(sys.platform != "linux", reason="other systems have one backend")
@pytest.mark.parametrize(
    ("working", "chosen"), [("egl osmesa", "egl"), ("osmesa", "osmesa"), ("", "off")]
)
def test_the_first_backend_that_works_is_chosen(monkeypatch, working, chosen):
    monkeypatch.setenv(gl.BACKEND_VARIABLE, "")
    monkeypatch.setattr(
        gl, "_probe_backend", lambda name: None if name in working else f"{name}: no"
    )
    error_message = gl.select_backend.__wrapped__()
    assert os.environ[gl.BACKEND_VARIABLE] == chosen
    assert (
        error_message is None
        if working
        else "no backend works here (egl: no; osmesa: no" in error_message
    )
