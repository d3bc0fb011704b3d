"""Actuators that share one of SDAR's switches."""

import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import Factory
from gymnasium.spaces import Box
from hypothesis import given
from hypothesis import strategies as st
from parts import (
    KEY,
    assert_close,
    build_modules,
    compute_gradients,
    make_features,
    make_window,
    with_logits,
)

import tenuto
from tenuto.persistence.hold import Hold, Mode, apply_decision
from tenuto.persistence.sdar import SDAR
from tenuto.persistence.switches import Switches
from tenuto.settings.read import to_settings
from tenuto.tasks.groups import get_group_members

GROUPS = {"right": [3, 1], "left": [0, 4]}  # actuator 2 is in no group


def resolve_members(groups, size):
    return get_group_members(to_settings({"persistence.groups": groups}).persistence.groups, size)


@pytest.mark.parametrize(
    "groups", [GROUPS, tuple(GROUPS.items()), '{"b": [4, 0, 0], "a": [1, 3], "c": [2]}']
)
def test_switches_are_sorted_by_actuator_index(groups):
    assert resolve_members(groups, 5) == ((0, 4), (1, 3), (2,))


@given(st.lists(st.integers(0, 3), min_size=1, max_size=5))
def test_each_actuator_gets_the_largest_value_of_its_group(labels):
    groups = {str(label): np.flatnonzero(np.equal(labels, label)).tolist() for label in labels}
    switches = Switches(resolve_members(groups, len(labels)))
    actual = switches.broadcast_to_actuators(
        switches.max_per_switch(np.arange(len(labels), dtype=np.float32))
    )
    assert actual.tolist() == [max(groups[str(label)]) for label in labels]


@pytest.mark.parametrize("mode", [Mode.EXPLORE, Mode.DETERMINISTIC])
def test_group_members_act_together_at_the_group_rate(mode):
    learner, rule = build_modules(SDAR, 5, persistence__groups=GROUPS)
    rule = with_logits(rule, [-math.log(9), 0, math.log(3)])

    def step(hold, key):
        return apply_decision(
            hold, rule.decide(learner, make_features(jnp.zeros(3)), hold, key, mode)
        )[:2]

    acted = np.array(jax.lax.scan(step, Hold.create_zeros(5), jax.random.split(KEY, 2000))[1])
    np.testing.assert_array_equal(acted[:, [0, 1]], acted[:, [4, 3]])
    np.testing.assert_allclose(acted.mean(0), [0.1, 0.5, 0.75, 0.5, 0.1], atol=0.03)


def test_switch_entropy_counts_groups_and_action_entropy_counts_actuators():
    options = {"persistence__groups": GROUPS, "persistence__entropy_per_acting_dimension": True}
    learner, rule = build_modules(SDAR, 5, **options)
    (learner_gradients, rule_gradients), stats = compute_gradients(
        learner, with_logits(rule, [0, 0, -40]), make_window(5)
    )
    assert_close(rule_gradients.temperature.log_ratio, (2 - 3 / 2) * math.log(2))
    assert_close(learner_gradients.actor.temperature.log_ratio, stats["entropy"] + 4 / 2)


def test_groups_apply_under_limits_and_in_the_export(train):
    limits = {"limits.switch_rate": [0.5, 0.3, None, 0.4, 0.5], "limits.min_dwell": 2}
    envs = Factory(action_space=Box(2.0, 6.0, (5,)))
    run = train(envs, "sdar", 60, {"persistence.groups": GROUPS} | limits)
    assert tenuto.load(run.path).record.settings == run.record.settings
    shares = run.evaluate(5).summary()["act_share_per_dimension"]
    assert shares[0] == shares[4] != shares[1] == shares[3]
    assert run.export(episodes=2).path.exists()  # it is checked against the library first


@pytest.mark.parametrize(
    ("groups", "message"),
    [
        ({"a": [0, 2]}, "'a' has the actuator 2, and the task's last is 1"),
        ({"a": [0], "b": [1, 0]}, "actuator 0 is in both 'a' and 'b'"),
        *((bad, "each, all, or lists") for bad in ("some", {"a": []}, {"a": [-1]}, [[0, 1]])),
    ],
)
def test_invalid_groups_are_rejected(train, groups, message):
    with pytest.raises(tenuto.UsageError, match=message):
        train(Factory(), "sdar", 60, {"persistence.groups": groups})
