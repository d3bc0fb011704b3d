"""Limits hold wherever actions are made, and the learner knows of them."""

import json

import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from exported import OnnxController
from fake_envs import ConstantEnv, Factory, ImageEnv, RecordingEnv, make_factory_for
from gymnasium.spaces import Box, Discrete, MultiBinary, MultiDiscrete
from hypothesis import given, settings
from hypothesis import strategies as st
from parts import Obedient
from support import (
    METHODS,
    CallAtStep,
    Killed,
    as_limits,
    assert_within_limits,
    get_learning_state,
    kill,
    load_policy,
    read_stored_steps,
)

import tenuto
from tenuto.replay.window import Actuators, AugmentedObservation

HARD_LIMITS = {"min_dwell": [3, 1], "deadband": [0, 0.05], "max_change": [0.3, np.inf]}
DWELL = {"min_dwell": 3}


@pytest.mark.parametrize("method", METHODS)
def test_hard_limits_hold_in_warm_up_training_evaluation_and_the_file(train, method):
    factory = make_factory_for(method, length=20)
    limits = DWELL if "action_space" in factory.options else HARD_LIMITS
    run = train(factory, method, 80, as_limits(limits) | {"limits.switch_cost": 0.01})
    changes = [assert_within_limits(each, **limits) for each in factory.training.episodes if each]
    assert np.sum(changes, 0).all()
    for episode in factory.evaluation.episodes[1:]:  # the first is the env's check
        assert_within_limits(episode, **limits)
    controller = OnnxController(run.export(episodes=2).path)
    observations = np.random.default_rng(0).normal(0, 20, (100, 2))
    assert_within_limits([controller(each) for each in observations], **limits)


def test_the_check_of_an_env_keeps_the_limits_too(train):
    train(factory := Factory(), steps=1, settings=as_limits(HARD_LIMITS))
    assert not assert_within_limits(factory.evaluation.episodes[0], **HARD_LIMITS).any()


def test_limits_count_env_steps_under_a_frame_skip(train):
    factory, limits = Factory(ImageEnv, length=30), {"min_dwell": 5, "max_change": 0.3}
    train(factory, "sdar", 60, as_limits(limits) | {"task.frame_skip": 2})
    assert all(assert_within_limits(e, **limits).all() for e in factory.training.episodes[:1])


LIMIT_CASES = {
    "offset": (
        Box(np.float32([1000, -0.003]), np.float32([1000.7, 0.011])),
        {"min_dwell": [1, 2], "deadband": [0.01, 0.001], "max_change": [0.1, 0.002]},
    ),
    "double": (Box(0.1, 0.7, (2,), np.float64), {"deadband": [0.1, 0], "max_change": [0.2, 0.01]}),
    "half": (Box(-3, 5, (2,), np.float16), {"min_dwell": [4, 1], "deadband": 1, "max_change": 2}),
    "positions": (
        MultiDiscrete([7, 2], start=[-2, 0]),
        {"min_dwell": [1, 3], "deadband": [1.5, 0], "max_change": [3.5, 1]},
    ),
}


@pytest.mark.parametrize("case", LIMIT_CASES)
def test_no_sequence_of_proposals_breaks_a_limit_in_the_library_or_the_file(train, case):
    space, limits = LIMIT_CASES[case]
    values = as_limits(limits) | {"learner.scale_observations": False}
    run = train(Factory(action_space=space), Obedient, 24, values)
    library, exported, changes = run.controller(), OnnxController(run.export(episodes=1).path), []
    bound = 7.0 if case == "positions" else 1.25
    # Steps of a limit's own size are where rounding would break it.
    sizes = [
        x * sign
        for part in library._policy.spec.actions.limits[1:3]
        for x in part
        for sign in (1, -1)
    ]
    increment = st.sampled_from(sizes) | st.floats(-bound, bound) | st.floats(-1e-6, 1e-6)

    @settings(max_examples=100)
    @given(
        st.lists(st.tuples(increment, increment, st.integers(0, 9)), min_size=8),
        st.integers(0, 2**31),
    )
    def check(increments, seed):
        space.seed(seed)
        initial = [space.sample().astype(np.float32).astype(space.dtype)] * (seed % 2)
        library.reset(None, *initial)
        exported.reset(*initial)
        library_actions, exported_actions, proposal = [*initial], [*initial], np.zeros(2)
        for *step, is_valid in increments:
            proposal = np.clip(proposal + step, -bound, bound)
            library_actions.append(library(proposal))
            exported_actions.append(exported(proposal if is_valid else [np.nan, 0]))
        for stream in (library_actions, exported_actions):
            assert all(np.asarray(action, space.dtype) in space for action in stream)
            changes.append(assert_within_limits(stream, **limits))

    check()
    assert np.sum(changes, 0).min() > 100


def test_a_proposal_within_the_limits_is_applied_immediately(train):
    limits = {"min_dwell": [3, 1], "deadband": [0, 0.5], "max_change": ["none", 1]}
    run = train(Factory(), Obedient, 5, as_limits(limits) | {"learner.scale_observations": False})
    controller = run.controller()
    proposals = [(2, 2), (3, 2.4), (4, 2.6), (5, 6), (6, 6), (6, 4.4), (6, 4)]
    actions = [controller((np.array(proposal) - 4) / 2) for proposal in proposals]
    expected = [(2, 2), (2, 2), (2, 2.6), (5, 3.6), (5, 4.6), (5, 4.6), (6, 4)]
    np.testing.assert_allclose(actions, expected, atol=1e-4)


def test_the_networks_see_the_remaining_dwell(train):
    learner = load_policy(train(Factory(), "sac", 5, {"limits.min_dwell": [4, 1]})).learner
    state = Actuators(jnp.array([0.5, -1]), jnp.array(False), jnp.array([3.0, 0]))
    features = learner.features(
        learner.encode_observation(AugmentedObservation(jnp.zeros(2), state))
    )
    assert features.critic.tolist() == features.actor.tolist() == [0, 0, 0.5, -1, 0.75, 0, 0]
    action, log_pi = learner.propose(features, jnp.ones(2))
    assert (action[0], log_pi[0]) == (0.5, 0)
    assert action[1] != -1


def test_an_actor_beyond_the_slew_limit_still_has_a_gradient(train):
    learner = load_policy(train(Factory(), "sac", 5, {"limits.max_change": 0.01})).learner
    state = Actuators(jnp.array([1.0, -1]), jnp.array(False), None)
    features = learner.features(
        learner.encode_observation(AugmentedObservation(jnp.zeros(2), state))
    )
    np.testing.assert_allclose(learner.propose(features, None)[0], [0.995, -0.995], atol=1e-5)
    assert (jax.grad(lambda e: learner.propose(features, e)[0].sum())(jnp.zeros(2)) > 0).all()


def test_a_switch_cost_leaves_the_reported_return_unchanged(train):
    run = train(Factory(ConstantEnv), "sac", 40, {"limits.switch_cost": 5})
    assert {row["return"] for row in run.evaluations() + run.directory.training.read()} == {10}
    assert (read_stored_steps(run)["reward"] == 1).all()


class AlternatingEnv(RecordingEnv):
    """Rewards the action that equals its observation, which flips on every step."""

    def __init__(self, action_space, length=20):
        super().__init__(length, action_space, Box(0, 1, (1,)))

    def observe(self):
        return np.float32([self.time % 2])

    def step(self, action):
        reward = np.equal(action, self.time % 2).sum()
        return (outcome := super().step(action))[0], reward, *outcome[2:]


LEARNING = {"learner.gamma": 0.5, "learner.n_step": 1, "learner.batch_size": 32}


@pytest.mark.parametrize(("cost", "rate"), [(0.1, 1), (2, 0)])
def test_dqn_switches_only_where_that_raises_the_return(train, cost, rate):
    run = train(
        lambda: AlternatingEnv(Discrete(2)), "dqn", 800, LEARNING | {"limits.switch_cost": cost}
    )
    assert run.evaluate(2).summary()["switch_rate"] == rate


def test_sdar_weighs_each_relays_own_cost(train):
    values = LEARNING | {"limits.switch_cost": [0.1, 3], "persistence.selection_entropy": 0.1}
    run = train(lambda: AlternatingEnv(MultiBinary(2)), "sdar", 2000, values)
    low_cost_rate, high_cost_rate = run.evaluate(5, deterministic=True).summary()[
        "switch_rate_per_dimension"
    ]
    assert low_cost_rate > 0.8
    assert high_cost_rate < 0.1


def test_sdar_spends_each_actuators_budget_and_no_more(train):
    values = LEARNING | {"limits.switch_rate": [0.2, "none"], "learner.temperature_lr": 0.01}
    run = train(lambda: AlternatingEnv(MultiBinary(2), 200), "sdar", 5000, values)
    limited, unlimited = assert_within_limits(read_stored_steps(run)["action"][2000:]) / 3000
    assert 0.1 < limited <= 0.2 < 0.6 < unlimited  # in training, by the Lagrange multiplier alone
    for deterministic in (False, True):
        summary = run.evaluate(3, deterministic=deterministic).summary()
        assert (summary["budget"], summary["budget_met"]) == ([0.2, 1], True)


def test_a_policy_that_switches_too_often_keeps_its_budget_in_the_long_run(train):
    values = {"limits.switch_rate": [0.1, "none"], "eval.episodes": 0}
    run = train(Factory(length=1000), "sdar", 24, values)  # p is near a half
    exported = OnnxController(run.export(episodes=1).path)
    controllers = run.controller(), run.controller(deterministic=True), exported
    observations = np.random.default_rng(0).normal(size=(1000, 2))
    for controller in controllers:
        limited, unlimited = assert_within_limits([controller(each) for each in observations])
        assert 80 < limited <= 100 < 300 < unlimited


def test_evaluation_and_the_report_say_when_a_budget_is_not_met(train, cli):
    code, text, _ = cli(
        "train Pendulum-v1 --preset tiny --steps 24 --limits.switch-rate 0.01 --out a"
    )
    assert code == 0
    assert "Switch budget: NOT met" in text
    assert "Switch budget 0.01: NOT met" in cli("eval a --episodes 1")[1]
    assert json.loads(cli("eval a --episodes 1 --json")[1])["budget_met"] is False
    assert json.loads(cli("report a --json")[1])["results"][0]["budget_met"] == 0
    assert "limits.switch_rate allows" in cli("export a --episodes 1")[2]


def test_the_best_policy_is_the_best_within_the_budget(train, monkeypatch):
    results = {10: (9, False), 20: (1, True), 30: (2, True), 40: (8, False)}
    for index, name in enumerate(("mean_return", "budget_met")):
        getter = property(lambda evaluation, index=index: results[evaluation.step][index])
        monkeypatch.setattr(tenuto.Evaluation, name, getter)
    run = train(Factory(), "sdar", 40, {"eval.every": 10, "limits.switch_rate": 0.5})
    assert run.evaluate(1, best=True).step == 30


def test_a_run_under_limits_resumes_exactly(train):
    values = as_limits(HARD_LIMITS | {"switch_rate": 0.2, "switch_cost": 0.1})
    values["loop.checkpoint_every"] = 35
    with pytest.raises(Killed):
        train(Factory(), "snap-sdar", settings=values, out="cut", monitors=[CallAtStep(45, kill)])
    resumed = tenuto.resume("cut", task=Factory(), progress=False)
    assert get_learning_state(resumed) == get_learning_state(
        train(Factory(), "snap-sdar", settings=values)
    )


@pytest.mark.parametrize(
    "given", ["--limits.max-change none 0.5", "--limits.max-change=inf,0.5", "--config limits.toml"]
)
def test_a_list_of_limits_may_be_spelled_in_several_ways(cli, tmp_path, given):
    (tmp_path / "limits.toml").write_text("[limits]\nmax-change = [inf, 0.5]\n")
    task = "LunarLanderContinuous-v3 --steps 1 --eval.episodes 0"
    assert cli(f"train {task} --out a {given}")[0] == 0
    assert tenuto.load("a").record.settings.limits == tenuto.LimitSettings(
        max_change=np.array([np.inf, 0.5])
    )


@pytest.mark.parametrize(
    ("space", "method", "limits", "message"),
    [
        (None, "sac", {"switch_rate": 0.1}, "cannot learn.*Use sdar.*min_dwell 10 10"),
        (Discrete(3), "snap", {"switch_rate": 0.3}, r"cannot learn.*\. Hold.*min_dwell 4,"),
        (None, "sdar", {"switch_rate": 0}, "switch_rate cannot be 0"),
        (None, "sdar", {"switch_rate": 10}, "less than or equal to 1"),
        (None, "sdar", {"switch_rate": [0.1] * 3}, "has 3 values, and the task has 2 actuators"),
        (None, "sac", {"min_dwell": 2.5}, "min_dwell cannot be 2.5"),
        (None, "sac", {"min_dwell": True}, "must be a number"),
        (None, "sac", {"switch_cost": -1}, "switch_cost cannot be -1"),
        (None, "sac", {"deadband": np.nan}, "deadband cannot be nan"),
        (None, "sac", {"deadband": [0, 4.5]}, "Actuator 1 could never move.*its range is 4"),
        (
            None,
            "sac",
            {"deadband": 1, "max_change": 0.5},
            "could never move: no change is over",
        ),
        (None, "sac", {"max_change": 1e-9}, "below its resolution"),
        (MultiBinary(2), "sdar", {"max_change": 0.5}, "below its resolution"),
        (Discrete(3), "dqn", {"deadband": 1}, "have no order"),
    ],
)
def test_impossible_limits_are_refused(train, tmp_path, space, method, limits, message):
    with pytest.raises(tenuto.UsageError, match=message):
        train(Factory(action_space=space), method, settings=as_limits(limits))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "space",
    [MultiBinary((2, 2)), MultiDiscrete([2, 5, 3], np.int16, start=[0, -2, 10])],
    ids=["on-off", "positions"],
)
def test_relays_get_only_their_own_positions_and_all_of_them(train, space):
    run = train(factory := Factory(action_space=space), None, 100)
    assert (run.record.method, run.record.settings.learner.kind) == ("sdar", "categorical")
    actions = factory.training.actions + factory.evaluation.actions
    assert all(action in space and action.dtype == space.dtype for action in actions)
    columns = np.reshape(actions, (len(actions), -1)).T
    assert [len(set(column)) for column in columns] == [*run.record.spaces.positions]
    with pytest.raises(ValueError, match="is not in range"):
        run.controller().reset(last_action=np.full(space.shape, 7))
    with pytest.raises(tenuto.UsageError, match="These methods fit: sdar, snap-sdar, n-rep"):
        train(factory, "sac")


class MatchingEnv(gym.Env):
    """Rewards each actuator whose position equals its observation."""

    action_space, observation_space = MultiDiscrete([3, 2]), Box(0, 2, (2,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.target = self.np_random.integers([3, 2])
        return np.float32(self.target), {}

    def step(self, action):
        return np.float32(self.target), (action == self.target).sum(), True, False, {}


@pytest.mark.parametrize("method", ["sdar", "n-rep"])
def test_each_categorical_head_learns_its_position(train, method):
    assert train(MatchingEnv, method, 1200, LEARNING).evaluate(30).mean_return == 2
