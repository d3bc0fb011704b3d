"""An exported controller acts as the library's does, with no JAX."""

import itertools
import json
import os
import sys
import warnings
from pathlib import Path

import jax
import numpy as np
import pytest
from exported import OnnxController
from fake_envs import Factory, ImageEnv, SampledEnv, make_factory_for
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete
from support import METHODS, ROOT, SPY, TENUTO, as_limits, assert_within_limits, run_process

import tenuto
from tenuto.api.onnx import warn_if_best_is_better
from tenuto.deploy import inputs
from tenuto.deploy.step import Step
from tenuto.errors import RunWarning
from tenuto.parts import Decision, Rule
from tenuto.tasks.spaces import Image, Member
from tenuto.training.evaluation import Evaluation


def collect_episodes(run, factory):
    """Return the observations and actions of two episodes of the deterministic controller."""
    env, controller = factory(), run.controller(deterministic=True)
    observations, actions = [[], []], [[], []]
    for seed in range(2):
        (observation, _), done = env.reset(seed=seed), False
        controller.reset()
        while not done:
            observations[seed].append(observation)
            actions[seed].append(controller(observations[seed][-1]))
            observation, _, _, done, _ = env.step(actions[seed][-1])
    return observations, actions


def replay_episodes(path, observations):
    return [[*map(OnnxController(path), episode)] for episode in observations]


@pytest.mark.parametrize("method", METHODS)
def test_numpy_and_onnx_runtime_alone_give_the_librarys_actions(train, method):
    factory = make_factory_for(method)
    run = train(factory, method)
    result = run.export(episodes=3)
    observations, actions = collect_episodes(run, factory)
    np.save("observations.npy", observations)

    process = run_process(
        sys.executable, ROOT / "tests/exported.py", result.path, "observations.npy"
    )
    assert process.returncode == 0, process.stderr
    np.testing.assert_allclose(json.loads(process.stdout), actions, rtol=0, atol=1e-5)
    assert result.evaluation.returns == run.evaluate(3, deterministic=True).returns
    assert (result.steps, result.ties) == (30, 0)


@pytest.mark.parametrize(
    ("method", "settings"),
    [
        ("drqv2", {"encoder.contrast": 0, "encoder.moments": False}),
        ("sdar", {"task.frame_skip": 3, "limits.min_dwell": 4, "limits.max_change": 0.01}),
        ("dqn", {"task.frame_stack": 1}),
        ("snap", {"task.pixels": True, "task.image_size": 12}),
    ],
)
def test_images_are_resized_stacked_and_skipped_inside_the_file(train, method, settings):
    factory = make_factory_for(method, ImageEnv)
    run = train(factory, method, 30, settings)
    observations, actions = collect_episodes(run, factory)
    result = run.export(episodes=1)
    np.testing.assert_allclose(
        replay_episodes(result.path, observations), actions, rtol=0, atol=1e-5
    )
    assert result.ties == 0


@pytest.mark.parametrize("size", [(500, 500), (400, 600), (96, 48), (30, 77)])
def test_the_files_resizing_is_bit_identical_to_the_librarys(size):
    member = Member(path=(), shape=(48, 48, 3), image=Image(layout="hwc", rendered=True))
    image = np.random.default_rng(0).integers(256, size=(*size, 3), dtype=np.uint8)
    resized = jax.jit(lambda x: inputs._resize_image(x[..., :3], member.shape))(image)
    np.testing.assert_array_equal(resized, member.read(image))


@pytest.mark.parametrize(
    ("observation_space", "action_space", "corrupt_observation"),
    [
        (
            Dict(
                b=Discrete(3, start=1), a=Dict(c=Box(-1, 1, (2, 2), np.float64)), d=MultiBinary(2)
            ),
            Box(0.1, 0.7, (2, 1), np.float64),
            lambda observation: observation | {"b": 0},
        ),
        (
            Box(0, 1, (3, 16, 16)),
            MultiDiscrete([2, 4], start=[0, -1]),
            lambda observation: observation * np.nan,
        ),
    ],
)
def test_other_spaces_keep_their_shapes_and_faults(
    train, observation_space, action_space, corrupt_observation
):
    factory = Factory(SampledEnv, observation_space=observation_space, action_space=action_space)
    run = train(factory, "sdar", 24)
    observations, actions = collect_episodes(run, factory)
    controller = OnnxController(path := run.export(episodes=1).path)
    np.testing.assert_allclose(replay_episodes(path, observations), actions, rtol=0, atol=1e-5)

    first = controller(observations[0][0])
    assert first in action_space
    assert not controller.fault
    assert (controller(corrupt_observation(observations[0][1])) == first).all()
    assert controller.fault


@pytest.fixture
def run_with_limits(train):
    limits = {"min_dwell": [3, 1], "max_change": 0.02}
    return train(Factory(), "sdar", settings=as_limits(limits)), limits


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf])
def test_a_fault_holds_the_action_and_leaves_the_state(run_with_limits, value):
    controller = OnnxController(run_with_limits[0].export(episodes=1).path)
    action = controller([0, 1])
    state = controller.memory["state"].copy()
    assert (controller([1, value]) == action).all()
    assert controller.fault
    assert (controller.memory["state"] == state).all()
    controller([1, 1])
    assert not controller.fault

    controller.reset()
    assert controller([value, 0]).tolist() == [2, 2]  # with no last action, the nearest to zero


@pytest.mark.parametrize(
    ("space", "invalid_actions"),
    [
        (Box(2.0, 6.0, (2,)), [np.nan, np.inf, -np.inf]),
        (MultiDiscrete([11, 3], start=[0, 1]), [np.nan, np.inf, -np.inf, 70, -1, 2.5]),
    ],
)
def test_an_invalid_state_gives_a_fault_a_valid_action_and_recovery(train, space, invalid_actions):
    run = train(Factory(action_space=space), "sdar", 24, {"limits.min_dwell": 2})
    controller = OnnxController(run.export(episodes=1).path)
    state_size = len(controller.memory["state"])
    corruptions = [(1, value) for value in invalid_actions]  # index 1 is the first actuator's
    corruptions += itertools.product(range(state_size), [np.nan, np.inf, -np.inf])
    for (index, value), is_running in itertools.product(corruptions, [False, True]):
        controller.reset(last_action=[3, 3])
        if is_running:
            controller([0, 0])
        controller.memory["state"][index] = value
        for expected_fault in (True, False, False):
            action = controller([1, 0])
            assert controller.fault == expected_fault, (index, value)
            assert action in space
            assert np.isfinite(controller.memory["state"]).all()


def test_the_file_takes_over_from_a_plant_as_the_library_does(run_with_limits):
    (run, limits), current_action = run_with_limits, np.float32([2.3, 5.9])
    exported, library = (
        OnnxController(run.export(episodes=1).path),
        run.controller(deterministic=True),
    )
    exported.reset(current_action)
    library.reset(last_action=current_action)
    actions = np.array([[exported([t, 0]), library([t, 0])] for t in range(12)])
    np.testing.assert_allclose(actions[:, 0], actions[:, 1], rtol=0, atol=1e-5)
    for stream in actions.swapaxes(0, 1):
        assert assert_within_limits([current_action, *stream], **limits).all()


def test_a_stochastic_file_draws_the_librarys_switches(train):
    run = train(Factory(), "sdar")
    result = run.export(stochastic=True, episodes=5)
    assert result.ties == 0
    assert result.evaluation.returns == run.evaluate(5).returns

    def sample_actions(key):
        controller = OnnxController(result.path)
        controller.memory["key"][:] = key
        return np.array([controller([t, 0]) for t in range(20)]).tolist()

    assert sample_actions(1) == sample_actions(1) != sample_actions(2)


def test_a_file_that_differs_from_the_library_is_not_written(train, monkeypatch):
    run, original_call = train(Factory(), "sac"), Step.__call__
    monkeypatch.setattr(
        Step,
        "__call__",
        lambda self, observation, state: original_call(self, observation + 1, state),
    )
    with pytest.raises(tenuto.RunError, match="differed from the library on 20 of 20 steps"):
        run.export("wrong.onnx", episodes=2)
    assert not list(run.path.parent.glob("wrong*"))


class CallbackRule(Rule):
    def decide(self, learner, features, hold, key, mode):
        result_shape = jax.ShapeDtypeStruct((2,), np.float32)
        return Decision(True, jax.pure_callback(np.tanh, result_shape, features.actor))


def test_a_rule_that_cannot_be_converted_is_named(train):
    with pytest.raises(
        tenuto.UsageError, match=r"(?s)CallbackRule could not be converted.*pure_callback"
    ):
        train(Factory(), CallbackRule, 24).export()


def test_the_command_describes_the_file_and_replaces_only_its_own(train, cli, tmp_path):
    run = train(SPY, "sdar", settings={"limits.min_dwell": 2})
    code, _, error = cli(f"export {run.path}")
    assert code == 2
    assert f"tenuto export {run.path} --task {SPY}" in error

    command = f"export {run.path} --task {SPY} --episodes 2 --out"
    code, text, _ = cli(f"{command} new/plant.onnx")
    metadata = OnnxController("new/plant.onnx").about
    assert code == 0
    assert "in the deterministic mode" in text
    assert f"Return {metadata['measured']['return']:.1f}" in text
    assert [port["name"] for port in metadata["inputs"]] == ["observation", "state"]
    assert (metadata["limits"]["min_dwell"], metadata["action_space"]["low"]) == ([2], [2, 2])
    assert str(ROOT).encode() not in (tmp_path / "new/plant.onnx").read_bytes()
    assert json.loads(cli(f"{command} new/plant.onnx --json --best")[1])["ties"] == 0

    (tmp_path / "user.onnx").write_text("mine")
    assert "Tenuto did not make it" in cli(f"{command} user.onnx")[2]
    assert "ends in .onnx" in cli(f"{command} {run.path}/run.json")[2]
    assert (tmp_path / "user.onnx").read_text() == "mine"


def test_a_missing_extra_gives_the_install_command(train, cli, monkeypatch):
    run = train("Pendulum-v1", steps=5, settings={"eval.episodes": 0})
    monkeypatch.setitem(sys.modules, "jax2onnx", None)
    code, _, error = cli(f"export {run.path}")
    assert code == 2
    assert 'pip install ".[export]"' in error


def test_the_file_keeps_no_critic(train):
    run = train(Factory(), "sac", 24, {"learner.hidden_sizes": (128, 128)})
    assert 4 * 128**2 < run.export(episodes=1).path.stat().st_size < 2 * 4 * 128**2


@pytest.fixture
def earlier_export():
    """A file that export may replace. The test fails if it does."""
    path, content = Path("plant.onnx").absolute(), b"\x08\x0a\x12\x06tenuto earlier export"
    path.write_bytes(content)
    yield path
    assert path.read_bytes() == content


@pytest.mark.parametrize("steps", [5, 21])  # the first update of the tiny preset is at step 22
def test_a_run_without_an_update_is_not_exported(train, earlier_export, steps):
    with pytest.raises(tenuto.UsageError, match=f"step {steps} has had no update.*resume"):
        train(Factory(), steps=steps).export(earlier_export)


def train_with_best_at(train, monkeypatch, best_step):
    """Train for 30 steps, with evaluation returns of about 100 at `best_step` and else 0."""

    def make_evaluation(step, episodes, budget):
        offset = 100 * (step == best_step)
        episodes = (each._replace(episode_return=offset + i) for i, each in enumerate(episodes))
        return Evaluation(step, tuple(episodes), budget)

    monkeypatch.setattr("tenuto.training.run.Evaluation", make_evaluation)
    return train(Factory(), steps=30, settings={"eval.every": best_step, "eval.episodes": 5})


def test_a_best_policy_from_before_the_first_update_is_not_exported(
    train, monkeypatch, earlier_export
):
    with pytest.raises(tenuto.UsageError, match=r"step 21 has had no update.*without --best"):
        train_with_best_at(train, monkeypatch, 21).export(earlier_export, best=True)


def test_exporting_the_last_policy_warns_of_a_better_one(train, monkeypatch):
    run = train_with_best_at(train, monkeypatch, 22)
    with pytest.warns(RunWarning, match="102 at step 22, against 2 at step 30.*--best"):
        assert run.export(episodes=1).path.exists()
    with warnings.catch_warnings(action="error", category=RunWarning):
        assert run.export(episodes=1, best=True).evaluation.step == 22


@pytest.mark.parametrize(
    ("differences", "evaluation_count", "expected"),
    [
        ([1, 2, 3, 4, 5], 2, True),  # p = 0.0066
        ([1, 2, 3, 4, 5], 20, False),  # the maximum of many evaluations needs a smaller p
        ([9, -6, 5, -4, 1], 2, False),
        ([3] * 5, 2, True),
        ([3] * 2, 2, False),
        ([0] * 5, 2, False),
        ([100], 2, False),
    ],
)
def test_the_best_policy_must_be_significantly_better(differences, evaluation_count, expected):
    rows = [
        {"step": step, "episode": index, "return": 1000 * index + difference * (step == 0)}
        for step in range(evaluation_count)
        for index, difference in enumerate(differences)
    ]
    with warnings.catch_warnings(record=True, action="always", category=RunWarning) as caught:
        warn_if_best_is_better(rows, best_step=0)
    assert bool(caught) == expected


def test_a_policy_over_its_switch_budget_is_not_exported(train, earlier_export):
    run = train(Factory(), "sdar", 24, {"limits.switch_rate": ["none", 0.01]})
    with pytest.raises(tenuto.UsageError, match=r"allows \(dimension 1: [\d.]+ > 0.01\)"):
        run.export(earlier_export, episodes=2)


def test_an_incompatible_flax_is_reported_instead_of_the_method(train, monkeypatch):
    run = train(Factory(), steps=24)
    monkeypatch.setattr("tenuto.deploy.convert.jax2onnx.to_onnx", lambda *_, **__: 1 / 0)
    monkeypatch.setitem(sys.modules, "flax.nnx", None)
    with pytest.raises(tenuto.UsageError, match=r"installed jax .*flax\.nnx.*pip install") as info:
        run.export()
    assert "decide" not in str(info.value)


def test_export_on_an_accelerator_uses_full_float32_precision(train, monkeypatch):
    precisions = []

    class PrecisionRecorder(Rule):
        def decide(self, *args):
            precisions.append(jax.config.jax_default_matmul_precision)
            return super().decide(*args)

    run = train(Factory(ImageEnv), PrecisionRecorder, 30)
    precisions.clear()
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")
    assert run.export(episodes=1).ties == 0
    assert len(precisions) >= 2  # traced for the conversion and for the check
    assert set(precisions) == {"highest"}


def test_telemetry_is_disabled_before_onnx_runtime_is_imported(train):
    Path("stubs").mkdir()
    Path("stubs/onnxruntime.py").write_text(
        "import os\nos.write(1, os.environ['ORT_DISABLE_TELEMETRY'].encode())\nos._exit(0)"
    )
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(["stubs", str(ROOT / "src")])}
    del environment["ORT_DISABLE_TELEMETRY"]
    export = *TENUTO, "export", train("Pendulum-v1", steps=24).path
    drive = sys.executable, ROOT / "examples/tanks/drive.py"
    for command in (export, drive):
        assert run_process(*command, env=environment).stdout == "1"
    assert run_process(*drive, env=environment | {"ORT_DISABLE_TELEMETRY": "0"}).stdout == "0"
