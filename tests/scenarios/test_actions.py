"""The actions that the env receives."""

import itertools
from pathlib import Path

import numpy as np
import pytest
from fake_envs import ConstantEnv, Factory, RecordingEnv, make_factory_for
from gymnasium.spaces import Box, Discrete
from support import DISCRETE_METHODS, METHODS, read_stored_steps

import tenuto
from tenuto.replay.buffer import DECIDED, FIRST

NON_REPEATING_METHODS = ("sac", "crossq", "drqv2", "dqn", "pink", "caps")


def get_hold_lengths(episode):
    return [len(list(run)) for _, run in itertools.groupby(a.tobytes() for a in episode)]


@pytest.mark.parametrize("method", METHODS)
def test_stored_actions_are_the_executed_ones_and_holds_are_exact(train, method):
    factory = make_factory_for(method)
    run = train(factory, method, 120)
    steps, space = read_stored_steps(run), factory.training.action_space
    for action in factory.training.actions + factory.evaluation.actions:
        assert (action.shape, action.dtype) == (space.shape, space.dtype)
        assert space.contains(action)

    received = np.array(factory.training.actions).reshape(120, -1)
    scaled = 3 + steps["action"] if run.record.spaces.choices else 4 + 2 * steps["action"]
    np.testing.assert_allclose(scaled, received, rtol=1e-6)
    held = ~steps["acted"][1:]
    assert held.any() == (method not in NON_REPEATING_METHODS)
    assert received[1:][held].tobytes() == received[:-1][held].tobytes()
    assert steps["acted"][steps["flags"] & FIRST > 0].all()


def test_a_saturated_policy_stays_in_bounds(train):
    class LinearRewardEnv(RecordingEnv):
        def reward(self):
            return float(self.episodes[-1][-1][0] - self.episodes[-1][-1][1])

    space = Box(np.float32([-0.1, 0.3]), np.float32([0.7, 1.1]))
    factory = Factory(LinearRewardEnv, action_space=space)
    train(factory, "sac", 600, {"learner.initial_temperature": 0, "learner.actor_lr": 0.1})
    assert all(map(space.contains, factory.training.actions + factory.evaluation.actions))
    assert factory.evaluation.actions[-1].tolist() == [space.high[0], space.low[1]]


def test_holds_end_with_the_episode(train):
    factory = Factory(length=10)
    run = train(factory, "n-rep", 100)
    episodes = factory.training.episodes + factory.evaluation.episodes[1:]  # [0] is the check
    assert [get_hold_lengths(episode) for episode in episodes] == [[4, 4, 2]] * 12
    starts = read_stored_steps(run)["flags"] & DECIDED > 0
    assert set(np.flatnonzero(starts) % 10) == {0, 4, 8}
    assert run.evaluations()[0]["apr"] == (10 - 1) / (3 - 1)


def test_budgets_and_curves_count_env_steps(train):
    factory = Factory(ConstantEnv)
    run = train(factory, "n-rep", 1000, {"eval.every": 250})
    assert factory.training.steps == 1000
    assert read_stored_steps(run)["reward"].sum() == 1000
    assert sorted({row["step"] for row in run.evaluations()}) == [250, 500, 750, 1000]
    assert run.directory.checkpoint.manifest().counters.updates == 1000 - 20


@pytest.mark.parametrize(("rate", "updates"), [(0.25, 50), (0.29, 58), (3, 600)])
def test_updates_per_step_may_be_a_fraction(train, rate, updates):
    run = train(Factory(), steps=220, settings={"loop.updates_per_step": rate})
    assert run.directory.checkpoint.manifest().counters.updates == updates


@pytest.mark.parametrize(("method", "redraw"), [("sac", 0.0), ("sdar", 0.25), ("n-rep", 1 / 16)])
def test_the_warmup_redraw_rate_is_independent_of_the_method(train, method, redraw):
    settings = {"loop.warmup_steps": 4000, "loop.warmup_redraw": redraw}
    steps = read_stored_steps(train(Factory(length=400), method, 3999, settings))
    assert steps["acted"][steps["flags"] & FIRST == 0].mean() == pytest.approx(redraw, rel=0.12)


@pytest.mark.parametrize("method", METHODS)
def test_discrete_actions_use_the_start_offset_or_the_method_is_rejected(train, method):
    factory = Factory(action_space=Discrete(3, start=-1))
    if method not in DISCRETE_METHODS:
        with pytest.raises(tenuto.UsageError, match=f"methods fit: {', '.join(DISCRETE_METHODS)}"):
            train(factory, method, out="refused")
        assert not Path("refused").exists()
        return
    run = train(factory, method, 120)
    controller = run.controller()
    actions = factory.training.actions + factory.evaluation.actions + [controller([0, 0])]
    assert {type(action) for action in actions} == {np.int64}
    assert set(actions) == {-1, 0, 1}
    np.testing.assert_array_equal(
        read_stored_steps(run)["action"][:, 0] - 1, factory.training.actions
    )


def test_discrete_actions_default_to_snap_and_any_change_counts_as_one(train):
    factory = Factory(action_space=Discrete(9))
    run = train(factory, None, settings={"loop.warmup_steps": 50})
    assert (run.record.method, run.record.settings.learner.kind) == ("snap", "dqn")
    changed = np.diff(factory.training.episodes) != 0
    assert run.directory.training.read()[-1]["afr"] == pytest.approx(changed.mean())


def test_a_controller_takes_over_a_discrete_action(train):
    controller = train(Factory(action_space=Discrete(3, start=-1)), "n-rep").controller()
    for action in (-1, 0, 1):
        controller.reset(last_action=action)
        assert [controller([0, 0]) for _ in range(3)] == [action] * 3
    for invalid_action in (2, 0.5):
        with pytest.raises(ValueError, match=r"not in range\(-1, 2\)"):
            controller.reset(last_action=invalid_action)
