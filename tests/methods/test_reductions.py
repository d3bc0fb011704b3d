"""With its distinguishing part disabled, each method trains exactly as its base method does."""

import pytest
from fake_envs import Factory
from gymnasium.spaces import Discrete
from parts import assert_close
from support import load_policy, read_stored_steps

ONE_STEP = {"persistence.longest_hold": 1}


@pytest.mark.parametrize(
    ("method", "settings", "base", "discrete"),
    [
        ("n-rep", {"persistence.repeat": 1}, "dqn", True),
        ("n-rep", {"persistence.repeat": 1, "learner.kind": "crossq"}, "crossq", False),
        ("temporl", ONE_STEP, "sac", False),
        ("temporl", ONE_STEP | {"learner.kind": "drqv2"}, "drqv2", False),
        ("temporl", ONE_STEP, "dqn", True),
        ("ute", ONE_STEP, "dqn", True),
        ("dar", {"persistence.durations": 1}, "dqn", True),
        ("dar", {"persistence.durations": 4}, "n-rep", True),
        ("figar", ONE_STEP, "drqv2", False),
        ("caps", {"persistence.temporal_weight": 0, "persistence.spatial_weight": 0}, "sac", False),
    ],
)
def test_method_reduces_to_its_base(train, method, settings, base, discrete):
    options = {"action_space": Discrete(3, start=3)} if discrete else {}
    actual, expected = (
        train(Factory(**options), method, 60, settings),
        train(Factory(**options), base),
    )
    assert_close(
        read_stored_steps(actual)["action"], read_stored_steps(expected)["action"], atol=1e-4
    )
    assert_close(load_policy(actual).learner, load_policy(expected).learner, atol=1e-4)
