import math

import equinox as eqx
import jax.numpy as jnp
import numpy as np
import pytest
from parts import (
    assert_close,
    build_modules,
    compute_gradients,
    make_features,
    make_window,
    sample_decisions,
    with_constant_output,
    with_values,
)

from tenuto.learners.dqn import DQN
from tenuto.persistence.hold import Mode
from tenuto.persistence.pic import PIC


def build_pic(logit, mixture=(0, 0, 0), target=(0, 0, 0), **options):
    """The core policy selects choice 1, or a uniform one with ε = 0.3."""
    learner, rule = build_modules(PIC, 1, DQN, choices=3, exploration__epsilon_start=0.3, **options)
    outputs = zip(
        (rule.controller, rule.critic, rule.target), ([logit], mixture, target), strict=True
    )
    networks = tuple(with_constant_output(*pair) for pair in outputs)
    rule = eqx.tree_at(lambda r: (r.controller, r.critic, r.target), rule, networks)
    return with_values(learner, [0, 1, 0]).at(jnp.zeros(())), rule


@pytest.mark.parametrize(
    ("logit", "expected"), [(-40, [0.1, 0.8, 0.1]), (math.log(3), [0.025, 0.2, 0.775])]
)
def test_actions_follow_the_mixture_of_repeating_and_the_core_policy(logit, expected):
    learner, rule = build_pic(logit)
    assert_close(
        rule.compute_mixture(learner, make_features(jnp.zeros(3)), jnp.array([2.0])),
        np.array(expected),
    )
    actual = sample_decisions(learner, rule, Mode.EXPLORE, [2])
    executed = np.where(actual.act, actual.fresh, 2)[:, 0].astype(int)
    assert np.bincount(executed) / len(executed) == pytest.approx(expected, abs=0.03)


def make_window_after(last, first=False):
    one = jnp.ones((4, 1))
    return make_window(1, 4, first)._replace(
        last_action=last * one, action=0 * one, end_last_action=2 * one, rewards=one
    )


def test_the_second_critic_evaluates_the_mixture():
    options = {"learner__gamma": 0.5, "learner__soft_target": False, "learner__huber": False}
    learner, rule = build_pic(math.log(3), target=[0, 10, 40], **options)
    (_, rule_gradients), _ = compute_gradients(learner, rule, make_window_after(2))
    assert_close(rule_gradients.critic.layers[-1].bias, np.array([-2 * (1 + (2 + 31) / 2), 0, 0]))
    assert not rule_gradients.target.layers[-1].bias.any()


@pytest.mark.parametrize(("last", "first", "sign"), [(2, False, 1), (0, False, -1), (2, True, 0)])
def test_inertia_increases_where_repeating_has_the_higher_value(last, first, sign):
    learner, rule = build_pic(0, mixture=[0, 1, 2], persistence__inertia_temperature=0)
    (learner_gradients, rule_gradients), _ = compute_gradients(
        learner, rule, make_window_after(last, first)
    )
    assert np.sign(-rule_gradients.controller.layers[-1].bias) == sign
    assert not learner_gradients.critic[0].layers[-1].bias.any()
