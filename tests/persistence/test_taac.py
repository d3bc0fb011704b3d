import math

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from parts import (
    KEY,
    OBSERVATION_SIZE,
    assert_close,
    build_modules,
    compute_end_value,
    compute_gradients,
    make_features,
    make_window,
    sample_decisions,
)

from tenuto.learners.sac import SAC
from tenuto.persistence.base import Rule
from tenuto.persistence.hold import Mode
from tenuto.persistence.taac import TAAC
from tenuto.replay.window import Later, n_step_target


class LinearQLearner(SAC):
    """It always proposes 1, and Q(s, a) = s₀·a."""

    def propose(self, features, noise, *context):
        return jnp.ones_like(context[0]), jnp.zeros_like(context[0])

    def q(self, features, action, *, target=False):
        return (features.critic[..., 0] * action[..., 0]) + 10 * target


def make_states(*first_features):
    return make_features(
        jnp.zeros((*np.shape(first_features), 3)).at[..., 0].set(jnp.array(first_features))
    )


@pytest.mark.parametrize(
    ("stored", "resampled", "length", "expected"),
    [
        ([1, 1], [0, 0], 3, 1),
        ([0, 0], [0, 0], 3, 3),
        ([0, 1], [0, 0], 3, 2),
        ([0, 0], [0, 1], 3, 2),
        ([0, 1], [1, 0], 3, 1),
        ([0, 1], [0, 1], 2, 2),
        ([1, 1], [1, 1], 1, 1),
    ],
)
def test_compare_through_stops_where_either_policy_acts(stored, resampled, length, expected):
    learner, rule = build_modules(TAAC, 1, LinearQLearner)
    signs = [(100.0 + k) * (2 * act - 1) for k, act in enumerate(resampled)]
    window = make_window(1, 1)._replace(
        action=jnp.zeros((1, 1)),
        rewards=jnp.array([[1.0, 2, 4]]),
        length=jnp.array([length]),
        end_observation=make_states(7.0),
        terminated=jnp.array([True]),
        later=Later(make_states(signs), jnp.array([stored], bool)),
    )
    shortened = rule.shorten(learner, window, KEY)
    ended = expected == length
    assert shortened.end_observation.critic[0, 0] == (7 if ended else signs[expected - 1])
    assert shortened.end_last_action == window.action
    assert n_step_target(shortened, jnp.ones(1), 0.5) == expected + (0 if ended else 0.5**expected)


def test_the_value_mixes_acting_and_repeating():
    options = {"persistence__selection_temperature": 2, "learner__soft_target": False}
    learner, rule = build_modules(TAAC, 1, LinearQLearner, **options)
    gain = 2 * math.log(3)  # so that β₁ is 3/4
    window = make_window(1, 1)._replace(
        end_observation=make_states(gain), end_last_action=jnp.zeros((1, 1))
    )
    assert_close(compute_end_value(learner, rule, window), 10 + 0.75 * gain)


@pytest.mark.parametrize("temperature", [1, 0])
def test_act_probability_is_half_when_the_proposal_equals_the_last_action(temperature):
    learner, rule = build_modules(
        TAAC, 1, LinearQLearner, persistence__selection_temperature=temperature
    )
    assert sample_decisions(learner, rule, Mode.EXPLORE, [1.0]).act.mean() == pytest.approx(
        0.5, abs=0.03
    )
    assert not sample_decisions(learner, rule, Mode.EVALUATE, [1.0], count=9).act.any()


@pytest.mark.parametrize(("favour", "logit"), [(False, -3), (True, 0)])
def test_the_advantage_can_be_floored(favour, logit):
    learner, rule = build_modules(TAAC, 1, LinearQLearner, persistence__favour_acting=favour)
    assert (
        rule.compute_logit(learner, make_states(-3.0), jnp.ones((1, 1)), jnp.zeros((1, 1))) == logit
    )


def test_target_switch_entropy_is_that_of_probability_0_05():
    learner, rule = build_modules(TAAC, 1, LinearQLearner)
    (_, rule_gradients), _ = compute_gradients(
        learner, rule, make_window(1)._replace(last_action=jnp.ones((16, 1)))
    )
    assert_close(rule_gradients.temperature.log_ratio, math.log(2) - 0.1985, atol=1e-3)


def test_always_acting_reduces_to_sac():
    sac, base = build_modules(Rule, 2)
    learner, rule = build_modules(TAAC, 2)

    def get_first_weight(s):
        return s.actor.network.layers[0].weight

    widened = eqx.tree_at(get_first_weight, sac, jnp.pad(get_first_weight(sac), ((0, 2), (0, 0))))
    learner, window = (
        learner.replace(actor=widened.actor, critic=sac.critic),
        make_window(2, first=True),
    )
    (actual, rule_gradients), _ = compute_gradients(learner, rule, window)
    (expected, _), _ = compute_gradients(sac, base, window)
    actual = eqx.tree_at(get_first_weight, actual, get_first_weight(actual)[:OBSERVATION_SIZE])
    assert_close(actual.actor, expected.actor)
    assert not any(jax.tree.leaves(rule_gradients))
