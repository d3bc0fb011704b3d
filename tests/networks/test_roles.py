"""The role that `PolicyLayout` assigns to each array."""

from fnmatch import fnmatch
from typing import ClassVar

import jax.numpy as jnp
import numpy as np
import pytest
from fake_envs import Factory
from jax import Array
from parts import build_modules
from support import load_policy

from tenuto.agent.layout import Policy, PolicyLayout
from tenuto.learners.crossq import CrossQ
from tenuto.learners.dqn import DQN
from tenuto.learners.drqv2 import DrQV2
from tenuto.parts import Role, Rule
from tenuto.persistence.pic import PIC
from tenuto.persistence.sdar import SDAR
from tenuto.persistence.ute import UTE

CASES = {
    "sdar-with-budget": (
        lambda: build_modules(SDAR, 2, limits__switch_rate=0.5, learner__scale_observations=True),
        {
            Role.CRITIC: ["learner.critic.*"],
            Role.ACTOR: ["learner.actor.network.*", "rule.selector.*"],
            Role.TEMPERATURE: [
                "learner.actor.temperature.log_ratio",
                "rule.temperature.log_ratio",
                "rule.budget.price.log_ratio",
                "rule.budget.correction.log_ratio",
            ],
            Role.TARGET: ["learner.target.*"],
            Role.STATE: ["learner.normalizer.*", "learner.reward_scale.*"],
            Role.HYPERPARAMETER: ["learner.budget", "rule.budget.rates", "*.settings.*"],
        },
    ),
    "crossq": (
        lambda: build_modules(Rule, 2, CrossQ),
        {
            Role.STATE: ["learner.critic.*.running.*", "learner.actor.*.running.*"],
            Role.CRITIC: ["learner.critic.*.layers.*", "learner.critic.*.scale"],
            Role.ACTOR: ["learner.actor.*.layers.*", "learner.actor.*.offset"],
        },
    ),
    "drqv2-on-images": (
        lambda: build_modules(Rule, 2, DrQV2, (16, 16, 3), encoder__contrast=4),
        {
            Role.CRITIC: ["learner.encoder.*", "learner.trunk.*"],
            Role.ACTOR: ["learner.actor.trunk.*"],
            Role.TARGET: ["learner.target_trunk.*"],
            Role.STATE: ["learner.sigma", "learner.background.*"],
        },
    ),
    "noisy-pic": (
        lambda: build_modules(PIC, 1, DQN, choices=3, exploration__kind="noisy-net"),
        {
            Role.CRITIC: ["learner.critic.*_spread"],
            Role.ACTOR: ["rule.controller.*", "rule.critic.*"],
            Role.TARGET: ["rule.target.*", "learner.target.*_spread"],
            Role.STATE: ["learner.critic.*.noise", "learner.target.*.noise", "learner.chance"],
        },
    ),
    "ute": (
        lambda: build_modules(UTE, 1),
        {Role.ACTOR: ["rule.skip.*"], Role.STATE: ["rule.bandit.*"]},
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_each_array_has_its_role(case):
    build_case, expected = CASES[case]
    layout = PolicyLayout.from_policy(Policy(*build_case()))
    roles = dict(zip(layout.tree.names, layout.roles, strict=True))
    for role, patterns in expected.items():
        for pattern in patterns:
            assert {roles[name] for name in roles if fnmatch(name, pattern)} == {role}, pattern


def test_only_static_settings_change_the_layout():
    def make_layout(**values):
        return PolicyLayout.from_policy(Policy(*build_modules(SDAR, 2, **values)))

    traced = {"learner__gamma": 0.5, "learner__tau": 0.5, "persistence__selection_entropy": 0.1}
    assert make_layout(**traced) == make_layout()
    assert make_layout(learner__min_log_std=-1) != make_layout()
    assert make_layout(limits__switch_rate=0.1) == make_layout(limits__switch_rate=0.2)


def test_traced_settings_become_arrays_that_checkpoints_omit():
    policy = Policy(*build_modules(Rule, 1, learner__gamma=0.5))
    layout = PolicyLayout.from_policy(policy)
    state = layout.split(policy)
    gamma = layout.combine(state).learner.settings.gamma
    assert isinstance(gamma, Array)
    assert gamma == 0.5
    assert not any("settings" in name for name in state.get_variables())


class CountingRule(Rule):
    trained: Array
    episode_count: Array
    records_returns: ClassVar = True
    field_roles: ClassVar = {"episode_count": Role.STATE}

    @classmethod
    def build(cls, settings, learner, rng):
        return cls(jnp.zeros(()), jnp.zeros(()))

    def policy_loss(self, learner, window, key):
        loss, stats = super().policy_loss(learner, window, key)
        return loss + self.trained + self.episode_count, stats

    def record_returns(self, returns, memory, mask):
        return CountingRule(self.trained, self.episode_count + mask.sum(dtype=np.float32))


def test_state_field_of_a_user_rule_is_updated_by_its_hook_and_not_by_gradients(train):
    rule = load_policy(train(Factory(length=10), CountingRule, 60)).rule
    assert rule.trained < 0
    assert rule.episode_count == 4  # the first two episodes are the random warm-up
