"""Supported and rejected observation and action spaces."""

import numpy as np
import pytest
from exported import OnnxController
from fake_envs import Factory, SampledEnv
from gymnasium.spaces import (
    Box,
    Dict,
    Discrete,
    MultiBinary,
    MultiDiscrete,
    OneOf,
    Sequence,
    Text,
    Tuple,
)

import tenuto


@pytest.mark.parametrize("method", ["sac", "sdar"])
def test_a_dimension_with_equal_bounds_gets_its_constant(train, method):
    factory = Factory(action_space=Box(np.float32([2, 0.3]), np.float32([6, 0.3])))
    run = train(factory, method)
    assert {action[1] for action in factory.training.actions} == {np.float32(0.3)}
    row = run.directory.training.read()[-1]
    assert np.isfinite([row["critic_loss"], row["actor_loss"], row["afr"]]).all()


@pytest.mark.parametrize("high", [np.inf, np.finfo(np.float32).max])
def test_unbounded_actions_are_refused(train, high):
    factory = Factory(action_space=Box(np.float32([0, 0]), np.float32([1, high])))
    with pytest.raises(tenuto.UsageError, match=r"infinite bounds in dimensions \[1\].*finite low"):
        train(factory)


@pytest.mark.parametrize("shape", [(), (1,), (2, 3)])
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_actions_have_the_declared_shape_and_dtype(train, shape, dtype):
    space = Box(2.0, 6.0, shape, dtype)
    factory = Factory(SampledEnv, action_space=space, observation_space=space)
    controller = train(factory, "sdar").controller()
    for action in [*factory.training.actions, controller(space.sample())]:
        assert isinstance(action, np.ndarray)
        assert (action.shape, action.dtype) == (shape, dtype)
        assert space.contains(action)


def test_dict_observations_train_save_and_load(train):
    inner = Dict(mode=Discrete(3, start=-1), flags=MultiBinary(2))
    space = Dict(position=Box(-1, 1, (3,)), level=Box(0, 9, ()), inner=inner)
    run = train(Factory(SampledEnv, observation_space=space), "snap-sdar")
    observation = {"position": [0.1, 0.2, 0.3], "level": 7, "inner": {"mode": 1, "flags": [1, 0]}}
    loaded = tenuto.load(run.path)
    flat = loaded.record.spaces.read(observation)
    np.testing.assert_array_equal(flat, np.float32([1, 0, 0, 0, 1, 7, 0.1, 0.2, 0.3]))
    shuffled = dict(reversed(observation.items()))
    np.testing.assert_array_equal(loaded.controller()(shuffled), run.controller()(observation))
    with pytest.raises(ValueError, match=r"observation\['inner'\]\['flags'\] is missing"):
        loaded.controller()({"position": [0, 0, 0], "level": 1})


def test_nested_fixed_size_spaces_train_and_export(train):
    grid = MultiDiscrete([[2], [3]], start=[[0], [-1]])
    choice = OneOf([Box(-1, 1, (2,)), OneOf([Discrete(2, start=5), Text(2, charset="ba")])])
    space = Tuple([Box(-1, 1, (1,)), Dict(grid=grid, choice=choice)])
    run = tenuto.load(train(factory := Factory(SampledEnv, observation_space=space)).path)
    observation = ([0.5], {"grid": [[1], [-1]], "choice": (1, (1, "b"))})
    encoded_choice = [0, 1, 0, 0, 0, 1, 0, 0, 0, 1, 0, 0, 0, 1]
    assert run.record.spaces.read(observation).tolist() == [0.5, *encoded_choice, 0, 1, 1, 0, 0]

    result = run.export(episodes=3, task=factory)
    assert (result.steps, result.ties) == (30, 0)
    exported = OnnxController(result.path)
    inputs = {
        "observation.0": [0.5],
        "observation.1.choice.0": 1,
        "observation.1.choice.option0": [np.nan, 9],
        "observation.1.choice.option1.0": 1,
        "observation.1.choice.option1.option0": 0,
        "observation.1.choice.option1.option1": [ord("b"), -1],
        "observation.1.grid": [[1], [-1]],
    }

    def run_model(overrides):
        feed = {name: np.array(value, np.float32) for name, value in (inputs | overrides).items()}
        return exported.session.run(["action", "fault"], feed | exported.memory)

    action, fault = run_model({})
    assert not fault
    np.testing.assert_allclose(action, run.controller(deterministic=True)(observation), atol=1e-5)
    for name, value, overrides, message in [
        ("grid", [[1], [2]], {"grid": [[1], [2]]}, r"not in range\(0, 2\), range\(-1, 2\)"),
        ("choice", (2, 0), {"choice.0": 2}, r"\['choice'\]\[0\] is 2, not in range\(0, 2\)"),
        ("choice", (1, (1, "c")), {"choice.option1.option1": [99, -1]}, "not in the charset 'ab'"),
        ("choice", (1, (1, "aba")), {"choice.0": 0}, "not a str of length <= 2"),
    ]:
        with pytest.raises(ValueError, match=message):
            run.controller()(([0.5], observation[1] | {name: value}))
        assert run_model({f"observation.1.{key}": array for key, array in overrides.items()})[1]


@pytest.mark.parametrize(
    ("spaces", "message"),
    [
        (
            {"observation_space": Dict(x=Box(0, 1), note=Sequence(Discrete(2)))},
            r"observation\['note'\] is a Sequence",
        ),
        ({"action_space": Text(3)}, "need a Box of floats, a Discrete"),
        ({"action_space": MultiBinary(129)}, "258 positions in all"),
        ({"action_space": Discrete(5000)}, "up to 4,096"),
        ({"action_space": Box(0, 5, (2,), np.int64)}, "need a Box of floats, a Discrete"),
    ],
)
def test_unsupported_spaces_are_refused(train, spaces, message):
    with pytest.raises(tenuto.UsageError, match=message):
        train(Factory(SampledEnv, **spaces))
