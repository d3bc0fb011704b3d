"""TempoRL, and UTE, which extends it."""

import equinox as eqx
import gymnasium as gym
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import Factory
from parts import (
    KEY,
    OBSERVATION_SIZE,
    assert_close,
    build_modules,
    compute_gradients,
    make_features,
    make_window,
    sample_decisions,
    with_constant_output,
    with_values,
)
from support import load_policy

from tenuto.learners.dqn import DQN
from tenuto.persistence.hold import Hold, Mode
from tenuto.persistence.temporl import TempoRL
from tenuto.persistence.ute import ARMS, UTE, WINDOW_SIZE, Bandit
from tenuto.replay.window import SubHold


def build_with_skip_values(rule_class, values, **options):
    options |= {"persistence__longest_hold": np.shape(values)[-1], "learner__huber": False}
    learner, rule = build_modules(rule_class, 1, DQN, choices=2, learner__gamma=0.5, **options)
    rule = eqx.tree_at(lambda r: r.skip, rule, with_constant_output(rule.skip, values))
    return with_values(learner, [8, 0]), rule


def make_sub_hold_window(rows, terminated):
    """Two steps, with the rewards 1 and 2."""
    window, twos = make_window(1, rows), jnp.full(rows, 2)
    rewards = jnp.tile(jnp.array([1.0, 2, 4]), (rows, 1))
    hold = SubHold(rewards, twos, window.end_observation, jnp.full(rows, terminated), twos)
    return window._replace(action=jnp.zeros((rows, 1)), sub_hold=hold)


@pytest.mark.parametrize(("terminated", "expected"), [(False, [0, -2 * 4, 0]), (True, [0, -2, -2])])
def test_a_sub_hold_bootstraps_from_the_learner_with_its_own_length(terminated, expected):
    # The target is 1 + 2/2 + 8/4, or 2 for this and every longer hold.
    learner, rule = build_with_skip_values(TempoRL, [50, 0, 0])
    (_, rule_gradients), _ = compute_gradients(learner, rule, make_sub_hold_window(4, terminated))
    assert_close(rule_gradients.skip.layers[-1].bias, np.array(expected))


@pytest.mark.parametrize(
    ("values", "tie", "steps"), [([1, 3, 2], 0, 2), ([3, 1, 3], 0, 3), ([-9, -9.5, -11], 0.1, 2)]
)
def test_evaluation_is_greedy_and_ties_go_to_the_longest(values, tie, steps):
    learner, rule = build_with_skip_values(TempoRL, values, persistence__tie=tie)
    assert set(sample_decisions(learner, rule, Mode.EVALUATE, count=50).steps) == {steps}


def test_collecting_tries_every_duration():
    learner, rule = build_with_skip_values(TempoRL, [1, 3, 2], persistence__duration_epsilon=0.3)
    steps = sample_decisions(learner, rule, Mode.COLLECT).steps
    assert np.bincount(steps) / len(steps) == pytest.approx([0, 0.1, 0.8, 0.1], abs=0.03)


class Corridor(gym.Env):
    """Four steps to the right give 1. A step to the left starts over."""

    observation_space, action_space = gym.spaces.Discrete(5), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        self.cell = 0
        return 0, {}

    def step(self, action):
        self.cell = (self.cell + 1) * int(action)
        return self.cell, float(self.cell == 4), self.cell == 4, False, {}


def test_values_converge_to_the_known_ones(train):
    settings = {"learner.gamma": 0.8, "learner.n_step": 1, "learner.value_gain": 1}
    settings |= {"learner.adam_epsilon": 0.1, "task.max_episode_steps": 50}
    run = train(Corridor, "temporl", 4000, settings | {"persistence.tie": 0.1})
    learner, rule = load_policy(run)
    start = learner.features(learner.encode(jnp.eye(5)[0]))
    for action, expected in ((1.0, [0.8**3] * 4), (0.0, [0.8**j for j in (4, 5, 6, 7)])):
        skips = rule.compute_skip_values(learner, start, jnp.array([action]))[0]
        assert_close(
            (learner.q(start, jnp.array([action])), skips), (expected[0], np.array(expected)), 0.03
        )
    assert run.evaluate(1).summary()["decisions"] == 1


@pytest.mark.parametrize("uncertainty", [-2.5, 2])
def test_with_identical_heads_any_lambda_picks_temporls_duration(uncertainty):
    options = {"persistence__heads": 2, "persistence__uncertainty": uncertainty}
    learner, rule = build_with_skip_values(UTE, [[1, 3, 2]] * 2, **options)
    assert sample_decisions(learner, rule, Mode.EVALUATE, count=1).steps == 2


@pytest.mark.parametrize(("uncertainty", "steps"), [(-1, 1), (0, 2), (1, 3)])
def test_sign_of_lambda_selects_for_or_against_head_variance(uncertainty, steps):
    options = {"persistence__heads": 2, "persistence__uncertainty": uncertainty}
    learner, rule = build_with_skip_values(UTE, [[2.5, 2, 0], [2.5, 4, 5]], **options)
    assert sample_decisions(learner, rule, Mode.EVALUATE, count=1).steps == steps


def test_each_head_learns_from_its_own_rows():
    learner, rule = build_with_skip_values(UTE, [[0, 0, 0]] * 10)
    (_, rule_gradients), _ = compute_gradients(learner, rule, make_sub_hold_window(1, False))
    has_gradient = np.array(rule_gradients.skip.layers[-1].bias).reshape(10, 3)[:, 1] != 0
    assert 0 < has_gradient.sum() < 10


@jax.jit
def add_episodes(bandit, arms, returns, mask):
    return bandit.add(
        jnp.array(arms, jnp.float32), jnp.array(returns, jnp.float32), jnp.array(mask)
    )


def test_bandit_adds_simultaneous_episodes_and_ignores_running_ones():
    bandit = add_episodes(
        Bandit.create_empty(), [-2.5, 0.5, -1, -2.5], [1, 99, 2.5, 3], [True, False, True, True]
    )
    assert bandit.episodes == 3
    assert bandit.weights[:3].tolist() == [-2.5, -1, -2.5]
    assert bandit.best == -1  # the means are 2 and 2.5
    assert bandit.current == -1.5  # the first arm without an episode

    bandit = add_episodes(bandit, [-1.5, -0.5, 0, 0.5], [0, 0, 0, 0], [True] * 4)
    assert bandit.returns[:8].tolist() == [0, 0, 0, 0, 1, 2.5, 3, 0]
    assert (bandit.episodes, bandit.current, bandit.best) == (7, -1, -1)

    # The bounds are now 2 + 0.5/√2 = 2.35 for -2.5, and 2.05 + 0.5/√4 = 2.3 for -1.
    bandit = add_episodes(bandit, [-1.0] * 4, [99, 1.9, 1.9, 1.9], [False, True, True, True])
    assert (bandit.episodes, bandit.current, bandit.best) == (10, -2.5, -1)


def test_bandit_keeps_one_window_when_more_episodes_end_at_once():
    bandit = add_episodes(Bandit.create_empty(), [0.5], [99], [True])
    count = WINDOW_SIZE + 3
    bandit = add_episodes(bandit, np.full(count, -1), np.ones(count), np.ones(count, bool))
    assert (bandit.episodes, bandit.best) == (WINDOW_SIZE, -1)
    assert (bandit.returns == 1).all()


def test_bandit_tries_every_arm_converges_and_adapts():
    def run_episode(bandit, inputs):
        key, best_arm = inputs
        arm = bandit.sample_arm(key)
        return bandit.add(arm[None], jnp.float32(arm == best_arm)[None], jnp.array([True])), arm

    bandit, episode_count = Bandit.create_empty(), WINDOW_SIZE + 200
    for best_arm in (-1.5, 0.5):
        inputs = jax.random.split(KEY, episode_count), jnp.full(episode_count, best_arm)
        bandit, arms = jax.lax.scan(run_episode, bandit, inputs)
        assert set(np.array(arms)) == set(ARMS)
        assert np.mean(np.array(arms[-100:]) == best_arm) > 0.8
        assert bandit.best == best_arm


def test_each_env_samples_an_arm_on_its_first_step_and_keeps_it():
    # λ = -2.5, 0 and 0.5 select 1, 2 and 3 steps.
    learner, rule = build_with_skip_values(
        UTE, [[2.9, 3, 0], [2.9, 3.4, 5]], persistence__heads=2, persistence__duration_epsilon=0
    )
    first_arms = sample_decisions(learner, rule, Mode.COLLECT).memory
    assert set(first_arms) == set(ARMS)
    assert np.mean(first_arms == rule.bandit.current) == pytest.approx(0.9 + 0.1 / 6, abs=0.02)
    for arm, steps in ((-2.5, 1), (0, 2), (0.5, 3)):
        hold = Hold.create_zeros(1)._replace(first=np.array(False), memory=np.float32([arm]))
        decision = rule.decide(
            learner, make_features(jnp.zeros(OBSERVATION_SIZE)), hold, KEY, Mode.COLLECT
        )
        assert (decision.memory, decision.steps) == (arm, steps)


def test_each_return_is_credited_to_the_arm_of_its_env():
    _, rule = build_modules(UTE, 2)
    memory = jnp.array([[-1.0, -1.0], [0.0, 0.0], [0.5, 0.5]])
    bandit = rule.record_returns(
        jnp.array([1.0, 9, 2]), memory, jnp.array([True, False, True])
    ).bandit
    assert (bandit.weights[:2].tolist(), bandit.returns[:2].tolist()) == ([-1, 0.5], [1, 2])
    assert bandit.best == 0.5


def test_bandit_ignores_warmup_episodes(train):
    run = train(Factory(length=10), "ute", 60, {"log.every": 10, "loop.warmup_steps": 15})
    bandit = load_policy(run).rule.bandit
    returns = [row["return"] for row in run.directory.training.read()]
    assert bandit.episodes == 4
    assert_close(bandit.returns[:5], np.array([*returns[:1:-1], 0]))
